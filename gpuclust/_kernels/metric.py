"""How the gaps between two rows become one number."""

from typing import Literal, NamedTuple

Accumulator = Literal["squares", "absolute", "maximum", "power", "unequal"]
Finish = Literal["scale", "root", "decay"]


class Metric(NamedTuple):
    """First the gaps are folded into t: the sum of their squares, the sum or the largest of their
    sizes, their p-norm, or the count of those that are not 0. Then t is finished: ``scale * t``,
    ``sqrt(t)`` or ``exp(-scale * t)``. Only squares take the last two."""

    accumulator: Accumulator = "squares"
    finish: Finish = "scale"
    scale: float = 1.0
    p: float = 2.0


EUCLIDEAN = Metric("squares", "root")
