"""A small language of SIMD vectors for Numba.

`simd` is the language, and `elementary` adds exp and log. Both are built from the IR in `llvm`.
`plain_simd` is the same language in NumPy, for loops that must run without a compiler.
"""
