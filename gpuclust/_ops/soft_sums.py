"""The E-step: each row's memberships in the components, and the sums that they weight.

`soft_sums` gives what an M-step needs, and `soft_rows` what a prediction needs. Neither stores the
table of all costs. The formula from costs to memberships is the method's own `AssignmentRule`.

Costs and sums both start from the differences x - centre. That takes about as many operations as
the usual product on quadratic features, and unlike it cannot cancel, however far the origin and
however far apart the components.
"""

import math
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

_FUSED_RULES = (SoftmaxRule, FuzzyRule)  # the rules that the Numba and Triton kernels recognise


@dataclass(frozen=True)
class SoftSums:
    """The sufficient statistics of an M-step: float64 sums over rows, for each component.

    Here w is a row's weight in the component times its sample weight, and z is the row minus the
    component's anchor. Sums about the same anchors can be added.
    """

    weights: Array  # (n_components,): the sum of w
    offsets: Array  # (n_components, n_features): the sum of w z
    second_moments: Array  # (n_components, n_features[, n_features]): of w z z', or its diagonal
    objective: Array  # the sum of the rows' objectives, times their sample weights

    def __add__(self, other: "SoftSums") -> "SoftSums":
        return SoftSums(
            self.weights + other.weights,
            self.offsets + other.offsets,
            self.second_moments + other.second_moments,
            self.objective + other.objective,
        )

    def mean_offsets(self) -> Array:
        """Return each component's mean minus its anchor, or zeros if it has no weight."""
        return per_weight(self.offsets, self.weights)


class SoftRows(NamedTuple):
    """The result of the E-step for each row."""

    labels: Array  # (n_samples,) int32: the component of lowest cost
    objectives: Array  # (n_samples,)
    memberships: Array | None  # (n_samples, n_components), if they were asked for


def soft_sums(
    X: Array,
    components: Components,
    anchors: Array,
    weights: Array | None,
    second_moments: SecondMoments,
) -> SoftSums:
    """Divide the rows among the components, and return each component's weighted sums.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows.
    components : Components
        Their arrays may be on the host or on the device of ``X``.
    anchors : array of shape (n_components, n_features)
        The points about which the sums are taken. The result is on their device.
    weights : array of shape (n_samples,) or None
        The sample weights.
    second_moments : SecondMoments
        Which to sum. With `SecondMoments.NONE`, that field of the result means nothing.
    """
    xp = namespace(X)
    inputs = X, _on_device_of(components, X), to_device_of(anchors, X)
    if weights is None:
        totals = soft_totals(*inputs, None, second_moments)
        return SoftSums(*all_to_device_of(totals, anchors))

    # The fused forms weight rows in the dtype of X, whose range the weights may exceed.
    max_weight = xp.max(weights)
    max_weight = xp.where(max_weight > 0, max_weight, 1.0)
    totals = soft_totals(*inputs, weights / max_weight, second_moments)
    *moved_totals, max_weight = all_to_device_of([*totals, max_weight], anchors)
    return SoftSums(*(max_weight * total for total in moved_totals))


def soft_rows(X: Array, components: Components, keep_memberships: bool = False) -> SoftRows:
    """Return the label and objective of each row of ``X``, and its memberships if asked.

    If all of a row's costs overflow, so does its objective.
    """
    return SoftRows(*soft_assign(X, _on_device_of(components, X), keep_memberships))


def moments(
    X: Array, weights: Array, anchors: Array, second_moments: SecondMoments
) -> tuple[Array, Array, Array]:
    """Return the first three fields of `SoftSums`, for (n_components, n_samples) ``weights``.

    This takes n_components x n_samples x n_features memory, so ``X`` should be a chunk.
    """
    xp = namespace(X)
    differences = as_float64(X) - as_float64(anchors)[:, None, :]
    weighted = weights[:, :, None] * differences
    offsets = xp.sum(weighted, axis=1)
    if second_moments is SecondMoments.FULL:
        products = weighted.mT @ differences
    elif second_moments is SecondMoments.DIAGONAL:
        products = xp.sum(weighted * differences, axis=1)
    else:
        products = offsets  # any array will do
    return xp.sum(weights, axis=1), offsets, products


def _costs(X: Array, components: Components) -> Array:
    """Return the (n_components, n_samples) costs that `Components` defines."""
    centres, factors, biases, _ = components
    differences = X - centres[:, None, :]
    is_triangular = factors.ndim == 3
    whitened = differences @ factors if is_triangular else differences * factors[:, None, :]
    return squared_norms(whitened) + biases[:, None]


def _on_device_of(components: Components, X: Array) -> Components:
    """Return the same components, with their arrays on the device of ``X``."""
    return Components(
        to_device_of(components.centres, X),
        to_device_of(components.factors, X),
        to_device_of(components.biases, X),
        components.rule,
    )


