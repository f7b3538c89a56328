"""What a new process waits for: the import, the compiler, and then the cache of compiled code."""

import os
import subprocess
import sys
import tempfile

_PROGRAM = """
import time
start = time.perf_counter()
import gpuclust
imported = time.perf_counter()
import numba, numpy
model = gpuclust.KMeans(20, random_state=0, backend="numpy")
X = numpy.random.default_rng(0).random((20_000, {n_features}), "f4")
marks = [time.perf_counter()]
for _ in range(2):
    model.fit(X)
    marks.append(time.perf_counter())
first, second = numpy.diff(marks)
print(f"import gpuclust {{imported - start:.3f}} s, first fit waits {{first - second:.2f}} s")
"""


def main() -> None:
    for n_features in (8, 100):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("empty cache", "cached"):
                print(f"{n_features:3} columns, {state:<12}", end=" ", flush=True)
                command = [sys.executable, "-c", _PROGRAM.format(n_features=n_features)]
                subprocess.run(command, env={**os.environ, "NUMBA_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    main()
