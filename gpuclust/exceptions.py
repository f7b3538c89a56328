"""The warnings and errors that are gpuclust's own."""


class BackendFallbackWarning(UserWarning):
    """A job ran, with the same result, on something slower than what was asked for."""


class JobTooLargeError(MemoryError, ValueError):
    """A job was refused, before it allocated, because it cannot fit in memory."""
