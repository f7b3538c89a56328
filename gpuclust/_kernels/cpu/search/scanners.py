"""Two ways for a traversal to compare a panel of queries with the boxes and points of a tree.

A scanner gives lower bounds on distances, as vectors in a unit of its own. For the few pairs that
those do not rule out, it gives the distance itself.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import metrics, tiles
from gpuclust._kernels.cpu.compiler import frozen, inlined, method, round_up
from gpuclust._kernels.cpu.distances import exact_square
from gpuclust._kernels.cpu.search.filters import CODE_NORM, MIN_DISTANCE, quantise
from gpuclust._kernels.cpu.search.tree import KDTree
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.scaling import Frame

# These keep the bounds true, and so the results exact.
_EPS = 2.0**-23  # of float32
_MAX_NORM = 2.0**40  # below it, no scaled square overflows

# These change only speed, and results by rounding.
_N_SAMPLED_PAIRS = 512
_MAX_RELATIVE_ERROR = 0.03  # of a close pair's square; with more, too many need refining
_MAX_VAGUE_FRACTION = 1 / 8  # of the sampled pairs that may exceed it, as refining a few is cheap
# Features are left out only while few pairs come anywhere near the radius without them.
_HEADROOM, _MAX_REFINED_FRACTION = 1.5, 0.04


class Panels(NamedTuple):
    """The queries that share the lanes. A scanner that has no use for an array leaves it empty."""

    places: Array  # (LANES,): each query's place in the tree
    values: Array  # their coordinates, transposed
    codes: Array  # their int16 codes, two to an int32, transposed
    norms: Array  # (LANES,)


class ExactScanner(NamedTuple):
    """Distances from differences, under any metric. They are their own bounds."""

    points: Array
    lows: Array
    highs: Array
    metric: Any
    unit: float = 1.0

    def new_panels(self) -> Panels:
        values = tiles.new_panel(self.points.shape[1], self.points.dtype)
        return Panels(
            np.empty(simd.LANES, np.int32),
            values,
            np.empty((0, 0), np.int32),
            np.empty(0, np.float32),
        )

    def load(self, panels: Panels) -> None:
        tiles.pack(panels.values, self.points, panels.places, 0, None, None)

    def box_bounds(self, panels: Panels, node: int) -> Any:
        return _distances_to_box(self, panels.values, node)

    def tile(self, panels: Panels, first: int) -> Any:
        return metrics.accumulate_tile(self.metric, panels.values, self.points, first)

    def point_bounds(self, panels: Panels, column: Any, place: int) -> Any:
        return column

    def distance(self, query_place: int, place: int, bound: float) -> Any:
        return bound


class Int16Scanner(NamedTuple):
    """Bounds on squared distances from int16 products, which repay their errors on wide rows.

    The bounds, the boxes and the norms are float32, centred and scaled as in `Int16Filter`.
    """

    points: Array
    lows: Array
    highs: Array
    metric: Any
    unit: float  # of squares
    origin: Array
    scale: float
    codes: Array
    norms: Array
    cosine_error: float
    refines: bool = True  # or else the bounds stand for the distances

    @classmethod
    def of(cls, tree: KDTree, metric: Any, radius: float) -> "Int16Scanner | None":
        """Return the scanner, or None if its errors would swamp the distances of close rows.

        If only squares up to ``radius`` are sought, it may bound them by just the first features.
        """
        points, (origin, scale) = tree.points, Frame.of(tree.points)
        coded = slice(_n_deciding_features(points, radius))
        n_slots = round_up(len(points), COLUMNS) + COLUMNS
        codes, norms, error = quantise(
            frozen(points[:, coded]), frozen(origin[None, coded]), scale, n_slots
        )
        cosine_error = (1 + error) ** 2 - 1 + 32 * _EPS
        if not norms.max() < _MAX_NORM:
            return None

        # Points that follow each other in the tree are fairly close.
        sampled = np.linspace(1, len(points) - 1, _N_SAMPLED_PAIRS).astype(int)
        differences = (points[sampled].astype(float) - points[sampled - 1]) * scale
        errors = 2 * cosine_error * norms[sampled].astype(float) ** 2
        is_vague = errors > _MAX_RELATIVE_ERROR * np.vecdot(differences, differences)
        if is_vague.mean() > _MAX_VAGUE_FRACTION:
            return None
        lows, highs = (
            ((box[:, coded] - origin[coded]) * scale).astype(np.float32)
            for box in (tree.lows, tree.highs)
        )
        return cls(
            points, lows, highs, metric, scale**2, frozen(origin), scale, codes, norms, cosine_error
        )

    def new_panels(self) -> Panels:
        values = tiles.new_panel(self.points.shape[1], np.float32)
        codes = tiles.new_panel(self.codes.shape[1], np.int32)
        return Panels(
            np.empty(simd.LANES, np.int32), values, codes, np.empty(simd.LANES, np.float32)
        )

    def load(self, panels: Panels) -> None:
        tiles.pack(panels.values, self.points, panels.places, 0, self.origin, self.scale)
        tiles.pack(panels.codes, self.codes, panels.places, 0, None, None)
        simd.store(panels.norms, 0, simd.gather(self.norms, simd.load(panels.places, 0)))

    def box_bounds(self, panels: Panels, node: int) -> Any:
        # A distance r grows by e <= 2^-21 |x|, and (r + e)^2 <= (1 + 2^-8) r^2 + (1 + 2^8) e^2.
        norms = simd.load(panels.norms, 0)
        relative_error = 2.0**-7 + self.points.shape[1] * _EPS
        squares = _distances_to_box(self, panels.values, node) * (1 - relative_error)
        return squares - simd.fma(norms, norms * 2.0**-33, MIN_DISTANCE * MIN_DISTANCE)

    def tile(self, panels: Panels, first: int) -> Any:
        return tiles.int16_products(panels.codes, self.codes, first)

    def point_bounds(self, panels: Panels, column: Any, place: int) -> Any:
        """Return lower bounds on |x|^2 + |y|^2 - 2 |x| |y| cos(x, y)."""
        norms = simd.load(panels.norms, 0)
        cosines = simd.fma(simd.to_float32(column), 1 / CODE_NORM**2, self.cosine_error)
        norm = self.norms[place]
        squares = simd.fma(norms, norms, norm * norm) * (1 - 16 * _EPS)
        return simd.fma(cosines, norms * (-2 * norm), squares - MIN_DISTANCE * MIN_DISTANCE)

    def distance(self, query_place: int, place: int, bound: float) -> Any:
        if not self.refines:
            return bound / self.unit
        return exact_square(self.points, query_place, self.points, place)


Scanner = ExactScanner | Int16Scanner


def _n_deciding_features(points: Array, radius: float) -> int:
    """Return how many of the first features put nearly all pairs beyond a squared radius."""
    firsts, seconds = np.random.default_rng(0).integers(len(points), size=(2, _N_SAMPLED_PAIRS))
    squares = np.cumsum((points[firsts].astype(float) - points[seconds]) ** 2, axis=1)
    suffices = np.mean(squares <= _HEADROOM * radius, axis=0) <= _MAX_REFINED_FRACTION
    n_features = points.shape[1]
    return (
        min(round_up(int(suffices.argmax()) + 1, 16), n_features) if suffices.any() else n_features
    )


@method("load")
def load(scanner: Scanner, panels: Panels) -> None:
    """Fill the panels with the points at ``panels.places``."""


@method("box_bounds")
def box_bounds(scanner: Scanner, panels: Panels, node: int) -> Any:
    """Return, for each query, a lower bound on its distance to every point of the node."""


@method("tile")
def tile(scanner: Scanner, panels: Panels, first: int) -> Any:
    """Return what `point_bounds` needs for the ``COLUMNS`` points from the place ``first``."""


@method("point_bounds")
def point_bounds(scanner: Scanner, panels: Panels, column: Any, place: int) -> Any:
    """Return, for each query, a lower bound on its distance to a point, from a tile's column."""


@method("distance")
def distance(scanner: Scanner, query_place: int, place: int, bound: float) -> Any:
    """Return the distance between two points, without the scanner's unit, given its bound."""


@inlined
def _distances_to_box(scanner: Scanner, panel: Array, node: int) -> Any:
    """Return each query's distance to the nearest point of the node's box."""
    lanes = simd.lanes_of(panel)
    lows, highs = scanner.lows, scanner.highs
    bound = simd.zeros_like(panel)
    for column in range(lows.shape[1]):
        x = simd.load(panel, column * lanes)
        inside = simd.minimum(simd.maximum(x, lows[node, column]), highs[node, column])
        bound = metrics.bounded(scanner.metric, bound, x - inside)
    return bound
