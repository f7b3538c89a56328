"""Inverse transform sampling: from uniform draws on the host to weighted draws on any device."""

from gpuclust._backend import Array, constant, namespace


def pick(weights: Array, fractions: Array) -> Array:
    """Return the indexes at which the cumulative weight reaches ``fractions`` of its total.

    The fractions are on the host and in (0, 1]. An entry of weight 0 is never picked, unless all
    weights are 0.
    """
    xp = namespace(weights)
    cumulative = xp.cumulative_sum(weights)
    return xp.searchsorted(cumulative, constant(fractions, weights) * cumulative[-1])
