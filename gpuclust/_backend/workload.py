"""What a job asks of the hardware, and whether a GPU would repay the trip.

No card has been measured. Its rates come from instruction counts in the compiled kernels, and are
set low; the CPU's are from the benchmarks, and are set high.
"""

from typing import Literal, NamedTuple

from gpuclust._backend import arrays, gpu
from gpuclust._backend.cores import thread_count

Kind = Literal["centres", "diagonal", "full", "pairs", "tree", "sequential"]

LEAST_SPEEDUP = 3
# Float32 multiply-adds: in a second on one core, and in a clock cycle on one multiprocessor.
_CORE_RATES = {"centres": 240e9, "diagonal": 40e9, "full": 100e9, "pairs": 115e9, "tree": 460e9}
_MULTIPROCESSOR_RATES = {"centres": 128, "diagonal": 6, "full": 24, "pairs": 24, "tree": 24}
_PAIR_OVERHEAD = 16  # multiply-adds, whatever the width
_CYCLES_PER_SECOND = 1.4e9
_BUS_BYTES_PER_SECOND, _CARD_BYTES_PER_SECOND = 5e9, 200e9
_START_SECONDS, _PASS_SECONDS = 0.5, 5e-4  # a CUDA context and trials; launches and a wait
# Up to this width a k-d tree can skip nearly all pairs, which brute force on a GPU cannot.
_WIDEST_FOR_A_TREE = 64


class Workload(NamedTuple):
    """In each of ``passes``, every row is compared with ``points`` others.

    Those are centres; components with a diagonal or a full covariance; or other rows, in all pairs
    or through a k-d tree. A sequential job does most of its work on the host on any backend.
    """

    kind: Kind
    points: float
    passes: float = 1
    results: float = 1  # values that go back to the caller for each row

    def has_few_parameters(self, width: int) -> bool:
        """Whether the host updates them sooner than it could launch that work on a GPU."""
        n_values = self.points * width * (width if self.kind == "full" else 1)
        return (
            self.kind in ("centres", "diagonal", "full") and n_values <= arrays.MOST_HOST_PARAMETERS
        )

    def repays_a_gpu(self, n_rows: int, width: int, itemsize: int, uploads: float = 1) -> bool:
        """Whether a job on host rows would be `LEAST_SPEEDUP` times as fast, with transfers."""
        if self.kind == "sequential" or (self.kind == "tree" and width <= _WIDEST_FOR_A_TREE):
            return False
        per_pair = {"diagonal": 2 * width, "full": 2 * width**2}.get(self.kind, width)
        work = self.passes * n_rows * self.points * (per_pair + _PAIR_OVERHEAD)
        slowdown = itemsize / 4 if self.kind != "centres" else 1  # its filter is the same for both
        allowed = work * slowdown / (_CORE_RATES[self.kind] * thread_count()) / LEAST_SPEEDUP

        table_bytes = n_rows * width * itemsize
        seconds = _START_SECONDS
        seconds += (
            uploads * table_bytes + n_rows * self.results * itemsize
        ) / _BUS_BYTES_PER_SECOND
        seconds += self.passes * (_PASS_SECONDS + table_bytes / _CARD_BYTES_PER_SECOND)
        if (
            seconds > allowed or gpu.why_unavailable()
        ):  # asked in this order, as importing CuPy is slow
            return False
        device = gpu.current()[1]
        if not gpu.runs_triton(device):
            return False
        card = device.attributes
        rate = _MULTIPROCESSOR_RATES[self.kind] * card["MultiProcessorCount"] * _CYCLES_PER_SECOND
        if slowdown > 1:
            rate /= card["SingleToDoublePrecisionPerfRatio"]
        return bool(seconds + work / rate <= allowed)
