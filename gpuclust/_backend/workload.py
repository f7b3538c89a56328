"""The cost model behind ``backend="auto"``: what a call computes, and whether a GPU would pay off.

No card has been measured. Its rates come from instruction counts in the compiled kernels, and are
set low; the CPU's are from the benchmarks, and are set high.
"""

from typing import Literal, NamedTuple

from gpuclust._backend import arrays, gpu
from gpuclust._backend.cores import thread_count

Kind = Literal["centres", "diagonal", "full", "pairs", "tree", "sequential"]

# These choose the backend. That changes speed, and results only by rounding.
LEAST_SPEEDUP = 3  # a margin for the errors of this model
# Float32 multiply-adds: in a second on one core, and in a clock cycle on one multiprocessor.
_CORE_RATES = {"centres": 240e9, "diagonal": 40e9, "full": 100e9, "pairs": 115e9, "tree": 460e9}
_MULTIPROCESSOR_RATES = {"centres": 128, "diagonal": 6, "full": 24, "pairs": 24, "tree": 24}
_PAIR_OVERHEAD = 16  # multiply-adds, whatever the number of features
_CYCLES_PER_SECOND = 1.4e9
_BUS_BYTES_PER_SECOND = 5e9
_GPU_MEMORY_BYTES_PER_SECOND = 200e9
_STARTUP_SECONDS = 0.5  # a CUDA context, and the kernels' trials
_PASS_SECONDS = 5e-4  # launches and a wait
# Up to this many features a k-d tree can skip nearly all pairs, which brute force on a GPU cannot.
_MAX_TREE_FEATURES = 64


class Workload(NamedTuple):
    """The work of one call: in each of ``passes``, every sample is compared with ``points`` others.

    By ``kind``, those are centres; components with a diagonal or a full covariance; or other
    samples, in all pairs or through a k-d tree. Sequential work is mostly done on the host,
    whatever the backend.
    """

    kind: Kind
    points: float
    passes: float = 1
    results: float = 1  # values that go back to the caller for each sample

    def has_few_parameters(self, n_features: int) -> bool:
        """Return whether the host can update the parameters sooner than launch that on a GPU."""
        if self.kind not in ("centres", "diagonal", "full"):
            return False
        values_per_point = n_features**2 if self.kind == "full" else n_features
        return self.points * values_per_point <= arrays.MAX_HOST_PARAMETERS

    def repays_a_gpu(
        self, n_samples: int, n_features: int, itemsize: int, n_uploads: float = 1
    ) -> bool:
        """Return whether a GPU would be `LEAST_SPEEDUP` times as fast, for an X on the host."""
        if self.kind == "sequential" or (self.kind == "tree" and n_features <= _MAX_TREE_FEATURES):
            return False
        multiply_adds = self.passes * n_samples * self.points * self._work_per_pair(n_features)
        # The filters that find nearest centres work in the same precision for both dtypes.
        in_float64 = itemsize == 8 and self.kind != "centres"
        core_rate = _CORE_RATES[self.kind] / 2 if in_float64 else _CORE_RATES[self.kind]
        max_gpu_seconds = multiply_adds / (core_rate * thread_count()) / LEAST_SPEEDUP

        overhead_seconds = self._gpu_overhead_seconds(n_samples, n_features, itemsize, n_uploads)
        if overhead_seconds > max_gpu_seconds:  # before looking for a GPU, which imports CuPy
            return False
        if gpu.why_unavailable():
            return False
        _, device = gpu.current()
        if not gpu.runs_triton(device):
            return False

        n_multiprocessors = device.attributes["MultiProcessorCount"]
        gpu_rate = _MULTIPROCESSOR_RATES[self.kind] * n_multiprocessors * _CYCLES_PER_SECOND
        if in_float64:
            gpu_rate /= device.attributes["SingleToDoublePrecisionPerfRatio"]
        return bool(overhead_seconds + multiply_adds / gpu_rate <= max_gpu_seconds)

    def _work_per_pair(self, n_features: int) -> int:
        """Return the multiply-adds of comparing one sample with one point."""
        if self.kind == "full":
            return 2 * n_features**2 + _PAIR_OVERHEAD
        if self.kind == "diagonal":
            return 2 * n_features + _PAIR_OVERHEAD
        return n_features + _PAIR_OVERHEAD

    def _gpu_overhead_seconds(
        self, n_samples: int, n_features: int, itemsize: int, n_uploads: float
    ) -> float:
        """Return a GPU's time for all but arithmetic: starting, transfers, launches and reading."""
        input_bytes = n_samples * n_features * itemsize
        output_bytes = n_samples * self.results * itemsize
        transfer_seconds = (n_uploads * input_bytes + output_bytes) / _BUS_BYTES_PER_SECOND
        pass_seconds = _PASS_SECONDS + input_bytes / _GPU_MEMORY_BYTES_PER_SECOND
        return _STARTUP_SECONDS + transfer_seconds + self.passes * pass_seconds
