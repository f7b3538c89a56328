"""How the library warns, and what happens when a faster route is closed."""

import os
import sys
import warnings
from types import FrameType

from gpuclust.exceptions import BackendFallbackWarning

_PLUMBING = ("gpuclust", "sklearn", "contextlib")


def warn(message: str, category: type[Warning]) -> None:
    """Warn in the name of the user's own line of code."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PLUMBING:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def fall_back(reason: str, instead: str, quietly: bool = False) -> None:
    """Announce a slower route, or refuse it under ``GPUCLUST_STRICT=1``."""
    if os.environ.get("GPUCLUST_STRICT") == "1":
        raise RuntimeError(f"{reason}, and GPUCLUST_STRICT=1 forbids {instead}.")
    if not quietly:
        warn(f"{reason}; {instead} instead.", BackendFallbackWarning)


def describe(error: Exception) -> str:
    """On one short line, as a compiler's message can fill pages."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
