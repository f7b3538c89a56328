"""The order of the overlapped copies, against a mock of CuPy whose work is done late."""

import sys
from types import SimpleNamespace

import numpy as np

from gpuclust._backend import staging


class Stream:
    """Does what is queued only when something waits for it."""

    def __init__(self, **_):
        self.queue, self.done = [], 0

    def run(self, until):
        while self.done < until:
            self.done += 1
            self.queue[self.done - 1]()

    def synchronize(self):
        self.run(len(self.queue))

    def record(self):
        return SimpleNamespace(synchronize=lambda until=len(self.queue): self.run(until))  # noqa: B008

    def wait_event(self, event):
        self.queue.append(event.synchronize)


class DeviceArray(np.ndarray):
    def set(self, source, stream):
        stream.queue.append(lambda: np.copyto(self, source))


def test_no_buffer_is_refilled_while_it_is_in_use(monkeypatch):
    working, seen = Stream(), []
    cuda = SimpleNamespace(get_current_stream=lambda: working, Stream=Stream)
    cupy = SimpleNamespace(cuda=cuda, empty=lambda *args: np.zeros(*args).view(DeviceArray))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(empty_pinned=np.zeros))
    blocks = np.array_split(np.arange(23)[:, None], 5)
    for number, rows in enumerate(staging._overlapped(blocks, np.float32)):
        working.queue.append(lambda rows=rows: seen.extend(rows.ravel().tolist()))
        assert len(seen) == sum(map(len, blocks[: max(number - 1, 0)]))  # the host runs ahead
    working.synchronize()
    assert seen == list(range(23))
