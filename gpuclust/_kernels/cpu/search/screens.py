"""Two fast ways to bound the distances from a panel of rows to a group of centres.

Both work in a frame whose origin is amid the data and whose unit is about its spread. Both give
rigorous bounds, and where float32 overflows they give infinity or NaN, which rule nothing out.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from gpuclust._backend import Array
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import INLINED, aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.distances import exact_square
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import DOUBLES, LANES
from gpuclust._kernels.frame import Frame

# Covers underflow: no distance below this, in the frame's units, is told from zero.
FLOOR = np.float32(2.0**-50)
# No lower bound is claimed above this, so that one from an overflow still holds.
CEILING = np.float32(2.0**60)
_ULP = 2.0**-23
_CODE_LENGTH = 32767.0


class GapScreen(NamedTuple):
    """Float32 differences. Needs no copy of the rows, and resolves gaps of a millionth."""

    X: Array
    origin: Array
    scale: float
    centres: Array
    zero: Array

    @classmethod
    def of(cls, X: Array, frame: Frame) -> "GapScreen":
        zero = np.zeros((1, X.shape[1]), np.float32)
        return cls(X, frozen(frame.origin), frame.scale, zero, zero)

    def facing(self, centres: Array) -> "GapScreen":
        framed = np.full((round_up(len(centres), COLUMNS), centres.shape[1]), np.inf, np.float32)
        with np.errstate(all="ignore"):
            framed[: len(centres)] = (centres - self.origin) * self.scale
        return self._replace(centres=framed)

    def new_panel(self) -> Array:
        return tiles.new_panel(self.X.shape[1], np.float32)

    def survey(self, panel: Array, queue: Array, at: int, first: int, stop: int) -> Any:
        tiles.pack(panel, self.X, queue, at, self.origin, self.scale)
        ranking = _new_ranking()
        for slot in range(first, stop, COLUMNS):
            _look_ahead(self.X, queue, at, slot - first, stop - first)
            tile = tiles.squared_gaps(panel, self.centres, slot)
            for offset in range(COLUMNS):
                ranking = ranked(ranking, tiles.column_of(tile, offset), slot + offset)
        winner, best, second = ranking

        # Rounding moves a point by a share of its length, and a distance by a share of itself.
        lengths = simd.sqrt(tiles.column_of(tiles.squared_gaps(panel, self.zero, 0), 0))
        slack = simd.fma(lengths, 3 * _ULP, FLOOR)
        share = (self.X.shape[1] / 2 + 8) * _ULP
        best, second = simd.sqrt(best), simd.sqrt(second)
        return (
            winner,
            simd.minimum(best, CEILING) * (1 - share) - slack,
            best * (1 + share) + slack,
            simd.minimum(second, CEILING) * (1 - share) - slack,
        )


class AngleScreen(NamedTuple):
    """Directions in int16, at twice the rate of a float32 product and half the memory traffic.

    A point is kept as its length and its direction, stretched to ``_CODE_LENGTH`` and rounded.
    """

    codes: Array
    lengths: Array
    rounding: float  # the most that rounding moved a direction, as a share of its length
    origin: Array
    scale: float
    centre_codes: Array
    centre_lengths: Array
    centre_squares: Array
    cosine_error: float

    @classmethod
    def of(cls, X: Array, frame: Frame) -> "AngleScreen":
        origin = frozen(frame.origin[None, :])
        codes, lengths, rounding = _encode(X, origin, frame.scale, len(X))
        return cls(codes, lengths, rounding, origin, frame.scale, codes, lengths, lengths, 0.0)

    def facing(self, centres: Array) -> "AngleScreen":
        n_slots = round_up(len(centres), COLUMNS)
        codes, lengths, rounding = _encode(frozen(centres), self.origin, self.scale, n_slots)
        with np.errstate(all="ignore"):
            squares = lengths * lengths
        squares[len(centres) :] = np.inf
        return self._replace(
            centre_codes=codes,
            centre_lengths=lengths,
            centre_squares=squares,
            cosine_error=(1 + self.rounding) * (1 + rounding) - 1 + 8 * _ULP,
        )

    def new_panel(self) -> Array:
        return tiles.new_panel(self.codes.shape[1], np.int32)

    def survey(self, panel: Array, queue: Array, at: int, first: int, stop: int) -> Any:
        tiles.pack(panel, self.codes, queue, at, None, None)
        lengths = simd.gather(self.lengths, simd.load(queue, at))
        per_product = lengths * (-2 / _CODE_LENGTH**2)
        margin = lengths * (-2 * self.cosine_error)

        # The rank is by the least that |c|^2 - 2 |x| |c| cos can be.
        ranking = _new_ranking()
        for slot in range(first, stop, COLUMNS):
            _look_ahead(self.codes, queue, at, slot - first, stop - first)
            tile = tiles.int16_products(panel, self.centre_codes, slot)
            for offset in range(COLUMNS):
                j = slot + offset
                pull = simd.fma(simd.to_float32(tiles.column_of(tile, offset)), per_product, margin)
                least = simd.fma(pull, self.centre_lengths[j], self.centre_squares[j])
                ranking = ranked(ranking, least, j)
        winner, best, second = ranking

        # As |c|^2 <= 2 |x|^2 + 2 |x - c|^2, those two bound float32's own rounding.
        squares = lengths * lengths
        slack = simd.fma(squares, 32 * _ULP, FLOOR * FLOOR)
        best, second = best + squares, second + squares
        most = best - 2 * margin * simd.gather(self.centre_lengths, winner)
        return (
            winner,
            _lower_root(best - slack),
            simd.sqrt(most + slack) * (1 + 16 * _ULP),
            _lower_root(second - slack),
        )


def survey(screen: Any, panel: Array, queue: Array, at: int, first: int, stop: int) -> Any:
    """Compare the rows ``queue[at:]`` with the centres in slots ``first:stop``. For kernels only.

    Gives four vectors: the slot that seems nearest, a lower and an upper bound on the distance to
    it, and a lower bound on the distance to the others.
    """


overload(survey, jit_options=INLINED, strict=False)(
    lambda screen, panel, queue, at, first, stop: screen.instance_class.survey
)


@inlined
def _look_ahead(X: Array, queue: Array, at: int, done: int, n_slots: int) -> None:
    """Fetch the rows of the next panel, a share before each tile so that none has to wait."""
    if done < LANES:
        share = COLUMNS if done + COLUMNS < n_slots else LANES - done
        for place in range(at + LANES + done, at + LANES + done + share):
            simd.prefetch_rows(X, queue[np.uint64(place)], 1)


@inlined
def _new_ranking() -> Any:
    return simd.full(np.int32(0)), simd.full(np.float32(np.inf)), simd.full(np.float32(np.inf))


@inlined
def ranked(ranking: Any, scores: Any, slot: int) -> Any:
    winner, best, second = ranking
    return (
        simd.where(scores < best, slot, winner),
        simd.minimum(scores, best),
        simd.minimum(simd.maximum(scores, best), second),
    )


@inlined
def _lower_root(squares: Any) -> Any:
    return simd.minimum(simd.sqrt(simd.maximum(squares, 0.0)) * (1 - 16 * _ULP), CEILING)


def _encode(X: Array, origin: Array, scale: float, n_slots: int) -> tuple[Array, Array, float]:
    codes = aligned((n_slots, round_up(X.shape[1], DOUBLES)), np.int16)
    lengths = np.zeros(n_slots, np.float32)
    span = balanced_span(len(X), 32 * X.shape[1])
    arrays = codes, lengths, X, origin
    squares = over_spans(lambda start, stop: _fill_codes(*arrays, scale, start, stop), len(X), span)
    return codes.view(np.int32), lengths, math.sqrt(max(squares)) / _CODE_LENGTH


@kernel
def _fill_codes(
    codes: Array, lengths: Array, X: Array, origin: Array, scale: float, start: int, stop: int
) -> float:
    """Gives the largest squared rounding error of a row."""
    width, worst = X.shape[1], 0.0
    for i in range(start, stop):
        simd.prefetch_rows(X, i + 4, 1)
        length = math.sqrt(exact_square(X, i, origin, np.int64(0)))
        lengths[i] = length * scale
        stretch = _CODE_LENGTH / length if length > 0 else 0.0
        errors = simd.zero_doubles()
        for column in range(0, width, DOUBLES):
            x = simd.load_doubles(X, i * width + column, width - column)
            exact = (x - simd.load_doubles(origin, column, width - column)) * stretch
            code = simd.rint(exact)
            simd.store(codes, i * codes.shape[1] + column, code)
            errors = simd.fma(code - exact, code - exact, errors)
        worst = max(worst, simd.total(errors))
    return worst
