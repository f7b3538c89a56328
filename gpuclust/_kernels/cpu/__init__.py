"""The Numba forms of the operations. Each file is imported, with its compiler, on first use."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = [
    "ball_search",
    "distances",
    "group_sums",
    "kernel_apply",
    "linkage_table",
    "min_plus",
    "nearest",
    "neighbours",
    "normalize",
    "projection",
    "soft_sums",
    "sparse_product",
]

if TYPE_CHECKING:
    from gpuclust._kernels.cpu import (
        ball_search,
        distances,
        group_sums,
        kernel_apply,
        linkage_table,
        min_plus,
        nearest,
        neighbours,
        normalize,
        projection,
        soft_sums,
        sparse_product,
    )
else:

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
