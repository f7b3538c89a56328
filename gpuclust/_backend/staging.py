"""Bringing blocks of host rows to where the work is done, one after the other."""

from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

import numpy as np

from gpuclust._backend import gpu
from gpuclust._backend.arrays import Array
from gpuclust._backend.placement import Device

HOST_BLOCK_BYTES = 1 << 26
_MOST_GPU_BLOCK_BYTES = 1 << 29  # pinned memory is scarce, and larger copies are no faster
_GPU_SHARE = 16  # two buffers, a screening copy and temporaries, with room to spare


def block_bytes(device: Device) -> int:
    if device.name != "cupy":
        return HOST_BLOCK_BYTES
    return min(gpu.free_bytes(device.handle) // _GPU_SHARE, _MOST_GPU_BLOCK_BYTES)


def staged(blocks: Iterable[Array], dtype: Any, device: Device) -> Iterator[Array]:
    """Each is contiguous, in ``dtype``, and valid only until the next is asked for."""
    if device.name == "cupy":
        return _overlapped(blocks, dtype)
    return (device.put(np.require(np.asarray(block), dtype, ["C", "A"])) for block in blocks)


def _overlapped(blocks: Iterable[Array], dtype: Any) -> Iterator[Array]:
    """While the current stream works on one buffer, a second stream fills the other."""
    import cupy
    import cupyx

    working, copying = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
    slots: list[dict[str, Any]] = [{}, {}]
    try:
        for block, slot in zip(blocks, cycle(slots)):
            if not slot or len(slot["pinned"]) < len(block):
                slot["pinned"] = cupyx.empty_pinned(block.shape, dtype)
                slot["device"] = cupy.empty(block.shape, dtype)
                copying.wait_event(working.record())  # pooled memory may still be in use
            else:
                slot["free"].synchronize()
            pinned, on_device = slot["pinned"][: len(block)], slot["device"][: len(block)]
            np.copyto(pinned, block, casting="unsafe")
            on_device.set(pinned, stream=copying)
            working.wait_event(copying.record())
            yield on_device
            slot["free"] = working.record()
    finally:
        copying.synchronize()  # before the pinned buffers go back to their pool