def _work(X: Array, components: Components, *_: Any) -> float:
    """Return the multiply-adds of a call, or too few to compile for if no kernel knows its rule."""
    if not isinstance(components.rule, _FUSED_RULES):
        return -math.inf
    n_components = components.centres.shape[0]
    return pair_work(X.shape[0], n_components, 2 * components.factors.size // n_components)


def _variant(components: Components, *others: Any) -> tuple[Any, ...] | None:
    """Return what decides the Triton binaries of a call, or None if no kernel knows its rule."""
    rule = components.rule
    if not isinstance(rule, _FUSED_RULES):
        return None
    if isinstance(rule, FuzzyRule):
        rule = replace(rule, m=1.5)  # one binary serves every fuzzifier
    wanted_output = others[-1]  # `second_moments` or `keep_memberships`
    n_trial_components = min(components.centres.shape[0], 2)  # a rule may be for only one
    return components.factors.ndim, n_trial_components, rule, wanted_output


def _trial_components(
    X: Array, factors_ndim: int, n_components: int, rule: AssignmentRule
) -> Components:
    """Return components at the first rows of ``X``, with diagonal or triangular factors."""
    n_features = X.shape[1]
    if factors_ndim == 2:
        factor = np.ones(n_features)
    else:
        factor = np.eye(n_features) + np.triu(np.ones((n_features, n_features))) / n_features
    factors = constant(np.stack([factor] * n_components) / n_features**0.5, X, X.dtype)
    return Components(
        X[:n_components, :], factors, constant(np.zeros(n_components), X, X.dtype), rule
    )


def _totals_trial(
    form: Callable[..., Any],
    X: Array,
    factors_ndim: int,
    n_components: int,
    rule: AssignmentRule,
    second_moments: SecondMoments,
) -> Array:
    """Run a form of `soft_totals` on sample rows, and return its results as one flat array."""
    xp = namespace(X)
    weights = constant(np.linspace(0, 1, X.shape[0]), X)
    components = _trial_components(X, factors_ndim, n_components, rule)
    totals = list(form(X, components, X[2 : 2 + n_components, :], weights, second_moments))
    if second_moments is SecondMoments.NONE:
        del totals[2]
    return xp.concat([xp.reshape(total, (-1,)) for total in totals])


def _rows_trial(
    form: Callable[..., Any],
    X: Array,
    factors_ndim: int,
    n_components: int,
    rule: AssignmentRule,
    keep_memberships: bool,
) -> Array:
    """Run a form of `soft_assign` on sample rows, and return its results side by side."""
    xp = namespace(X)
    components = _trial_components(X, factors_ndim, n_components, rule)
    labels, objectives, memberships = form(X, components, keep_memberships)
    results = xp.stack([xp.astype(labels, X.dtype), objectives], axis=1)
    return xp.concat([results, memberships], axis=1) if keep_memberships else results


@operation(
    cpu=lambda: cpu.soft_sums.soft_totals,
    gpu=lambda: gpu.soft_sums.soft_totals,
    work=_work,
    trial=_totals_trial,
    variant=_variant,
)
def soft_totals(
    X: Array,
    components: Components,
    anchors: Array,
    weights: Array | None,
    second_moments: SecondMoments,
) -> tuple[Array, ...]:
    """Return the fields of `SoftSums`, for arguments on one device and weights of at most 1."""
    xp = namespace(X)
    totals: tuple[Array, ...] = (0.0, 0.0, 0.0, 0.0)
    for chunk in chunks(X.shape[0], anchors.size, X):
        rows = X[chunk, :]
        assignment = components.rule(_costs(rows, components))
        row_weights = as_float64(assignment.weights)
        objectives = as_float64(assignment.objectives)
        if weights is not None:
            row_weights = row_weights * weights[chunk]
            objectives = objectives * weights[chunk]
        sums = *moments(rows, row_weights, anchors, second_moments), xp.sum(objectives)
        totals = tuple(total + term for total, term in zip(totals, sums, strict=True))
    return totals


@operation(
    cpu=lambda: cpu.soft_sums.soft_assign,
    gpu=lambda: gpu.soft_sums.soft_assign,
    work=_work,
    trial=_rows_trial,
    variant=_variant,
)
def soft_assign(X: Array, components: Components, keep_memberships: bool) -> tuple[Array, ...]:
    """Return the fields of `SoftRows`, for arguments on one device."""
    xp = namespace(X)
    n_samples = X.shape[0]
    n_components = components.centres.shape[0]
    labels = xp.empty(n_samples, dtype=xp.int32, device=X.device)
    objectives = xp.empty(n_samples, dtype=X.dtype, device=X.device)
    memberships = None
    if keep_memberships:
        memberships = xp.empty((n_samples, n_components), dtype=X.dtype, device=X.device)

    for chunk in chunks(n_samples, components.centres.size, X):
        costs = _costs(X[chunk, :], components)
        labels[chunk] = xp.astype(xp.argmin(costs, axis=0), xp.int32)
        assignment = components.rule(costs)
        objectives[chunk] = assignment.objectives
        if memberships is not None:
            memberships[chunk, :] = assignment.memberships.T
    return labels, objectives, memberships
