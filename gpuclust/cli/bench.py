"""``gpuclust bench``: ten jobs on the CPU, and on the GPU if there is one.

The repository's ``benchmarks/`` compares with other libraries, and times with `race` too.
"""

import json
import math
import os
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from sklearn.exceptions import ConvergenceWarning

import gpuclust
from gpuclust._backend import Array, Device, gpu, thread_count
from gpuclust._core.config import configuration
from gpuclust._core.files import replacing

_SPARE_ROUNDS = 3  # to replace those that were disturbed
_MAX_SECONDS_EACH = 2.5  # a slow contender gets fewer rounds
_PAUSE_SECONDS = 0.12  # idle BLAS and OpenMP threads spin for about this long after their last job
_CLOCK_RESOLUTION = 0.03  # the system counts CPU time in ticks of 10 ms
_MAX_FOREIGN_LOAD = 0.1  # the fraction of the cores that other processes may take in a round
_QUICK_DIVISOR = 20
_QUICK_MIN_SAMPLES = 2000


@dataclass
class Timing:
    """The times of one contender in seconds, and the result of its first call."""

    first_call: float
    result: Any
    seconds: list[float] = field(default_factory=list)
    disturbed: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        """The median of the warm calls that had the cores to themselves, if any did."""
        return statistics.median(self.seconds or self.disturbed)


def race(contenders: Mapping[str, Callable[[], Any]], rounds: int = 5) -> dict[str, Timing]:
    """Warm each contender up, then time them in turns, and return their timings by name."""
    timings = {}
    for name, call in contenders.items():
        start = time.perf_counter()
        result = call()
        timings[name] = Timing(time.perf_counter() - start, result)
    for _ in range(rounds + _SPARE_ROUNDS):
        for name, timing in timings.items():
            # Disturbed rounds count for less, which leaves time to repeat them.
            spent = sum(timing.seconds) + sum(timing.disturbed) / 3
            if len(timing.seconds) < rounds and spent < _MAX_SECONDS_EACH:
                _time_one_round(contenders[name], timing)
    return timings


def _time_one_round(call: Callable[[], Any], timing: Timing) -> None:
    """Add the time of one call to ``timing``, as disturbed if other processes used the cores."""
    time.sleep(_PAUSE_SECONDS)
    foreign_before = _foreign_cpu_seconds()
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    foreign = _foreign_cpu_seconds() - foreign_before
    if foreign < _MAX_FOREIGN_LOAD * seconds * (os.cpu_count() or 1) + _CLOCK_RESOLUTION:
        timing.seconds.append(seconds)
    else:
        timing.disturbed.append(seconds)


def _foreign_cpu_seconds() -> float:
    """Return the CPU time that other processes, and other virtual machines, have used so far."""
    machine = psutil.cpu_times()
    stolen: float = getattr(machine, "steal", 0.0)
    return machine.user + machine.system + stolen - time.process_time()


def waiting_for(device: Device, call: Callable[[], Any]) -> Callable[[], Any]:
    """Wrap ``call`` so that it returns only when the GPU has finished its work."""

    def call_and_wait() -> Any:
        result = call()
        device.handle.synchronize()
        return result

    return call_and_wait


def is_selected(name: str, only: str) -> bool:
    """Tell whether ``name`` contains ``only``, or one of its parts if it is like ``a|b``."""
    return any(part in name for part in only.split("|"))


