"""What rows cost at each component. Both kernels fill a (panels, k, lanes) table."""

from gpuclust._backend import Array
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.search.queues import fetch_next_panel, line_up_next
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd


@kernel
def fill_diagonal(
    table: Array,
    X: Array,
    first: int,
    count: int,
    centres: Array,
    factors: Array,
    biases: Array,
    panel: Array,
    spare: Array,
    queue: Array,
) -> None:
    n_panels, k, lanes = table.shape
    for p in range(n_panels):
        line_up_next(queue, first + p * lanes, first + count)
        tiles.pack(panel, X, queue, 0, None, None)
        fetch_next_panel(X, first + p * lanes)
        for block in range(0, k, COLUMNS):
            tile = tiles.squared_gaps(panel, (centres, factors), block)
            for offset in range(COLUMNS):  # a fixed count, so that the tile stays in registers
                j = block + offset
                if j < k:
                    simd.store(
                        table, (p * k + j) * lanes, tiles.column_of(tile, offset) + biases[j]
                    )


@kernel
def fill_triangular(
    table: Array,
    X: Array,
    first: int,
    count: int,
    centres: Array,
    factors: Array,
    biases: Array,
    panel: Array,
    gaps: Array,
    queue: Array,
) -> None:
    """``factors`` are transposed, and padded with rows of zeros to whole tiles."""
    n_panels, k, lanes = table.shape
    _, height, width = factors.shape
    for p in range(n_panels):
        line_up_next(queue, first + p * lanes, first + count)
        tiles.pack(panel, X, queue, 0, None, None)
        fetch_next_panel(X, first + p * lanes)
        for j in range(k):
            for column in range(width):
                at = column * lanes
                simd.store(gaps, at, simd.load(panel, at) - centres[j, column])
            cost = simd.zeros_like(panel)
            for row in range(0, width, COLUMNS):
                depth = min(row + COLUMNS, width)  # the rest of these rows is zero
                tile = tiles.products(gaps, 0, factors, (j * height + row) * width, width, 1, depth)
                for offset in range(COLUMNS):
                    whitened = tiles.column_of(tile, offset)
                    cost = simd.fma(whitened, whitened, cost)
            simd.store(table, (p * k + j) * lanes, cost + biases[j])
