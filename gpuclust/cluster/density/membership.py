"""Flat clusters in a condensed tree, and how strongly known and new rows belong to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._linalg.union_find import in_order_of_appearance
from gpuclust.cluster.density.base import NOISE
from gpuclust.cluster.density.condensed_tree import ROOT, CondensedTree, relative_density


class Attachment(NamedTuple):
    """Where rows hang in the tree: each leaves it with a known row, at its own lambda or before."""

    rows: Array
    lambdas: Array


def attach(
    tree: CondensedTree,
    core_distances: Array,
    indexes: Array,
    distances: Array,
    min_samples: int,
    alpha: float,
) -> Attachment:
    """Hang each new row from the neighbour that it reaches first, and leave the tree as it is.

    The neighbours are (n_new, n_neighbors), nearest first. A row that is known takes its own place.
    """
    own_cores = distances[:, min_samples - 2, None] if min_samples > 1 else 0.0
    heights = np.maximum(np.maximum(distances / alpha, core_distances[indexes]), own_cores)
    heights[distances[:, 0] == 0, 0] = 0
    first = heights.argmin(axis=1)[:, None]
    rows = np.take_along_axis(indexes, first, axis=1)[:, 0]
    with np.errstate(divide="ignore", over="ignore"):
        lambdas = 1 / np.take_along_axis(heights, first, axis=1)[:, 0]
    return Attachment(rows, np.minimum(lambdas, tree.row_lambdas[rows]))


def _is_in_root(tree: CondensedTree, lambdas: Array, epsilon: float) -> Array:
    """Return which rows belong to the root as a flat cluster: as it holds all, only its densest."""
    min_lambda = 1 / epsilon if epsilon else tree.deaths[ROOT]
    return (lambdas >= min_lambda) & (lambdas > 0)


@dataclass(frozen=True)
class FlatClusters:
    """Clusters of the tree, none of which holds another, and the labels that they give."""

    tree: CondensedTree
    selected: Array  # (n_labels,): the cluster of the tree for each label
    labels: Array  # (n_samples,)
    epsilon: float

    @classmethod
    def of(cls, tree: CondensedTree, is_marked: Array, epsilon: float) -> "FlatClusters":
        """Return the highest of the marked clusters, numbered as their rows first appear."""
        owners = tree.highest_marked(is_marked)[tree.row_clusters]
        if is_marked[ROOT]:
            owners[~_is_in_root(tree, tree.row_lambdas, epsilon)] = NOISE
        labels = in_order_of_appearance(owners)
        selected = np.empty(labels.max() + 1, np.int64)
        selected[labels[labels >= 0]] = owners[labels >= 0]
        return cls(tree, selected, labels, epsilon)

    @cached_property
    def known_rows(self) -> Attachment:
        return Attachment(np.arange(len(self.labels)), self.tree.row_lambdas)

    def labels_of(self, attached: Attachment) -> Array:
        """Return the label of each row's known row, if the row is still there when that is born."""
        labels = self.labels[attached.rows]
        if not len(self.selected):
            return np.full(len(labels), NOISE)
        if self.selected[0] == ROOT:
            is_member = _is_in_root(self.tree, attached.lambdas, self.epsilon)
        else:
            is_member = attached.lambdas > self.tree.births[self.selected[np.maximum(labels, 0)]]
        return np.where(is_member & (labels >= 0), labels, NOISE)

    def probabilities(self) -> Array:
        """Return each row's lambda over that at which its cluster ends, or 0 for noise."""
        probabilities = np.zeros(len(self.labels))
        members = np.flatnonzero(self.labels >= 0)
        deaths = self.tree.deaths[self.selected][self.labels[members]]
        probabilities[members] = relative_density(self.tree.row_lambdas[members], deaths)
        return probabilities

    def persistence(self) -> Array:
        """Return each cluster's stability per row, over the tree's largest lambda: 0 to 1."""
        sizes = self.tree.sizes[self.selected]
        peaks = np.full(len(sizes), self.tree.deaths.max())
        return relative_density(self.tree.stabilities[self.selected] / sizes, peaks)

    def exemplars(self) -> tuple[Array, Array]:
        """Return the rows that last longest in each leaf, by label, and where each label starts."""
        tree = self.tree
        peaks = np.zeros(len(tree.parents))
        np.maximum.at(peaks, tree.row_clusters, tree.row_lambdas)
        is_exemplar = tree.is_leaf[tree.row_clusters] & (
            tree.row_lambdas == peaks[tree.row_clusters]
        )
        rows = np.flatnonzero(is_exemplar & (self.labels >= 0))
        rows = rows[np.argsort(self.labels[rows], kind="stable")]
        return rows, np.searchsorted(self.labels[rows], np.arange(len(self.selected) + 1))

    def memberships(self, attached: Attachment, distances: Array | None) -> Array:
        """Return (n_rows, n_labels) memberships, given the distances to each label's exemplars.

        They are in proportion to the lambda at which the row joins a cluster, over its distance.
        A row's own cluster counts as the nearest. Their sum is the row's probability in its best.
        """
        labels = self.labels_of(attached)
        rows = np.arange(len(labels))
        deaths = self.tree.deaths[self.selected]
        # Just above every finite lambda, so that many equal rows still have a ratio to the rest.
        lambdas = np.minimum(attached.lambdas, 2 * self.tree.deaths.max() or 1.0)
        joins = self._partings[self.tree.row_clusters[attached.rows]]
        np.minimum(joins, lambdas[:, None], out=joins)

        weights = joins
        if distances is not None:
            nearest = distances.min(axis=1, keepdims=True)
            weights = np.divide(
                nearest, distances, out=np.ones(joins.shape), where=distances > nearest
            )
            weights[rows[labels >= 0], labels[labels >= 0]] = 1
            weights *= joins
        best = weights.argmax(axis=1)
        probabilities = relative_density(joins[rows, best], deaths[best])
        totals = weights.sum(axis=1)
        weights *= (probabilities / np.where(totals > 0, totals, 1))[:, None]
        return weights

    @cached_property
    def _partings(self) -> Array:
        """Where each cluster parts from each label's: a lambda, infinite if one holds the other."""
        tree = self.tree
        holds = np.zeros((len(tree.parents), len(self.selected)), bool)
        holds[self.selected, np.arange(len(self.selected))] = True
        for cluster in range(len(tree.parents) - 1, ROOT, -1):
            holds[tree.parents[cluster]] |= holds[cluster]
        is_selected = np.isin(np.arange(len(tree.parents)), self.selected)

        partings = np.full(holds.shape, np.inf)
        for cluster in range(1, len(tree.parents)):
            parent = tree.parents[cluster]
            partings[cluster] = partings[parent]
            if not is_selected[parent]:
                partings[cluster, holds[parent] & ~holds[cluster]] = tree.births[cluster]
        return partings
