"""The axes, ticks, colours and text that the plots have in common."""

import re
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from gpuclust._backend import Array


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


def cluster_colours(n_clusters: int) -> Array:
    """Return (n_clusters, 4) RGBA colours, which repeat after 20."""
    palette = colormaps["tab10" if n_clusters <= 10 else "tab20"]
    assert isinstance(palette, ListedColormap)
    return palette(np.arange(n_clusters) % palette.N)


def escape(text: Any) -> str:
    """Return text that Matplotlib shows as it is.

    Otherwise it would typeset what is between dollar signs, and put control characters in SVG.
    """
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", str(text)).replace("$", r"\$")
