"""Two low-precision filters that bound the distances from a panel of samples to some centres.

Both work on centred and scaled points. Both give rigorous bounds, and where float32 overflows they
give infinity or NaN, which rule nothing out. A centre's slot is its position in the order in which
the filter was given the centres.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, method, round_up
from gpuclust._kernels.cpu.distances import exact_square
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import DOUBLES, LANES
from gpuclust._kernels.scaling import Frame

# These keep the bounds true, and so the labels exact.
# No scaled distance below this is told from zero, as its square may have underflowed.
MIN_DISTANCE = np.float32(2.0**-50)
# No lower bound is claimed above this, so that one from an overflow still holds.
MAX_LOWER_BOUND = np.float32(2.0**60)
_EPS = 2.0**-23  # of float32
CODE_NORM = 32767.0  # the largest int16; a product of two such vectors fits in int32


class Float32Filter(NamedTuple):
    """Distances from float32 differences. They need no copy of X, and resolve a millionth."""

    X: Array
    origin: Array
    scale: float
    centres: Array  # scaled, and padded to whole tiles with infinite ones
    zero: Array  # (1, n_features); the distance to it is a sample's norm

    @classmethod
    def of(cls, X: Array, scaling: Frame) -> "Float32Filter":
        """Return the filter for X, as yet without centres."""
        zero = np.zeros((1, X.shape[1]), np.float32)
        return cls(X, frozen(scaling.origin), scaling.scale, centres=zero, zero=zero)

    def with_centres(self, centres: Array) -> "Float32Filter":
        """Return the filter that compares the same samples with these centres."""
        n_clusters, n_features = centres.shape
        scaled = np.full((round_up(n_clusters, COLUMNS), n_features), np.inf, np.float32)
        with np.errstate(all="ignore"):
            scaled[:n_clusters] = (centres - self.origin) * self.scale
        return self._replace(centres=scaled)

    def new_panel(self) -> Array:
        """Return scratch space for one panel of samples."""
        return tiles.new_panel(self.X.shape[1], np.float32)

    def bound_distances(
        self, panel: Array, work_list: Array, at: int, start: int, stop: int
    ) -> Any:
        """Implement the function `bound_distances`, which compiles this method."""
        tiles.pack(panel, self.X, work_list, at, self.origin, self.scale)
        two_best = _initial_two_best()
        for slot in range(start, stop, COLUMNS):
            _prefetch_next_panel(self.X, work_list, at, slot - start, stop - start)
            tile = tiles.squared_differences(panel, self.centres, slot)
            for offset in range(COLUMNS):
                two_best = update_two_best(two_best, tiles.column_of(tile, offset), slot + offset)
        argmin, best_square, second_square = two_best

        # Rounding moves a point by a fraction of its norm, and a distance by one of itself.
        norms = simd.sqrt(tiles.column_of(tiles.squared_differences(panel, self.zero, 0), 0))
        absolute_error = simd.fma(norms, 3 * _EPS, MIN_DISTANCE)
        relative_error = (self.X.shape[1] / 2 + 8) * _EPS
        best = simd.sqrt(best_square)
        second = simd.sqrt(second_square)
        return (
            argmin,
            simd.minimum(best, MAX_LOWER_BOUND) * (1 - relative_error) - absolute_error,
            best * (1 + relative_error) + absolute_error,
            simd.minimum(second, MAX_LOWER_BOUND) * (1 - relative_error) - absolute_error,
        )


class Int16Filter(NamedTuple):
    """Distances from int16 dot products, at twice the rate of float32 and half the memory traffic.

    A point is quantised to its norm and its code: its direction, scaled to ``CODE_NORM`` and
    rounded.
    """

    codes: Array
    norms: Array
    quantisation_error: float  # the most that rounding moved a sample's code, over its norm
    origin: Array
    scale: float
    centre_codes: Array
    centre_norms: Array
    centre_squared_norms: Array  # infinite in the slots that pad the last tile
    cosine_error: float

    @classmethod
    def of(cls, X: Array, scaling: Frame) -> "Int16Filter":
        """Return the filter for X. Until `with_centres`, the samples stand in for the centres."""
        origin = frozen(scaling.origin[None, :])
        codes, norms, error = quantise(X, origin, scaling.scale, len(X))
        return cls(codes, norms, error, origin, scaling.scale, codes, norms, norms, 0.0)

    def with_centres(self, centres: Array) -> "Int16Filter":
        """Return the filter that compares the same samples with these centres."""
        n_slots = round_up(len(centres), COLUMNS)
        codes, norms, error = quantise(frozen(centres), self.origin, self.scale, n_slots)
        with np.errstate(all="ignore"):
            squared_norms = norms * norms
        squared_norms[len(centres) :] = np.inf
        return self._replace(
            centre_codes=codes,
            centre_norms=norms,
            centre_squared_norms=squared_norms,
            cosine_error=(1 + self.quantisation_error) * (1 + error) - 1 + 8 * _EPS,
        )

    def new_panel(self) -> Array:
        """Return scratch space for one panel of codes, two to an int32."""
        return tiles.new_panel(self.codes.shape[1], np.int32)

    def bound_distances(
        self, panel: Array, work_list: Array, at: int, start: int, stop: int
    ) -> Any:
        """Implement the function `bound_distances`, which compiles this method."""
        tiles.pack(panel, self.codes, work_list, at, None, None)
        norms = simd.gather(self.norms, simd.load(work_list, at))
        product_scale = norms * (-2 / CODE_NORM**2)
        margin = norms * (-2 * self.cosine_error)

        # A centre's score is a lower bound on |c|^2 - 2 |x| |c| cos(x, c).
        two_best = _initial_two_best()
        for slot in range(start, stop, COLUMNS):
            _prefetch_next_panel(self.codes, work_list, at, slot - start, stop - start)
            tile = tiles.int16_products(panel, self.centre_codes, slot)
            for offset in range(COLUMNS):
                j = slot + offset
                products = simd.to_float32(tiles.column_of(tile, offset))
                cross_term = simd.fma(products, product_scale, margin)
                scores = simd.fma(cross_term, self.centre_norms[j], self.centre_squared_norms[j])
                two_best = update_two_best(two_best, scores, j)
        argmin, best_score, second_score = two_best

        # As |c|^2 <= 2 |x|^2 + 2 |x - c|^2, those two bound float32's own rounding.
        squared_norms = norms * norms
        absolute_error = simd.fma(squared_norms, 32 * _EPS, MIN_DISTANCE * MIN_DISTANCE)
        best_min = best_score + squared_norms
        second_min = second_score + squared_norms
        best_max = best_min - 2 * margin * simd.gather(self.centre_norms, argmin)
        return (
            argmin,
            _sqrt_rounded_down(best_min - absolute_error),
            simd.sqrt(best_max + absolute_error) * (1 + 16 * _EPS),
            _sqrt_rounded_down(second_min - absolute_error),
        )


@method("bound_distances")
def bound_distances(
    distance_filter: Any, panel: Array, work_list: Array, at: int, start: int, stop: int
) -> Any:
    """Compare one panel of samples, ``work_list[at:]``, with the centres in slots ``start:stop``.

    Returns four vectors: the slot that seems nearest, a lower and an upper bound on the distance
    to it, and a lower bound on the distance to the others.
    """


@inlined
def _prefetch_next_panel(X: Array, work_list: Array, at: int, n_done: int, n_slots: int) -> None:
    """Prefetch a few of the next panel's samples before each tile, and the rest before the last."""
    if n_done < LANES:
        n_fetched = COLUMNS if n_done + COLUMNS < n_slots else LANES - n_done
        first = at + LANES + n_done
        for position in range(first, first + n_fetched):
            simd.prefetch_rows(X, work_list[np.uint64(position)], 1)


