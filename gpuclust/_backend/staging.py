"""Bringing blocks of host rows to where the work is done, one after the other."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from gpuclust._backend import gpu
from gpuclust._backend.arrays import Array
from gpuclust._backend.placement import Device

# These change results, though only by rounding: blocks set the order of sums.
HOST_BLOCK_BYTES = 1 << 26  # enough to keep all threads busy, and little beside any memory
_MOST_GPU_BLOCK_BYTES = 1 << 29  # pinned memory is scarce, and larger copies are no faster
_BLOCKS_PER_GPU = 16  # two buffers, a low-precision copy and temporaries, with room to spare


@dataclass
class _Buffer:
    """One half of a double buffer: pinned host memory, and its destination on the GPU."""

    pinned: Array
    on_device: Array
    released: Any = None  # the CUDA event after which no kernel reads the last block


def block_bytes(device: Device) -> int:
    """Return the size of the blocks in which to stream rows to this device."""
    if device.name != "cupy":
        return HOST_BLOCK_BYTES
    return min(gpu.free_bytes(device.handle) // _BLOCKS_PER_GPU, _MOST_GPU_BLOCK_BYTES)


def staged(blocks: Iterable[Array], dtype: Any, device: Device) -> Iterator[Array]:
    """Yield each block on the device, contiguous and in ``dtype``. It is valid until the next."""
    if device.name == "cupy":
        return _overlapped(blocks, dtype)
    return (device.put(np.require(np.asarray(block), dtype, ["C", "A"])) for block in blocks)


def _overlapped(blocks: Iterable[Array], dtype: Any) -> Iterator[Array]:
    """Yield the blocks on the GPU. While kernels read one buffer, a stream fills the other."""
    import cupy
    import cupyx

    compute_stream = cupy.cuda.get_current_stream()
    copy_stream = cupy.cuda.Stream(non_blocking=True)
    buffers: list[_Buffer | None] = [None, None]
    try:
        for block, turn in zip(blocks, cycle(range(2))):
            buffer = buffers[turn]
            if buffer is None or len(buffer.pinned) < len(block):
                pinned = cupyx.empty_pinned(block.shape, dtype)
                buffer = buffers[turn] = _Buffer(pinned, cupy.empty(block.shape, dtype))
                copy_stream.wait_event(compute_stream.record())  # pooled memory may be in use
            else:
                buffer.released.synchronize()
            pinned = buffer.pinned[: len(block)]
            on_device = buffer.on_device[: len(block)]
            np.copyto(pinned, block, casting="unsafe")
            on_device.set(pinned, stream=copy_stream)
            compute_stream.wait_event(copy_stream.record())
            yield on_device
            buffer.released = compute_stream.record()
    finally:
        copy_stream.synchronize()  # before the pinned buffers go back to their pool