def quick_size(n_samples: int) -> int:
    """Return the number of rows that ``--quick`` leaves of a job."""
    return max(n_samples // _QUICK_DIVISOR, min(n_samples, _QUICK_MIN_SAMPLES))


def write_json(report: dict[str, Any], path: Path) -> None:
    """Replace the file at ``path`` with the report."""
    with replacing(path) as file:
        file.write(json.dumps(report, indent=1).encode() + b"\n")


class Job(NamedTuple):
    """A public call on float32 blobs. ``run`` takes the rows, ``n_clusters`` and the backend."""

    title: str
    run: Callable[[Array, int, str], Any]
    n_samples: int
    n_features: int
    n_clusters: int

    @property
    def name(self) -> str:
        return f"{self.title} {self.n_samples} x {self.n_features}, k={self.n_clusters}"


def _fit(class_name: str, **params: Any) -> Callable[[Array, int, str], Any]:
    """Return the ``run`` of a job that fits this estimator, from a fixed seed."""

    def run(X: Array, n_clusters: int, backend: str) -> Any:
        model = getattr(gpuclust, class_name)(n_clusters, **params, backend=backend)
        if "random_state" in model.get_params():
            model.set_params(random_state=0)
        return model.fit(X)

    return run


def _square_som(X: Array, n_clusters: int, backend: str) -> Any:
    side = math.isqrt(n_clusters)
    return gpuclust.SelfOrganizingMap((side, side), random_state=0, backend=backend).fit(X)


def _silhouette(X: Array, n_clusters: int, backend: str) -> Any:
    labels = np.arange(X.shape[0]) % n_clusters
    return gpuclust.metrics.silhouette_score(X, labels, backend=backend)


JOBS = (
    Job("kmeans", _fit("KMeans"), 200_000, 50, 100),
    Job("minibatch", _fit("MiniBatchKMeans"), 300_000, 20, 50),
    Job("fuzzy", _fit("FuzzyCMeans"), 200_000, 16, 32),
    Job("gmm", _fit("GaussianMixture"), 200_000, 16, 32),
    Job("gmm-diag", _fit("GaussianMixture", covariance_type="diag"), 200_000, 64, 64),
    Job("som", _square_som, 50_000, 32, 400),
    Job("spectral", _fit("SpectralClustering", affinity="rbf"), 8000, 16, 8),
    Job("ward", _fit("AgglomerativeClustering"), 20_000, 16, 16),
    Job("pca", _fit("PCA"), 500_000, 128, 10),
    Job("silhouette", _silhouette, 30_000, 32, 16),
)


def select_jobs(only: str, quick: bool) -> list[Job]:
    """Return the jobs that ``--only`` names, at the size that ``--quick`` asks for."""
    jobs = [job for job in JOBS if is_selected(job.name, only)]
    if not jobs:
        titles = ", ".join(job.title for job in JOBS)
        raise ValueError(f"no job has {only!r} in its name; the jobs are {titles}")
    if quick:
        return [job._replace(n_samples=quick_size(job.n_samples)) for job in jobs]
    return jobs


def run_jobs(jobs: list[Job], output: Path | None) -> None:
    """Print a Markdown table and a summary. The JSON file is rewritten after each job."""
    if reason := gpu.why_unavailable():
        device = None
        print(f"Timing the CPU alone: {reason}.\n\n| job | CPU |\n|---|--:|")
    else:
        device = Device(*gpu.current())
        print("Timing the GPU against the CPU.\n\n| job | CPU | GPU | speedup |\n|---|--:|--:|--:|")
    records = []
    for job in jobs:
        record = _time_job(job, device)
        records.append(record)
        print(_table_row(record), flush=True)
        if output:
            write_json({"configuration": configuration(), "jobs": records}, output)
    print(f"\n{_summary(records)}")


def _time_job(job: Job, device: Device | None) -> dict[str, Any]:
    """Return the job's name and median times. The GPU finds the rows in its memory already."""
    rng = np.random.default_rng(0)
    centres = 2 * rng.standard_normal((job.n_clusters, job.n_features), np.float32)
    X = rng.standard_normal((job.n_samples, job.n_features), np.float32)
    X += centres[rng.integers(job.n_clusters, size=job.n_samples)]

    contenders: dict[str, Callable[[], Any]] = {"cpu": partial(job.run, X, job.n_clusters, "numpy")}
    if device is not None:
        on_gpu = partial(job.run, device.put(X), job.n_clusters, "cupy")
        contenders["gpu"] = waiting_for(device, on_gpu)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        timings = race(contenders)

    record = {"name": job.name, "cpu_seconds": timings["cpu"].median}
    if device is not None:
        record["gpu_seconds"] = timings["gpu"].median
        record["speedup"] = timings["cpu"].median / timings["gpu"].median
    return record


def _table_row(record: dict[str, Any]) -> str:
    row = f"| {record['name']} | {1000 * record['cpu_seconds']:,.1f} ms |"
    if "speedup" in record:
        row += f" {1000 * record['gpu_seconds']:,.1f} ms | {record['speedup']:.1f}x |"
    return row


def _summary(records: list[dict[str, Any]]) -> str:
    """Return one sentence with the total times and, on a GPU, the typical speedup."""
    cpu_seconds = sum(record["cpu_seconds"] for record in records)
    total = f"In all: {cpu_seconds:.2f} s on the CPU (threads: {thread_count()})"
    if "speedup" not in records[0]:
        return f"{total}."
    gpu_seconds = sum(record["gpu_seconds"] for record in records)
    speedup = statistics.geometric_mean(record["speedup"] for record in records)
    return f"{total} and {gpu_seconds:.2f} s on the GPU; geometric mean speedup {speedup:.1f}x."
