"""Plots of what a fit has found: trees, spectra, maps and scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import PercentFormatter
from scipy.cluster import hierarchy

from gpuclust._backend import Array
from gpuclust._core.validation import check_integer, check_option, to_host_float64
from gpuclust.plot.style import axes_or_new, mark_x, use_integer_ticks


def dendrogram(model: Any, ax: Axes | None = None, *, n_leaves: int = 30) -> Axes:
    """Draw the last merges of a hierarchical clustering.

    Parameters
    ----------
    model : AgglomerativeClustering or array of shape (n_samples - 1, 4)
        A fitted model, whose clusters are coloured, or a linkage matrix.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.
    n_leaves : int, default=30
        The tree is drawn from the root down to this many clusters.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from gpuclust import AgglomerativeClustering, plot
    >>> model = AgglomerativeClustering(2).fit([[0], [1], [10], [12]])
    >>> len(plot.dendrogram(model, Figure().subplots()).get_xticklabels())
    4
    """
    n_leaves = check_integer("n_leaves", n_leaves, minimum=2)
    linkage_matrix = to_host_float64(getattr(model, "linkage_matrix_", model))
    heights = linkage_matrix[:, 2]
    n_clusters = getattr(model, "n_clusters_", 1)
    cut_height = 0.0
    if 1 < n_clusters <= len(heights):  # between the last merge that was made and the next
        cut_height = (heights[-n_clusters] + heights[-n_clusters + 1]) / 2

    ax = axes_or_new(ax)
    hierarchy.dendrogram(
        linkage_matrix,
        p=n_leaves,
        truncate_mode="lastp",
        color_threshold=cut_height,
        above_threshold_color="0.4",
        leaf_rotation=90,
        leaf_font_size=7,
        ax=ax,
    )
    ax.set(xlabel="row, or (rows in the cluster)", ylabel="height")
    return ax


def spectrum(model: Any, ax: Axes | None = None) -> Axes:
    """Draw the eigenvalues of a spectral clustering, with those that stand for clusters filled.

    Parameters
    ----------
    model : SpectralClustering
        A fitted model. With ``n_clusters="auto"``, it has the eigenvalues beyond the eigengap too.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import SpectralClustering, plot
    >>> X, _ = make_blobs(90, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> model = SpectralClustering("auto", random_state=0).fit(X)
    >>> plot.spectrum(model, Figure().subplots()).get_xlabel()
    'eigenvalue number'
    """
    eigenvalues = to_host_float64(model.eigenvalues_)
    y_label = "eigenvalue"
    if model.normalize:  # those of the normalised Laplacian
        eigenvalues = 1 - eigenvalues
        y_label = "1 - eigenvalue"
    numbers = np.arange(1, len(eigenvalues) + 1)

    ax = axes_or_new(ax)
    ax.plot(numbers, eigenvalues, "o-", color="C0", markerfacecolor="white")
    ax.plot(numbers[: model.n_clusters_], eigenvalues[: model.n_clusters_], "o", color="C0")
    ax.set(xlabel="eigenvalue number", ylabel=y_label)
    use_integer_ticks(ax.xaxis)
    return ax


def u_matrix(som: Any, ax: Axes | None = None) -> Axes:
    """Draw the distances between neighbouring units of a map. Bright ridges part the clusters.

    Parameters
    ----------
    som : SelfOrganizingMap
        A fitted map.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from gpuclust import SelfOrganizingMap, plot
    >>> som = SelfOrganizingMap((3, 4), random_state=0).fit(load_iris().data)
    >>> plot.u_matrix(som, Figure().subplots()).collections[0].get_array().shape
    (12,)
    """
    return _draw_map(som, som.u_matrix(), "distance to neighbours", "magma", ax)


def hits(som: Any, X: Any = None, ax: Axes | None = None) -> Axes:
    """Draw how many samples have each unit of a map as their best match.

    Parameters
    ----------
    som : SelfOrganizingMap
        A fitted map.
    X : array of shape (n_samples, n_features), optional
        The samples to count. By default they are those of the fit.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from gpuclust import SelfOrganizingMap, plot
    >>> som = SelfOrganizingMap((3, 4), random_state=0).fit(load_iris().data)
    >>> int(plot.hits(som, ax=Figure().subplots()).collections[0].get_array().sum())
    150
    """
    counts = som.hits_ if X is None else som.hit_counts(X)
    return _draw_map(som, counts, "rows", "Blues", ax)


def sweep(result: Any, ax: Axes | None = None, *, criterion: str | None = None) -> Axes:
    """Draw one score of a sweep against the number of clusters, with the best number marked.

    Parameters
    ----------
    result : Sweep
        What `gpuclust.sweep` returned.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.
    criterion : str, optional
        A column of ``result.table_``. By default it is the one that chose the best fit.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from gpuclust import KMeans, plot, sweep
    >>> result = sweep(KMeans(random_state=0), load_iris().data, range(2, 5))
    >>> plot.sweep(result, Figure().subplots(), criterion="inertia").get_ylabel()
    'inertia'
    """
    if criterion is None:
        criterion = result.criterion
    scores = result[check_option("criterion", criterion, result.table_)]

    ax = axes_or_new(ax)
    ax.plot(result["n_clusters"], scores, "o-")
    mark_x(ax, result.best_k_)
    ax.set(xlabel="clusters", ylabel=criterion)
    use_integer_ticks(ax.xaxis)
    return ax


def explained_variance(pca: Any, ax: Axes | None = None) -> Axes:
    """Draw each principal component's fraction of the variance, and the running total.

    Parameters
    ----------
    pca : PCA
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
    >>> from sklearn.datasets import load_iris
    >>> from gpuclust import PCA, plot
    >>> ax = plot.explained_variance(PCA().fit(load_iris().data), Figure().subplots())
    >>> ax.lines[0].get_ydata().round(2)
    array([0.92, 0.98, 0.99, 1.  ])
    """
    fractions = to_host_float64(pca.explained_variance_ratio_)
    numbers = np.arange(1, len(fractions) + 1)
    bar_edges = np.arange(len(fractions) + 1) + 0.5

    ax = axes_or_new(ax)
    ax.stairs(fractions, bar_edges, fill=True, label="each")
    ax.plot(numbers, np.cumsum(fractions), ".-", color="C1", label="total")
    ax.set(xlabel="component", ylabel="fraction of the variance", ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    use_integer_ticks(ax.xaxis)
    return ax


def _draw_map(som: Any, values: Array, title: str, colormap: str, ax: Axes | None) -> Axes:
    """Draw a square or a hexagon for each unit of the map, coloured by its value."""
    n_corners = 6 if som.topology == "hexagonal" else 4
    angles = np.pi / n_corners * (1 + 2 * np.arange(n_corners))
    radius = 1 / (2 * np.cos(np.pi / n_corners))  # so that the cells of units 1 apart touch
    outline = radius * np.c_[np.cos(angles), np.sin(angles)]
    centres = to_host_float64(som.positions_)[:, ::-1]  # from (row, column) to (x, y)
    cells = PolyCollection(
        centres[:, None, :] + outline,
        array=to_host_float64(values).ravel(),
        cmap=colormap,
        edgecolors="face",
    )

    ax = axes_or_new(ax)
    ax.add_collection(cells)
    ax.autoscale_view()
    ax.set(aspect="equal", ylim=sorted(ax.get_ylim(), reverse=True))  # the first row is on top
    ax.set_axis_off()
    ax.figure.colorbar(cells, ax=ax, label=title)
    return ax
