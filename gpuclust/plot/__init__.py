"""The plots that these methods are read by. Needs the ``plot`` extra.

Each draws on ``ax``, or on a new figure, and gives the axes back. Arrays may be on a GPU.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.cluster import hierarchy

from gpuclust._backend import Array, constant, namespace, to_host
from gpuclust._core.validation import as_table, check_integer, check_option, to_host_float64
from gpuclust.decomposition.pca import PCA
from gpuclust.metrics.labels import encode
from gpuclust.metrics.silhouette import silhouette_samples
from gpuclust.mixture.covariances import KINDS

_MOST_POINTS = 20_000  # more would only hide each other
_LEAST_OF_A_CLUSTER = 20
_MOST_IN_LEGEND = 20


def clusters(
    X: Any,
    labels: Any,
    ax: Axes | None = None,
    *,
    column_names: Sequence[str] | None = None,
    cluster_names: Mapping[Any, str] | None = None,
) -> Axes:
    """Rows coloured by cluster: as they are in one or two columns, and by PCA in more.

    ``column_names`` label the axes, or name the heaviest column of each principal component.
    ``cluster_names`` go in the legend, or above 20 clusters on the clusters themselves.
    Above 20,000 rows a sample is drawn, in which every cluster appears.
    """
    if cluster_names is not None and not hasattr(cluster_names, "keys"):
        raise TypeError("cluster_names must map labels to names, such as {0: 'tea', 1: 'coffee'}.")
    return _scatter(X, labels, ax, column_names, {} if cluster_names is None else cluster_names)[0]


def mixture(model: Any, X: Any, ax: Axes | None = None) -> Axes:
    """`clusters` of a Gaussian mixture, with each component's ellipse of two deviations."""
    means, kind = to_host_float64(model.means_), KINDS[model.covariance_type]
    if means.shape[1] < 2:
        raise ValueError("Ellipses need at least two columns.")
    ax, origin, plane = _scatter(X, model.predict(X), ax, None, {})
    for mean, own in zip(
        means, kind.for_each(to_host_float64(model.covariances_), *means.shape), strict=True
    ):
        variances, axes = np.linalg.eigh((plane @ own if kind.full else plane * own) @ plane.T)
        short, long = 4 * np.sqrt(np.maximum(variances, 0))
        angle = np.degrees(np.arctan2(axes[1, 1], axes[0, 1]))
        ax.add_patch(
            Ellipse(plane @ (mean - origin), long, short, angle=angle, fill=False, zorder=3)
        )
    ax.autoscale_view()
    return ax


def dendrogram(model: Any, ax: Axes | None = None, *, n_leaves: int = 30) -> Axes:
    """The last merges of a fitted `AgglomerativeClustering`, or of a linkage matrix."""
    n_leaves = check_integer("n_leaves", n_leaves, least=2)
    ax, matrix = _axes(ax), to_host_float64(getattr(model, "linkage_matrix_", model))
    count = getattr(model, "n_clusters_", 1)
    cut = matrix[-count:, 2][:2].mean() if 1 < count <= len(matrix) else 0
    style = {"leaf_rotation": 90, "leaf_font_size": 7, "above_threshold_color": "0.4"}
    hierarchy.dendrogram(matrix, n_leaves, "lastp", cut, ax=ax, **style)
    ax.set(xlabel="row, or (rows in the cluster)", ylabel="height")
    return ax


def spectrum(model: Any, ax: Axes | None = None) -> Axes:
    """A `SpectralClustering`'s eigenvalues, with those that stand for clusters filled."""
    ax, values = _axes(ax), to_host_float64(model.eigenvalues_)
    heights, numbers = 1 - values if model.normalize else values, np.arange(1, len(values) + 1)
    ax.plot(numbers, heights, "o-", color="C0", markerfacecolor="white")
    ax.plot(numbers[: model.n_clusters_], heights[: model.n_clusters_], "o", color="C0")
    ax.set(xlabel="eigenvalue number", ylabel="1 - eigenvalue" if model.normalize else "eigenvalue")
    return _whole_ticks(ax)


def u_matrix(som: Any, ax: Axes | None = None) -> Axes:
    """A `SelfOrganizingMap`'s distances between neighbours. Bright ridges part the clusters."""
    return _map(som, som.u_matrix(), "distance to neighbours", "magma", _axes(ax))


def hits(som: Any, X: Any = None, ax: Axes | None = None) -> Axes:
    """How many rows each unit of a `SelfOrganizingMap` wins: of X, or of its training rows."""
    return _map(som, som.hits_ if X is None else som.hit_counts(X), "rows", "Blues", _axes(ax))


def silhouette(
    X: Any,
    labels: Any,
    ax: Axes | None = None,
    *,
    metric: str = "euclidean",
    **metric_options: Any,
) -> Axes:
    """Each cluster's sorted silhouettes, and their mean. Above 20,000 rows, those of a sample.

    ``metric`` and its options are those of `silhouette_samples`.
    """
    rows, found, codes = _sampled(X, labels, is_pairwise=metric == "precomputed")
    widths = to_host_float64(silhouette_samples(rows, codes, metric=metric, **metric_options))
    # The sample has more than its share of the small clusters.
    mean = np.average(widths, weights=(found.sizes / np.bincount(codes))[codes])
    ax, bottom, middles = _axes(ax), 0.0, []
    for code, colour in enumerate(_colours(len(found.names))):
        own = np.sort(widths[codes == code])
        ax.fill_betweenx(
            bottom + np.arange(len(own) + 1),
            0,
            np.r_[own, own[-1]],
            step="post",
            color=colour,
            lw=0,
        )
        middles.append(bottom + len(own) / 2)
        bottom += len(own) + len(codes) / 100
    ax.axvline(mean, color="0.2", linestyle="--")
    step = len(middles) // _MOST_IN_LEGEND + 1
    ax.set_yticks(middles[::step], [_literal(name) for name in found.names[::step]])
    note = f", on {len(codes):,} sampled rows" * (len(codes) < len(found.codes))
    ax.set(xlabel=f"silhouette (mean {mean:.2f}{note})", ylabel="cluster")
    return ax


