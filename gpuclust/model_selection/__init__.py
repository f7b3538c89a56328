"""Choosing the number of clusters."""

from gpuclust.model_selection.sweeping import sweep

__all__ = ["sweep"]
