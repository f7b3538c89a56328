"""Fused forms of the operations: Numba for the CPU, Triton for the GPU."""
