"""The argument that says how two rows become one number."""

from typing import Literal, NamedTuple

Accumulator = Literal[
    "squares", "absolute", "maximum", "power", "unequal", "canberra", "bray_curtis", "jaccard"
]
Finish = Literal["scale", "root", "decay", "arc"]


class Metric(NamedTuple):
    """A distance or a similarity between rows, as two steps that every kernel knows.

    First the ``accumulator`` reduces the features of rows x and y to one total t. Most take only
    the differences x - y:

    - "squares": the sum of their squares;
    - "absolute": the sum of their absolute values;
    - "maximum": the largest absolute value;
    - "power": their ``p``-norm;
    - "unequal": the number that are not 0.

    Three are ratios, in which 0 / 0 counts as 0:

    - "canberra": the sum of ``|x - y| / (|x| + |y|)``;
    - "bray_curtis": the sum of ``|x - y|`` over that of ``|x + y|``;
    - "jaccard": the features in which just one row is not 0, over those in which either is.

    Then ``finish`` maps the total to the result. Only "squares" takes the last three:

    - "scale": ``scale * t``;
    - "root": ``sqrt(t)``;
    - "decay": ``exp(-scale * t)``, which is the Gaussian (RBF) kernel;
    - "arc": ``2 asin(sqrt(t) / 2)``, which is the angle between unit vectors.

    The default is the squared Euclidean distance.
    """

    accumulator: Accumulator = "squares"
    finish: Finish = "scale"
    scale: float = 1.0
    p: float = 2.0


EUCLIDEAN = Metric("squares", "root")
# For rows that are L2-normalised, where 1 - cos(x, y) = |x - y|^2 / 2.
COSINE = Metric("squares", scale=0.5)

# This changes results. Only rows with negative values can have a Bray-Curtis denominator below
# this fraction of the numerator. It is raised to that, so that every distance is finite.
MIN_DENOMINATOR = 2.0**-40

# This changes results. The expansion |x|^2 - 2 x.y + |y|^2 is kept only where it comes to more than
# this fraction of |x|^2 + |y|^2, so that cancellation costs at most 5 bits. Any other entry is
# recomputed from differences.
TRUSTED_FRACTION = 2.0**-5
