"""Turning uniform draws from the host into weighted draws on any device."""

from gpuclust._backend import Array, constant, namespace


def pick(chances: Array, shares: Array) -> Array:
    """Where the running sum of ``chances`` reaches ``shares``, in (0, 1], of its total.

    An entry of no chance is never picked, unless all are.
    """
    xp = namespace(chances)
    running = xp.cumulative_sum(chances)
    return xp.searchsorted(running, constant(shares, chances) * running[-1])
