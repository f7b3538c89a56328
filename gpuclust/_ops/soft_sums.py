"""The E-step: each row's shares in k components, and the sums that those shares weight.

Costs and sums both start from the differences x - centre. That takes about as many operations as
the usual product on quadratic features, and unlike it cannot cancel, however far the origin and
however far apart the components.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import (
    Array,
    all_to_device_of,
    as_float64,
    chunks,
    constant,
    namespace,
    squared_norms,
    to_device_of,
)
from gpuclust._kernels import cpu, gpu
from gpuclust._kernels.components import (
    AssignmentRule,
    Components,
    FuzzyRule,
    SecondMoments,
    SoftAssignment,
    SoftmaxRule,
)
from gpuclust._ops.dispatch import operation, pair_work
from gpuclust._ops.group_sums import per_weight

__all__ = [
    "AssignmentRule",
    "Components",
    "FuzzyRule",
    "SecondMoments",
    "SoftAssignment",
    "SoftRows",
    "SoftSums",
    "SoftmaxRule",
    "moments",
    "soft_rows",
    "soft_sums",
]


@dataclass(frozen=True)
class SoftSums:
    """Float64 sums over rows, where w is how much a row counts toward a component."""

    weights: Array  # (k,) sum of w
    offsets: Array  # (k, d) sum of w (x - anchor)
    second_moments: Array  # (k, d, d) sum of w (x - anchor)(x - anchor)', or (k, d) its diagonal
    objective: Array  # the weighted sum of the rows' objectives

    def __add__(self, other: "SoftSums") -> "SoftSums":
        return SoftSums(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def mean_offsets(self) -> Array:
        """From each anchor to its component's mean; zero for a component with no rows."""
        return per_weight(self.offsets, self.weights)


class SoftRows(NamedTuple):
    labels: Array  # the cheapest component, int32
    objectives: Array
    memberships: Array | None  # (n, k)


def soft_sums(
    X: Array, components: Components, anchors: Array, weights: Array | None, squares: SecondMoments
) -> SoftSums:
    """The sums about ``anchors`` (k, d), on the host if those are.

    With `Squares.NONE`, the squares mean nothing.
    """
    inputs = X, _beside_rows(components, X), to_device_of(anchors, X)
    if weights is None:
        return SoftSums(*all_to_device_of(soft_totals(*inputs, None, squares), anchors))
    peak = namespace(X).max(weights)  # the fused forms weight rows in the dtype of X
    peak = namespace(X).where(peak > 0, peak, 1.0)
    *totals, peak = all_to_device_of(
        [*soft_totals(*inputs, weights / peak, squares), peak], anchors
    )
    return SoftSums(*(peak * total for total in totals))


def soft_rows(X: Array, components: Components, keep_memberships: bool = False) -> SoftRows:
    """What each row makes of the components. If all its costs overflow, so does its objective."""
    return SoftRows(*soft_findings(X, _beside_rows(components, X), keep_memberships))


def _beside_rows(components: Components, X: Array) -> Components:
    centres, factors, biases = (to_device_of(array, X) for array in components[:3])
    return Components(centres, factors, biases, components.rule)


def moments(
    X: Array, counts: Array, anchors: Array, squares: SecondMoments
) -> tuple[Array, Array, Array]:
    """`SoftSums`' weights, offsets and squares for rows that count by ``counts`` (k, n)."""
    xp = namespace(X)
    gaps = as_float64(X) - as_float64(anchors)[:, None, :]
    weighted = counts[:, :, None] * gaps
    offsets = products = xp.sum(weighted, axis=1)
    if squares is SecondMoments.FULL:
        products = weighted.mT @ gaps
    elif squares is SecondMoments.DIAGONAL:
        products = xp.sum(weighted * gaps, axis=1)
    return xp.sum(counts, axis=1), offsets, products


