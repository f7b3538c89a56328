"""The picture of ``gpuclust fit --plot``."""

import io
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gpuclust._backend import Array
from gpuclust._core.files import replacing
from gpuclust._persistence.table_model import RowLabels, TableModel
from gpuclust.cli.tables.table import Table

_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
# Matplotlib's own font has no Chinese. Linux, Windows and macOS have these.
_FALLBACK_FONTS = {"Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "Arial Unicode MS"}


def check_destination(path: Path) -> None:
    """Raise unless a picture can be drawn there, so that no work is done in vain."""
    if not find_spec("matplotlib"):
        raise ValueError("--plot needs matplotlib, which comes with gpuclust's plot extra.")
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--plot must end in one of {', '.join(_SUFFIXES)}.")


def draw(path: Path, table: Table, model: TableModel, labels: RowLabels, X: Array) -> None:
    """Plot the prepared rows X by cluster; with one or two columns, in the user's own units."""
    from matplotlib import font_manager, rc_context
    from matplotlib.figure import Figure

    from gpuclust import plot

    complete = labels.is_complete
    names = None
    if len(model.numeric) <= 2 and not model.nominal:
        names = model.numeric
        X = np.column_stack([table.numbers(name)[complete] for name in names])
    fonts = sorted(_FALLBACK_FONTS.intersection(font_manager.get_font_names()))
    with rc_context({"font.family": ["sans-serif", *fonts]}):
        figure = Figure(figsize=(7, 5), layout="constrained")
        ax = figure.subplots()
        plot.clusters(
            X, labels.clusters[complete], ax, column_names=names, cluster_names=model.cluster_names_
        )
        # Given a real file, Pillow overlooks a failure to write the last bytes of a JPEG.
        content = io.BytesIO()
        figure.savefig(content, dpi=130, format=path.suffix[1:].lower())
    with replacing(path) as file:
        file.write(content.getbuffer())
