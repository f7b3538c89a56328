"""Plots that show each sample, coloured by its cluster."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse

from gpuclust._backend import Array, constant, namespace, to_host
from gpuclust._core.validation import as_table, to_host_float64
from gpuclust.decomposition.pca import PCA
from gpuclust.metrics.labels import Labels, encode
from gpuclust.metrics.silhouette import silhouette_samples
from gpuclust.plot.style import (
    NOISE_COLOUR,
    axes_or_new,
    cluster_colours,
    escape,
    label_colours,
    mark_x,
    use_integer_ticks,
)

# These change what is drawn.
_MAX_POINTS = 20_000  # more would only hide each other
_MIN_POINTS_PER_CLUSTER = 20  # on average, so that a cluster is all but never missed
_MAX_LEGEND_ENTRIES = 20  # as many as there are colours
_MAX_VECTOR_POINTS = 5000  # more are rasterised, which keeps SVG and PDF files small
_JITTER = 0.3  # under half of the space between clusters, so that they stay apart


def clusters(
    X: Any,
    labels: Any,
    ax: Axes | None = None,
    *,
    column_names: Sequence[str] | None = None,
    cluster_names: Mapping[Any, str] | None = None,
) -> Axes:
    """Draw the samples, coloured by cluster.

    One or two features are drawn as they are, and more by their first two principal components.
    Above 20,000 samples a random subset is drawn, in which every cluster appears.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The samples.
    labels : array of shape (n_samples,)
        The cluster of each sample. Labels may be of any type. A negative number is noise, which is
        drawn in grey beneath the clusters, unless its row has NaN or infinity.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.
    column_names : sequence of str, optional
        A name for each feature. They label the axes, or name the feature with the greatest loading
        in each principal component.
    cluster_names : mapping, optional
        A name for some or all of the labels. They go in the legend, or above 20 clusters on the
        clusters themselves.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from gpuclust import plot
    >>> X, species = load_iris(return_X_y=True)
    >>> plot.clusters(X, species, Figure().subplots()).get_xlabel()
    'principal component 1 (92%)'
    """
    if cluster_names is None:
        cluster_names = {}
    if not hasattr(cluster_names, "keys"):
        raise TypeError("cluster_names must map labels to names, such as {0: 'tea', 1: 'coffee'}.")
    subset = _subsample(X, labels)
    plane = _choose_plane(subset.X, column_names, getattr(X, "columns", None))
    ax = axes_or_new(ax)
    _draw_points(ax, subset, plane, cluster_names)
    return ax


def mixture(model: Any, X: Any, ax: Axes | None = None) -> Axes:
    """Draw the `clusters` of a Gaussian mixture, with each component's ellipse.

    An ellipse is two standard deviations from its component's mean.

    Parameters
    ----------
    model : GaussianMixture
        A fitted mixture of at least two features.
    X : array of shape (n_samples, n_features)
        The samples.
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
    >>> from gpuclust import GaussianMixture, plot
    >>> X = load_iris().data
    >>> model = GaussianMixture(3, random_state=0).fit(X)
    >>> len(plot.mixture(model, X, Figure().subplots()).patches)
    3
    """
    means = to_host_float64(model.means_)
    if means.shape[1] < 2:
        raise ValueError("Ellipses need at least two columns.")
    subset = _subsample(X, model.predict(X))
    plane = _choose_plane(subset.X, None, getattr(X, "columns", None))
    ax = axes_or_new(ax)
    _draw_points(ax, subset, plane, cluster_names={})

    covariances = _projected_covariances(model, plane.axes)
    for centre, covariance in zip(plane.project(means), covariances, strict=True):
        variances, directions = np.linalg.eigh(covariance)
        minor, major = 4 * np.sqrt(np.maximum(variances, 0))  # two deviations on each side
        angle = np.degrees(np.arctan2(directions[1, 1], directions[0, 1]))
        ax.add_patch(Ellipse(centre, major, minor, angle=angle, fill=False, zorder=3))
    ax.autoscale_view()
    return ax


def silhouette(
    X: Any,
    labels: Any,
    ax: Axes | None = None,
    *,
    metric: str = "euclidean",
    **metric_options: Any,
) -> Axes:
    """Draw each cluster's sorted silhouettes, and their overall mean.

    Above 20,000 samples, they are those of a random subset in which every cluster appears.

    Parameters
    ----------
    X : array of shape (n_samples, n_features) or (n_samples, n_samples)
        The samples, or their distances if ``metric="precomputed"``.
    labels : array of shape (n_samples,)
        The cluster of each sample. Labels may be of any type. A negative number is noise, which is
        left out.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.
    metric : str, default="euclidean"
        A metric of `pairwise_distances`, or "precomputed".
    **metric_options
        The other keywords of `silhouette_samples`, such as ``p`` or ``VI``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    References
    ----------
    P. J. Rousseeuw (1987). Silhouettes: a graphical aid to the interpretation and validation of
    cluster analysis. Journal of Computational and Applied Mathematics 20.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from gpuclust import plot
    >>> plot.silhouette([[0], [1], [10], [11]], [0, 0, 1, 1], Figure().subplots()).get_xlabel()
    'silhouette (mean 0.90)'
    """
    is_precomputed = metric == "precomputed"
    X, codes, all_labels = _subsample(*_without_noise(X, labels, is_precomputed), is_precomputed)
    silhouettes = to_host_float64(silhouette_samples(X, codes, metric=metric, **metric_options))
    # Small clusters are oversampled, so each point is weighted by how many it stands for.
    samples_per_point = all_labels.sizes / np.bincount(codes)
    mean = np.average(silhouettes, weights=samples_per_point[codes])

    ax = axes_or_new(ax)
    n_clusters = len(all_labels.names)
    spacing = len(codes) / 100
    bottom = 0.0
    tick_positions = []
    for code, colour in enumerate(cluster_colours(n_clusters)):
        bars = np.sort(silhouettes[codes == code])
        edges = bottom + np.arange(len(bars) + 1)
        ax.fill_betweenx(edges, 0, np.r_[bars, bars[-1]], step="post", color=colour, lw=0)
        tick_positions.append(bottom + len(bars) / 2)
        bottom += len(bars) + spacing
    mark_x(ax, mean)

    tick_step = n_clusters // _MAX_LEGEND_ENTRIES + 1
    tick_labels = [escape(name) for name in all_labels.names[::tick_step]]
    ax.set_yticks(tick_positions[::tick_step], tick_labels)
    summary = f"mean {mean:.2f}"
    if len(codes) < len(all_labels.codes):
        summary += f", on {len(codes):,} sampled rows"
    ax.set(xlabel=f"silhouette ({summary})", ylabel="cluster")
    return ax


class _Subset(NamedTuple):
    """The samples that are drawn, on the host."""

    X: Array  # (n_points, n_features)
    codes: Array  # (n_points,) indexes into ``all_labels.names``
    all_labels: Labels  # of all the samples, drawn or not


def _subsample(X: Any, labels: Any, is_precomputed: bool = False) -> _Subset:
    """Return the samples to draw: any noise first, then shuffled so that no cluster is on top."""
    X = as_table(X)
    n_samples = X.shape[0]
    all_labels = encode(labels, "labels", n_samples)
    probabilities = np.maximum(_MAX_POINTS / n_samples, _MIN_POINTS_PER_CLUSTER / all_labels.sizes)
    rng = np.random.default_rng(0)
    is_chosen = rng.random(n_samples) < probabilities[all_labels.codes]
    chosen = rng.permutation(np.flatnonzero(is_chosen))
    rows, codes = to_host(_take(X, chosen, is_precomputed)), all_labels.codes[chosen]
    is_noise = all_labels.is_noise[codes]
    if is_noise.any():
        has_place = np.isfinite(rows).all(axis=1)
        order = np.r_[np.flatnonzero(is_noise & has_place), np.flatnonzero(~is_noise)]
        rows, codes = rows[order], codes[order]
    return _Subset(rows, codes, all_labels)


def _without_noise(X: Any, labels: Any, is_precomputed: bool) -> tuple[Array, Array]:
    """Return the samples that are in a cluster, and their labels."""
    X = as_table(X)
    encoded = encode(labels, "labels", X.shape[0])
    if not encoded.is_noise.any():
        return X, labels
    if encoded.is_noise.all():
        raise ValueError("Every row is noise, so there is no cluster to draw.")
    kept = np.flatnonzero(~encoded.is_noise[encoded.codes])
    return _take(X, kept, is_precomputed), encoded.names[encoded.codes[kept]]


def _take(X: Array, indexes: Array, is_precomputed: bool) -> Array:
    """Return these rows, and of a square table of distances also only these columns."""
    xp = namespace(X)
    rows = xp.take(X, constant(indexes, X), axis=0)
    if is_precomputed and X.shape[1] == X.shape[0]:  # any other shape is refused later
        rows = xp.take(rows, constant(indexes, X), axis=1)
    return rows


class _Plane(NamedTuple):
    """The plane in feature space that a scatter plot shows."""

    origin: Array  # (n_features,)
    axes: Array  # (2, n_features)
    axis_labels: list[str]

    def project(self, X: Array) -> Array:
        """Return the (n_samples, 2) coordinates of host rows in the plane."""
        return (X - self.origin) @ self.axes.T


def _choose_plane(X: Array, column_names: Sequence[str] | None, frame_columns: Any) -> _Plane:
    """Return the plane of the first two features, or of two principal axes if there are more.

    The labels use the caller's ``column_names``. Failing those, a data frame's own columns label
    features that are drawn as they are.
    """
    n_samples, n_features = X.shape
    if column_names is None:
        names = ["column 1", "column 2"] if frame_columns is None else list(frame_columns)
    else:
        names = list(column_names)
        if isinstance(column_names, str) or len(names) != n_features:
            raise ValueError(f"column_names must list a name for each of the {n_features} columns.")
    if n_features <= 2 or n_samples == 1:
        return _Plane(np.zeros(n_features), np.eye(2, n_features), names[:2])

    pca = PCA(2, backend="numpy").fit(X)
    axis_labels = []
    for j, axis in enumerate(pca.components_):
        label = f"principal component {j + 1} ({pca.explained_variance_ratio_[j]:.0%})"
        if column_names is not None:
            label += f", most from {names[np.abs(axis).argmax()]}"
        axis_labels.append(label)
    return _Plane(pca.mean_, pca.components_, axis_labels)


def _draw_points(
    ax: Axes, subset: _Subset, plane: _Plane, cluster_names: Mapping[Any, str]
) -> None:
    """Draw the scatter plot with its labels. With one feature, the clusters are stacked along y."""
    n_points, n_features = subset.X.shape
    x, y = plane.project(subset.X).T
    if n_features == 1:
        y = subset.codes + np.random.default_rng(0).uniform(-_JITTER, _JITTER, n_points)
        y_label = "cluster"
        use_integer_ticks(ax.yaxis)
    else:
        y_label = plane.axis_labels[1]

    labels = subset.all_labels.names.tolist()
    is_noise = subset.all_labels.is_noise
    colours = label_colours(is_noise)
    ax.scatter(
        x,
        y,
        s=np.clip(_MAX_POINTS / n_points, 2, 30),
        c=colours[subset.codes],
        linewidths=0,
        alpha=0.8,
        rasterized=n_points > _MAX_VECTOR_POINTS,
    )
    ax.set(xlabel=escape(plane.axis_labels[0]), ylabel=escape(y_label))

    if np.sum(~is_noise) <= _MAX_LEGEND_ENTRIES:
        _draw_legend(ax, labels, is_noise, cluster_names)
        return
    for code, label in enumerate(labels):
        if label in cluster_names and not is_noise[code]:
            is_member = subset.codes == code
            middle = np.median(x[is_member]), np.median(y[is_member])
            ax.annotate(escape(cluster_names[label]), middle, ha="center", fontsize=7)


def _draw_legend(
    ax: Axes, labels: list[Any], is_noise: Array, cluster_names: Mapping[Any, str]
) -> None:
    """Draw a legend beside the axes: each cluster's colour and any name, and last the noise."""
    entries = [
        (colour, escape(f"{label}: {cluster_names[label]}" if label in cluster_names else label))
        for label, colour, noise in zip(labels, label_colours(is_noise), is_noise, strict=True)
        if not noise
    ]
    if is_noise.any():
        entries.append((NOISE_COLOUR, "noise"))
    dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour, _ in entries]
    texts = [text for _, text in entries]
    ax.legend(dots, texts, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _projected_covariances(model: Any, axes: Array) -> Array:
    """Return a mixture's (n_components, 2, 2) covariances along the (2, n_features) axes."""
    n_components = model.means_.shape[0]
    covariances = to_host_float64(model.covariances_)
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(axes @ covariances @ axes.T, (n_components, 2, 2))
    variances = covariances.reshape(n_components, 1, -1)  # for each feature, or one for all
    return (axes * variances) @ axes.T
