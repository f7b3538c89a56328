"""The axes, ticks, colours and text that the plots have in common."""

import re
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.ticker import MaxNLocator

from gpuclust._backend import Array

NOISE_COLOUR = "0.75"


def axes_or_new(ax: Axes | None) -> Axes:
    """Return the given axes, or else those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it picks a window system, so it is imported only if needed

    return pyplot.subplots(layout="constrained")[1]


def use_integer_ticks(axis: Axis) -> None:
    """Put the ticks of the axis at whole numbers."""
    axis.set_major_locator(MaxNLocator(integer=True))


def mark_x(ax: Axes, x: float) -> None:
    """Draw a dashed vertical line at x."""
    ax.axvline(x, color="0.2", linestyle="--")


def cluster_colours(n_clusters: int, with_grey: bool = True) -> Array:
    """Return (n_clusters, 4) RGBA colours, which repeat after at most 20."""
    for name in ("tab10", "tab20"):
        palette = colormaps[name]
        assert isinstance(palette, ListedColormap)
        colours = palette(np.arange(palette.N))
        if not with_grey:
            colours = colours[np.ptp(colours[:, :3], axis=1) > 0]
        if n_clusters <= len(colours):
            break
    return colours[np.arange(n_clusters) % len(colours)]


def label_colours(is_noise: Array) -> Array:
    """Return an RGBA colour for each label. Noise is grey, and then no cluster is."""
    colours = np.tile(to_rgba(NOISE_COLOUR), (len(is_noise), 1))
    colours[~is_noise] = cluster_colours(np.sum(~is_noise), with_grey=not is_noise.any())
    return colours


def escape(text: Any) -> str:
    """Return text that Matplotlib shows as it is.

    Otherwise it would typeset what is between dollar signs, and put control characters in SVG.
    """
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", str(text)).replace("$", r"\$")
