"""A small language of SIMD vectors for Numba."""