@inlined
def _initial_two_best() -> Any:
    """Return the state of `update_two_best` before any score."""
    return simd.full(np.int32(0)), simd.full(np.float32(np.inf)), simd.full(np.float32(np.inf))


@inlined
def update_two_best(two_best: Any, scores: Any, slot: int) -> Any:
    """Return each lane's argmin, smallest score and second smallest, after one more centre."""
    argmin, best, second = two_best
    return (
        simd.where(scores < best, slot, argmin),
        simd.minimum(scores, best),
        simd.minimum(simd.maximum(scores, best), second),
    )


@inlined
def _sqrt_rounded_down(squares: Any) -> Any:
    """Return lower bounds on distances, from lower bounds on their squares."""
    return simd.minimum(simd.sqrt(simd.maximum(squares, 0.0)) * (1 - 16 * _EPS), MAX_LOWER_BOUND)


def quantise(X: Array, origin: Array, scale: float, n_slots: int) -> tuple[Array, Array, float]:
    """Return the codes and norms of X, padded to ``n_slots``, and the largest relative error."""
    n_samples, n_features = X.shape
    codes = aligned((n_slots, round_up(n_features, DOUBLES)), np.int16)
    norms = np.zeros(n_slots, np.float32)
    squared_errors = over_spans(
        lambda start, stop: _quantise_span(codes, norms, X, origin, scale, start, stop),
        n_samples,
        balanced_span(n_samples, 32 * n_features),
    )
    return codes.view(np.int32), norms, math.sqrt(max(squared_errors)) / CODE_NORM


@kernel
def _quantise_span(
    codes: Array, norms: Array, X: Array, origin: Array, scale: float, start: int, stop: int
) -> float:
    """Fill the codes and norms of ``start:stop``, and return a code's largest squared error."""
    n_features = X.shape[1]
    max_squared_error = 0.0
    for i in range(start, stop):
        simd.prefetch_rows(X, i + 4, 1)
        norm = math.sqrt(exact_square(X, i, origin, np.int64(0)))
        norms[i] = norm * scale
        code_scale = CODE_NORM / norm if norm > 0 else 0.0
        squared_errors = simd.zero_doubles()
        for feature in range(0, n_features, DOUBLES):
            n_left = n_features - feature
            x = simd.load_doubles(X, i * n_features + feature, n_left)
            exact = (x - simd.load_doubles(origin, feature, n_left)) * code_scale
            code = simd.rint(exact)
            simd.store(codes, i * codes.shape[1] + feature, code)
            squared_errors = simd.fma(code - exact, code - exact, squared_errors)
        max_squared_error = max(max_squared_error, simd.total(squared_errors))
    return max_squared_error