def sweep(result: Any, ax: Axes | None = None, *, criterion: str | None = None) -> Axes:
    """One column of a `sweep` against k, by default the one that chose, with the choice marked."""
    criterion = result.criterion if criterion is None else criterion
    values = result[check_option("criterion", criterion, result.table_)]
    ax = _axes(ax)
    ax.plot(result["n_clusters"], values, "o-")
    ax.axvline(result.best_k_, color="0.2", linestyle="--")
    ax.set(xlabel="clusters", ylabel=criterion)
    return _whole_ticks(ax)


def explained_variance(pca: Any, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, and the running total."""
    ax, shares = _axes(ax), to_host_float64(pca.explained_variance_ratio_)
    ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, label="each")
    ax.plot(np.arange(1, len(shares) + 1), np.cumsum(shares), ".-", color="C1", label="total")
    ax.set(xlabel="component", ylabel="share of the variance", ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return _whole_ticks(ax)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # picks a window system, so only when it has to

    return pyplot.subplots(layout="constrained")[1]


def _whole_ticks(ax: Axes) -> Axes:
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def _literal(text: Any) -> str:
    """Matplotlib would typeset what is between dollar signs, and put control characters in SVG."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", str(text)).replace("$", r"\$")


def _colours(count: int) -> Array:
    palette = colormaps["tab10" if count <= 10 else "tab20"]
    assert isinstance(palette, ListedColormap)
    return palette(np.arange(count) % palette.N)


def _sampled(X: Any, labels: Any, is_pairwise: bool = False) -> tuple[Array, Any, Array]:
    """Host rows in a random order, so that no cluster is drawn over another; and their labels."""
    X = as_table(X)
    found = encode(labels, "labels", X.shape[0])
    rng = np.random.default_rng(0)
    chances = np.maximum(_MOST_POINTS / X.shape[0], _LEAST_OF_A_CLUSTER / found.sizes)
    chosen = rng.permutation(np.flatnonzero(rng.random(X.shape[0]) < chances[found.codes]))
    rows = namespace(X).take(X, constant(chosen, X), axis=0)
    if is_pairwise and X.shape[0] == X.shape[1]:  # any other is refused by its shape
        rows = namespace(X).take(rows, constant(chosen, X), axis=1)
    return to_host(rows), found, found.codes[chosen]


def _scatter(
    X: Any, labels: Any, ax: Axes | None, column_names: Any, cluster_names: Mapping[Any, str]
) -> tuple[Axes, Array, Array]:
    """Also gives the origin and the two axes of the plane that is shown."""
    rows, found, codes = _sampled(X, labels)
    if column_names is None:
        names = list(getattr(X, "columns", ("column 1", "column 2")))
    elif isinstance(column_names, str) or len(names := list(column_names)) != rows.shape[1]:
        raise ValueError(f"column_names must list a name for each of the {rows.shape[1]} columns.")
    ax = _axes(ax)
    origin, plane = np.zeros(rows.shape[1]), np.eye(2, rows.shape[1])
    if rows.shape[1] > 2 and len(rows) > 1:
        pca = PCA(2, backend="numpy").fit(rows)
        origin, plane = pca.mean_, pca.components_
        heaviest = ["", ""]
        if column_names is not None:
            heaviest = [f", most from {names[j]}" for j in np.abs(plane).argmax(axis=1)]
        names = [
            f"principal component {j + 1} ({ratio:.0%}){heaviest[j]}"
            for j, ratio in enumerate(pca.explained_variance_ratio_)
        ]
    x, y = plane @ (rows - origin).T
    if rows.shape[1] == 1:
        y, names = (
            codes + np.random.default_rng(0).uniform(-0.3, 0.3, len(x)),
            [names[0], "cluster"],
        )
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    colours, size = _colours(len(found.names)), np.clip(20_000 / len(x), 2, 30)
    ax.scatter(x, y, size, colours[codes], linewidths=0, alpha=0.8, rasterized=len(x) > 5000)
    ax.set(xlabel=_literal(names[0]), ylabel=_literal(names[1]))
    if len(colours) <= _MOST_IN_LEGEND:
        texts = [
            f"{name}: {cluster_names[name]}" if name in cluster_names else name
            for name in found.names.tolist()
        ]
        dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours]
        ax.legend(
            dots, list(map(_literal, texts)), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
    else:
        for code, name in enumerate(found.names.tolist()):
            if name in cluster_names:
                middle = np.median(x[codes == code]), np.median(y[codes == code])
                ax.annotate(_literal(cluster_names[name]), middle, ha="center", fontsize=7)
    return ax, origin, plane


def _map(som: Any, values: Array, title: str, palette: str, ax: Axes) -> Axes:
    corners = 6 if som.topology == "hexagonal" else 4
    angles = np.pi / corners * (1 + 2 * np.arange(corners))
    outline = np.c_[np.cos(angles), np.sin(angles)] / (2 * np.cos(np.pi / corners))
    cells = to_host_float64(som.positions_)[:, None, ::-1] + outline
    tiles = PolyCollection(
        cells, array=to_host_float64(values).ravel(), cmap=palette, edgecolors="face"
    )
    ax.add_collection(tiles)
    ax.autoscale_view()
    ax.set(aspect="equal", ylim=sorted(ax.get_ylim(), reverse=True))
    ax.set_axis_off()
    ax.figure.colorbar(tiles, ax=ax, label=title)
    return ax
