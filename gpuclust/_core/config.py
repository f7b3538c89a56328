"""What this installation will run on."""

import os
import platform
from importlib.metadata import version

import gpuclust
from gpuclust._backend import gpu, thread_count
from gpuclust._backend.workload import LEAST_SPEEDUP
from gpuclust._kernels.cpu.failure import BuildError, building


def configuration() -> dict[str, str]:
    """Return the lines of `show_config` by title."""
    if why_unavailable := gpu.why_unavailable():
        gpu_lines = {"GPU": f"none: {why_unavailable}", 'backend="auto"': "always the CPU"}
    else:
        gpu_lines = {f"GPU {index}": card for index, card in enumerate(gpu.describe())}
        gpu_lines["GPU kernels"] = (
            f"Triton {version('triton')} on sm_80 and later, otherwise portable"
            if gpu.has_triton()
            else "portable (Triton is not installed)"
        )
        gpu_lines['backend="auto"'] = f"the GPU where it should be {LEAST_SPEEDUP} times as fast"
    return {
        "gpuclust": gpuclust.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": version("numpy"),
        "CPU kernels": _cpu_kernels(),
        "CPU threads": str(thread_count()),
        **gpu_lines,
        "Fallbacks": "errors" if os.environ.get("GPUCLUST_STRICT") == "1" else "warnings",
    }


def _cpu_kernels() -> str:
    """Describe the CPU's compiler, or the reason why the portable forms run instead."""
    try:
        with building("any kernel"):  # importing Numba takes a while, and can fail
            from gpuclust._kernels.cpu.compiler import IS_DISABLED
            from gpuclust._kernels.cpu.vector.llvm import REGISTER_BITS
    except BuildError as error:
        return f"portable: {error}"
    if IS_DISABLED:
        return "portable: NUMBA_DISABLE_JIT is set"
    return f"Numba {version('numba')}, {REGISTER_BITS}-bit vectors"


def show_config() -> None:
    """Print the devices, kernels and threads that gpuclust will use.

    The command ``gpuclust info`` prints the same.

    Examples
    --------
    >>> import gpuclust
    >>> gpuclust.show_config()  # doctest: +ELLIPSIS
    gpuclust ...
    CPU threads ...
    """
    for name, value in configuration().items():
        print(f"{name:<16}{value}")
