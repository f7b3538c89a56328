"""For each family of jobs: its input, the public call that is timed, and a score of the result."""

from gpuclust.cli._bench.families import graphs, kmeans, learning, measures, mixtures
from gpuclust.cli._bench.families.family import Problem

FAMILIES = (
    kmeans.FAMILIES | mixtures.FAMILIES | measures.FAMILIES | graphs.FAMILIES | learning.FAMILIES
)
__all__ = ["FAMILIES", "Problem"]