def _work(X: Array, components: Components, *_: Any) -> int:
    if not isinstance(components.rule, SoftmaxRule | FuzzyRule):
        return 0  # which chooses the portable form
    count = components.centres.shape[0]
    return pair_work(X.shape[0], count, 2 * components.factors.size // count)


def _variant(components: Components, *rest: Any) -> tuple[Any, ...] | None:
    rule = components.rule
    if isinstance(rule, FuzzyRule):
        rule = replace(rule, m=1.5)  # one binary serves every fuzzifier
    elif not isinstance(rule, SoftmaxRule):
        return None
    return components.factors.ndim, rule, rest[-1]


def _trial_components(X: Array, ndim: int, rule: AssignmentRule) -> Components:
    width = X.shape[1]
    factor = (
        np.ones(width) if ndim == 2 else np.eye(width) + np.triu(np.ones((width, width))) / width
    )
    factors = constant(np.stack([factor, factor]) / width**0.5, X, X.dtype)
    return Components(X[:2, :], factors, constant([0.0, 0.0], X, X.dtype), rule)


def _totals_trial(
    form: Callable[..., Any], X: Array, ndim: int, rule: AssignmentRule, squares: SecondMoments
) -> Array:
    xp, weights = namespace(X), constant(np.linspace(0, 1, X.shape[0]), X)
    totals = list(form(X, _trial_components(X, ndim, rule), X[2:4, :], weights, squares))
    if squares is SecondMoments.NONE:
        del totals[2]
    return xp.concat([xp.reshape(total, (-1,)) for total in totals])


def _findings_trial(
    form: Callable[..., Any], X: Array, ndim: int, rule: AssignmentRule, keep_memberships: bool
) -> Array:
    xp = namespace(X)
    labels, objectives, shares = form(X, _trial_components(X, ndim, rule), keep_memberships)
    found = xp.stack([xp.astype(labels, X.dtype), objectives], axis=1)
    return xp.concat([found, shares], axis=1) if keep_memberships else found


@operation(
    cpu=lambda: cpu.soft_sums.soft_totals,
    gpu=lambda: gpu.soft_sums.soft_totals,
    work=_work,
    trial=_totals_trial,
    variant=_variant,
)
def soft_totals(
    X: Array, components: Components, anchors: Array, weights: Array | None, squares: SecondMoments
) -> tuple[Array, ...]:
    xp = namespace(X)
    totals: tuple[Array, ...] = (0.0,) * 4
    for part in chunks(X.shape[0], anchors.size, X):
        _, counts, objectives = components.rule(_costs(X[part, :], components))
        counts, objectives = as_float64(counts), as_float64(objectives)
        if weights is not None:
            counts, objectives = counts * weights[part], objectives * weights[part]
        sums = *moments(X[part, :], counts, anchors, squares), xp.sum(objectives)
        totals = tuple(total + more for total, more in zip(totals, sums, strict=True))
    return totals


@operation(
    cpu=lambda: cpu.soft_sums.soft_findings,
    gpu=lambda: gpu.soft_sums.soft_findings,
    work=_work,
    trial=_findings_trial,
    variant=_variant,
)
def soft_findings(X: Array, components: Components, keep_memberships: bool) -> tuple[Array, ...]:
    xp, n_rows, count = namespace(X), X.shape[0], components.centres.shape[0]
    labels = xp.empty(n_rows, dtype=xp.int32, device=X.device)
    objectives = xp.empty(n_rows, dtype=X.dtype, device=X.device)
    table = xp.empty((n_rows, count), dtype=X.dtype, device=X.device) if keep_memberships else None
    for part in chunks(n_rows, components.centres.size, X):
        costs = _costs(X[part, :], components)
        labels[part] = xp.astype(xp.argmin(costs, axis=0), xp.int32)
        shares, _, objectives[part] = components.rule(costs)
        if table is not None:
            table[part, :] = shares.T
    return labels, objectives, table


def _costs(X: Array, components: Components) -> Array:
    """(k, n)."""
    centres, factors, biases, _ = components
    gaps = X - centres[:, None, :]
    whitened = gaps @ factors if factors.ndim == 3 else gaps * factors[:, None, :]
    return squared_norms(whitened) + biases[:, None]
