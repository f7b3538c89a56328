"""The plot of HDBSCAN's condensed tree."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend import Array, to_host
from gpuclust.cluster.density.condensed_tree import CondensedTree
from gpuclust.cluster.density.hdbscan import HDBSCAN
from gpuclust.plot.style import NOISE_COLOUR, axes_or_new, cluster_colours

# These change what is drawn.
_MAX_STEPS = 100  # in the outline of one cluster
_MAX_NAMED_CLUSTERS = 30
_WIDTH = 0.9  # of a cluster's rows, which leaves a gap to the next


def condensed_tree(model: Any, ax: Axes | None = None) -> Axes:
    """Draw how clusters lose rows and split as the density level rises.

    Each cluster hangs from the level at which it is born, and is as wide as it has rows left. Those
    that were selected have the colours that `clusters` gives them, and their labels below.

    Parameters
    ----------
    model : HDBSCAN
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from gpuclust import HDBSCAN, plot
    >>> model = HDBSCAN(3).fit([[0], [1], [2], [10], [11], [12]])
    >>> ax = plot.condensed_tree(model, Figure().subplots())
    >>> [text.get_text() for text in ax.get_xticklabels()]
    ['0', '1']
    """
    if not isinstance(model, HDBSCAN):
        raise TypeError(f"Only HDBSCAN has a condensed tree, and this is a {type(model).__name__}.")
    check_is_fitted(model, "condensed_tree_")
    tree = CondensedTree.from_records(model.condensed_tree_)
    selected = to_host(model.selected_nodes_) - len(tree.row_clusters)
    middles = _middles(tree)
    # Equal rows never leave, so they are drawn a little beyond all the others.
    lambdas = np.minimum(tree.row_lambdas, 1.1 * tree.deaths.max() or 1.0)
    order = np.lexsort((lambdas, tree.row_clusters))
    starts = np.searchsorted(tree.row_clusters[order], np.arange(1, len(tree.parents)))
    outlines = [
        _outline(
            middles[cluster], tree.sizes[cluster], tree.births[cluster], tree.deaths[cluster], exits
        )
        for cluster, exits in enumerate(np.split(lambdas[order], starts))
    ]

    has_noise = bool((to_host(model.labels_) < 0).any())
    colour_of = dict(zip(selected, cluster_colours(len(selected), not has_noise), strict=True))
    owners = tree.highest_marked(np.isin(np.arange(len(outlines)), selected))
    colours = [colour_of.get(owner, NOISE_COLOUR) for owner in owners]
    splits = [
        [(middles[parent], birth), (middle, birth)]
        for parent, birth, middle in zip(tree.parents, tree.births, middles, strict=True)
    ]

    ax = axes_or_new(ax)
    ax.add_collection(
        PolyCollection(outlines, facecolors=colours, edgecolors=colours, linewidths=0.5)
    )
    ax.add_collection(LineCollection(splits, colors="0.3", linewidths=0.6))
    ax.autoscale_view()
    ax.yaxis.set_inverted(True)
    named = np.sort(np.argsort(-tree.sizes[selected], kind="stable")[:_MAX_NAMED_CLUSTERS])
    ax.set_xticks(middles[selected[named]], [str(label) for label in named])
    ax.set(xlabel="cluster (width: its rows)", ylabel="density level, 1 / distance")
    return ax


def _middles(tree: CondensedTree) -> Array:
    """Return where each cluster is centred, in rows. Its parts share its width by their sizes."""
    n_clusters = len(tree.parents)
    in_parts = np.bincount(tree.parents[1:], tree.sizes[1:], n_clusters)
    widths = tree.sizes.astype(float)
    lefts = np.zeros(n_clusters)
    taken = np.zeros(n_clusters)
    for cluster, parent in enumerate(tree.parents[1:], start=1):
        widths[cluster] = widths[parent] * tree.sizes[cluster] / in_parts[parent]
        lefts[cluster] = lefts[parent] + taken[parent]
        taken[parent] += widths[cluster]
    return lefts + widths / 2


def _outline(middle: float, size: int, birth: float, death: float, exits: Array) -> Array:
    """Return the corners of a cluster's icicle, given the sorted levels at which its rows leave."""
    steps = np.unique(np.linspace(0, len(exits) - 1, min(len(exits), _MAX_STEPS)).astype(int))
    levels = np.r_[birth, exits[steps], exits.max(initial=death)]
    half_widths = _WIDTH / 2 * (size - np.r_[0, steps + 1])
    x, y = np.repeat(half_widths, 2), np.repeat(levels, 2)[1:-1]
    return np.column_stack([np.r_[middle - x, middle + x[::-1]], np.r_[y, y[::-1]]])
