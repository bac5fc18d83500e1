"""The networks' compiled loops for the CPU. Their modules import numba, so nothing imports them at run time."""

from tab_models.compiled.native import Kernels

KERNELS = Kernels(__name__, __file__, "neural-network")
