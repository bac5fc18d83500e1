"""The compiled inner loops. Only `layout` may be imported at run time: the rest import numba."""

from tab_models.compiled.native import Kernels

KERNELS = Kernels(__name__, __file__, "ABX")
