"""Inner loops as machine code for this CPU. `compiler` imports numba, so only kernels may import it."""
