"""Serial Numba kernels on explicit vectors, and the threads that run them over rows."""
