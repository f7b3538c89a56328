"""The registry: every call that is timed, defined once, with the peers that do the same.

`benchmarks.tasks` runs some of them at fixed sizes, and `benchmarks.survey` runs all that have a
``cost`` on many tables. To add a call, add an entry to ``CALLS`` in the file of its topic.
"""

from benchmarks.calls import density, graphs, kmeans, measures, mixtures, neural, workflows

CALLS = {
    **kmeans.CALLS,
    **mixtures.CALLS,
    **measures.CALLS,
    **graphs.CALLS,
    **density.CALLS,
    **neural.CALLS,
    **workflows.CALLS,
}
