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
_WARP = 32
# Triton appends two scratch pointers to every kernel's parameters.
HIDDEN_POINTERS = 2
ALIGNMENT = 16  # bytes, of every array; otherwise every load would be scalar


class Argument(NamedTuple):
    dtype: str
    is_array: bool

    @property
    def triton_type(self) -> str:
        return "*" * self.is_array + _TRITON_TYPES[self.dtype]

    @property
    def bits(self) -> int:
        return 64 if self.is_array else int(self.dtype[-2:])


class Variant(NamedTuple):
    """All that decides a kernel's machine code."""

    kernel: Any
    capability: int
    arguments: tuple[Argument, ...]
    constants: tuple[tuple[str, Any], ...]
    warps: int


class Binary(NamedTuple):
    name: str
    path: str  # of the cubin, in Triton's cache
    ptx: str
    threads: int
    shared_bytes: int


@cache
def build(variant: Variant) -> Binary:
    """Compile, and make sure that a plain launch with our arguments is what the result expects."""
    names, constants = variant.kernel.arg_names, dict(variant.constants)
    passed = dict(zip((n for n in names if n not in constants), variant.arguments, strict=True))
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
        target=GPUTarget("cuda", variant.capability, _WARP),
        options={"num_warps": variant.warps, "num_stages": 3, "enable_fp_fusion": True},
    )
    about, ptx = compiled.metadata, compiled.asm["ptx"]

    header = ptx[ptx.index(".entry") :].partition("{")[0]
    expected = [int(bits) for bits in re.findall(r"\.param\s+\.[a-z](\d+)", header)]
    sent = [argument.bits for argument in variant.arguments] + [64] * HIDDEN_POINTERS
    special = about.global_scratch_size or about.profile_scratch_size or about.num_ctas != 1
    if expected != sent or special or about.launch_cooperative_grid or about.launch_pdl:
        raise RuntimeError(f"Triton {triton.__version__} launches kernels in an unknown way")
    (threads,) = re.findall(r"\.reqntid\s+(\d+)", header)
    path = compiled.metadata_group[f"{about.name}.cubin"]
    return Binary(about.name, path, ptx, int(threads), about.shared)
