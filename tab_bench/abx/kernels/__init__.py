"""The compiled inner loops. Only `native` and `layout` may be imported at run time: the rest import numba."""
