"""The argument that says how the differences between two rows become one number."""

from typing import Literal, NamedTuple

Accumulator = Literal["squares", "absolute", "maximum", "power", "unequal"]
Finish = Literal["scale", "root", "decay"]


class Metric(NamedTuple):
    """A distance or a similarity between rows, as two steps that every kernel knows.

    First the ``accumulator`` reduces the differences x - y over the features to one total t:

    - "squares": the sum of their squares;
    - "absolute": the sum of their absolute values;
    - "maximum": the largest absolute value;
    - "power": their ``p``-norm;
    - "unequal": the number that are not 0.

    Then ``finish`` maps the total to the result. Only "squares" takes the last two:

    - "scale": ``scale * t``;
    - "root": ``sqrt(t)``;
    - "decay": ``exp(-scale * t)``, which is the Gaussian (RBF) kernel.

    The default is the squared Euclidean distance.
    """

    accumulator: Accumulator = "squares"
    finish: Finish = "scale"
    scale: float = 1.0
    p: float = 2.0


EUCLIDEAN = Metric("squares", "root")
# For rows that are L2-normalised, where 1 - cos(x, y) = |x - y|^2 / 2.
COSINE = Metric("squares", scale=0.5)

# This changes results. The expansion |x|^2 - 2 x.y + |y|^2 is kept only where it comes to more than
# this fraction of |x|^2 + |y|^2, so that cancellation costs at most 5 bits. Any other entry is
# recomputed from differences.
TRUSTED_FRACTION = 2.0**-5
