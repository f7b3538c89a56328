"""The shapes that each operation takes. Kernels check no bounds, so these are checked first."""

import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any

Shape = tuple[int, ...]
AxisLengths = dict[str, int]  # by the name of the axis

_ROWS, _OTHER_ROWS = "n_samples, n_features", "n_others, n_features"
_CENTRES = "n_clusters, n_features"
_COMPONENTS = {
    "components.centres": _CENTRES,
    "components.factors": f"{_CENTRES} or {_CENTRES}, n_features",
    "components.biases": "n_clusters",
}

# Axes of one name must have one length. An argument that is None or a float is not checked.
SHAPES = {
    "l2_normalize": {"points": _ROWS},
    "distances": {"X": _ROWS, "Y": _OTHER_ROWS},
    "group_table": {
        "X": _ROWS,
        "labels": "n_samples",
        "anchors": _CENTRES,
        "weights": "n_samples",
        "previous": "n_samples",
    },
    "kernel_apply": {"X": _ROWS, "Y": _OTHER_ROWS, "V": "n_others, n_vectors"},
    "kth_neighbour": {"X": _ROWS},
    "label_reductions": {"X": _ROWS, "Y": _OTHER_ROWS, "starts": "n_starts"},
    "merge_in_table": {
        "cells": "n_cells",
        "row_starts": "n_clusters",
        "pairing.firsts": "n_pairs",
        "pairing.seconds": "n_pairs",
        "pairing.fractions": "n_pairs",
    },
    "min_plus": {"left": "n_rows, depth", "right": "depth, n_columns"},
    "nearest": {"X": _ROWS, "centres": _CENTRES},
    "neighbours": {
        "X": _ROWS,
        "queries": "n_queries",
        "rules.sizes": "n_samples",
        "rules.cores": "n_samples",
        "rules.groups": "n_samples",
        "rules.limits": "n_samples",
    },
    "ball_search": {
        "X": _ROWS,
        "queries": "n_queries",
        "needed": "n_queries",
        "ball.weights": "n_samples",
        "ball.groups": "n_samples",
    },
    "cosine_coordinates": {"X": _ROWS, "origin": "n_features + 1"},
    "paired_squared_distances": {"X": _ROWS, "Y": _CENTRES, "labels": "n_samples"},
    "project": {
        "X": _ROWS,
        "origin": "n_features",
        "axes": "n_components, n_features",
        "shift": "n_components",
    },
    "soft_assign": {"X": _ROWS, **_COMPONENTS},
    "soft_totals": {"X": _ROWS, **_COMPONENTS, "anchors": _CENTRES, "weights": "n_samples"},
    "sparse_product": {"V": "n_others, n_vectors", "matrix": "n_samples, n_others"},
}

# These change only speed.
_N_CACHED_CHECKS = 256  # a fit repeats a few combinations of shapes

# With these, ``map(getattr, args, ...)`` gives the shape of each argument, or None if it has none.
_ATTRIBUTE = repeat("shape")
_DEFAULT = repeat(None)


def shape_guard(function: Callable[..., Any], patterns: dict[str, str]) -> Callable[..., None]:
    """Return ``guard(args, kwargs)``, which raises ValueError unless they fit the patterns.

    A key of ``patterns`` names an argument of the function, or a field of its one named tuple.
    """
    names = list(inspect.signature(function).parameters)
    fields = [key for key in patterns if "." in key]
    if fields:
        (tuple_position,) = {names.index(field.partition(".")[0]) for field in fields}
        read_fields = attrgetter(*(field.partition(".")[2] for field in fields))

    @lru_cache(_N_CACHED_CHECKS)
    def check(*shapes: Shape | None) -> None:
        shape_of = dict(zip(fields + names, shapes, strict=False))
        _check_shapes(patterns, {key: shape_of.get(key) for key in patterns})

    def guard(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if kwargs:
            args += tuple(map(kwargs.get, names[len(args) :]))
        if fields:
            args = read_fields(args[tuple_position]) + args
        check(*map(getattr, args, _ATTRIBUTE, _DEFAULT))  # a comprehension takes twice as long

    return guard


def require_shapes(**arrays: tuple[Any, str]) -> None:
    """Check the arrays of a loop that is no operation, each given as ``name=(array, pattern)``."""
    patterns = {name: pattern for name, (_, pattern) in arrays.items()}
    shapes = {name: array.shape for name, (array, _) in arrays.items()}
    _check_shapes(patterns, shapes)


def _check_shapes(patterns: dict[str, str], shapes: dict[str, Shape | None]) -> None:
    """Raise ValueError unless each shape that is not None fits the pattern of the same name."""
    axis_lengths: AxisLengths = {}
    given = {name: shape for name, shape in shapes.items() if shape is not None}
    for name, shape in given.items():
        extended = next(matches(shape, patterns[name], axis_lengths), None)
        if extended is None:
            expected = " or ".join(f"({axes})" for axes in patterns[name].split(" or "))
            found = ", ".join(f"{other} {given[other]}" for other in given)
            raise ValueError(
                f"The shape of {name} is {shape}, but must be {expected}. The shapes are: {found}. "
                "If a model's attributes were set by hand, they must fit X and each other."
            )
        axis_lengths = extended
    if axis_lengths.get("n_clusters") == 0:
        raise ValueError(f"There must be at least one cluster, but the shapes are {given}.")


def matches(shape: Shape, pattern: str, known: AxisLengths) -> Iterator[AxisLengths]:
    """For each alternative of the pattern that the shape fits, yield the axis lengths then known.

    A pattern has axes with commas between them, each a name, a name ``+ 1`` or a number, and
    alternatives with ``or`` between them.
    """
    for alternative in pattern.split(" or "):
        axes = alternative.split(", ")
        if len(axes) != len(shape):
            continue
        lengths = dict(known)
        for axis, length in zip(axes, shape, strict=True):
            name, _, extra = axis.partition(" + ")
            length -= int(extra or 0)
            expected = int(name) if name.isdecimal() else lengths.setdefault(name, length)
            if length != expected:
                break
        else:
            yield lengths
