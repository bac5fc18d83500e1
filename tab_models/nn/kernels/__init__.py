"""The networks' compiled loops for the CPU. Their modules import numba, so nothing imports them at run time."""

import numpy as np

from tab_models.compiled.native import Kernels

KERNELS = Kernels(__name__, __file__, "neural-network")


def load_all() -> None:
    """Call each kernel with the types that a training has, which compiles it if need be."""
    square, row = np.ones((4, 4), np.float32), np.ones(4, np.float32)
    KERNELS.call("activations.forward", 0, square, row, 0, 0, square)
    KERNELS.call("activations.backward", 0, square, row, 0, 0, (square, square, row))
    KERNELS.call("waves.forward", *[square[:1, :1]] * 4)
    KERNELS.call("waves.backward", *[square[:1, :1]] * 3, (square, square, square))
    KERNELS.call("adam.step", square, np.array([4]), row, square)
