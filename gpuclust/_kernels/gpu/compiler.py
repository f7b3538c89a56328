"""Triton as a compiler only: from a kernel and its arguments to a cubin. Needs no GPU."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

jit: Callable[[Callable[..., Any]], Any] = triton.jit

_TRITON_TYPES = {
    "float16": "fp16",
    "float32": "fp32",
    "float64": "fp64",
    "int32": "i32",
    "int64": "i64",
}
_THREADS_PER_WARP = 32
# Triton appends two scratch pointers to every kernel's parameters.
HIDDEN_POINTERS = 2
ALIGNMENT = 16  # bytes, of every array; otherwise every load would be scalar


class Argument(NamedTuple):
    """The type of one of a kernel's arguments at run time."""

    dtype: str
    is_array: bool

    @property
    def triton_type(self) -> str:
        """The type as a Triton signature spells it."""
        name = _TRITON_TYPES[self.dtype]
        return f"*{name}" if self.is_array else name

    @property
    def bits(self) -> int:
        """The size of the parameter, which for an array is that of a pointer."""
        return 64 if self.is_array else int(self.dtype[-2:])


class Variant(NamedTuple):
    """All that decides a kernel's machine code."""

    kernel: Any
    capability: int
    arguments: tuple[Argument, ...]
    constants: tuple[tuple[str, Any], ...]
    warps: int


class Binary(NamedTuple):
    """A compiled kernel, and what a launch must give it."""

    name: str
    path: str  # of the cubin, in Triton's cache
    ptx: str
    threads: int
    shared_bytes: int


@cache
def build(variant: Variant) -> Binary:
    """Compile a variant, and return its binary."""
    names = variant.kernel.arg_names
    constants = dict(variant.constants)
    passed_names = [name for name in names if name not in constants]
    passed = dict(zip(passed_names, variant.arguments, strict=True))
    source = ASTSource(
        variant.kernel,
        {name: passed[name].triton_type if name in passed else "constexpr" for name in names},
        constants,
        {
            (names.index(name),): [["tt.divisibility", ALIGNMENT]]
            for name, argument in passed.items()
            if argument.is_array
        },
    )
    compiled = triton.compile(
        source,
        target=GPUTarget("cuda", variant.capability, _THREADS_PER_WARP),
        options={"num_warps": variant.warps, "num_stages": 3, "enable_fp_fusion": True},
    )
    metadata = compiled.metadata
    ptx = compiled.asm["ptx"]
    header = ptx[ptx.index(".entry") :].partition("{")[0]
    _require_plain_launch(variant, header, metadata)
    (n_threads,) = re.findall(r"\.reqntid\s+(\d+)", header)
    path = compiled.metadata_group[f"{metadata.name}.cubin"]
    return Binary(metadata.name, path, ptx, int(n_threads), metadata.shared)


def _require_plain_launch(variant: Variant, ptx_header: str, metadata: Any) -> None:
    """Raise unless the binary expects an ordinary launch with exactly the variant's arguments."""
    expected_bits = [int(bits) for bits in re.findall(r"\.param\s+\.[a-z](\d+)", ptx_header)]
    sent_bits = [argument.bits for argument in variant.arguments] + [64] * HIDDEN_POINTERS
    needs_scratch = metadata.global_scratch_size or metadata.profile_scratch_size
    is_special = metadata.num_ctas != 1 or metadata.launch_cooperative_grid or metadata.launch_pdl
    if expected_bits != sent_bits or needs_scratch or is_special:
        raise RuntimeError(f"Triton {triton.__version__} launches kernels in an unknown way")
