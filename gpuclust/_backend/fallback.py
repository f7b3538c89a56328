"""How the library warns, and what it does when a faster backend or kernel is unavailable."""

import os
import sys
import warnings
from types import FrameType

from gpuclust.exceptions import BackendFallbackWarning

_LIBRARY_PACKAGES = ("gpuclust", "sklearn", "contextlib")


def warn(message: str, category: type[Warning]) -> None:
    """Warn with the location of the user's own line of code."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARY_PACKAGES:
        level += 1
        frame = frame.f_back
    warnings.warn(message, category, stacklevel=level)


def fall_back(reason: str, instead: str, quietly: bool = False) -> None:
    """Warn that slower code runs ``instead``, or raise under ``GPUCLUST_STRICT=1``."""
    if os.environ.get("GPUCLUST_STRICT") == "1":
        raise RuntimeError(f"{reason}, and GPUCLUST_STRICT=1 forbids {instead}.")
    if not quietly:
        warn(f"{reason}; {instead} instead.", BackendFallbackWarning)


def describe(error: Exception) -> str:
    """Return the error on one short line, as a compiler's message can fill pages."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
