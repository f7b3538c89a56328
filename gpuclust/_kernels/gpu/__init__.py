"""Triton kernels for float32 rows, launched on CuPy arrays without PyTorch."""
