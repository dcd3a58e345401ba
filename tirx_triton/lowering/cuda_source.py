"""Compiles the user's CUDA C++ with NVRTC, and splices its PTX into the kernel.

Each call gets a C++ wrapper without parameters, which reads its inputs from the operands `$n` of
an inline asm and writes its results to them. The wrapper's compiled body then is the text of that
asm, so there is no call at run time and registers stay registers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tirx_triton import ir
from tirx_triton.errors import CompileError, Location
from tirx_triton.ir.options import Options
from tirx_triton.lowering import cuda_headers
from tirx_triton.ptx import effects
from tirx_triton.ptx.syntax import Declaration, Function, Item, Source, printed, returning_to
from tirx_triton.ttgir import Module, Op, Value

OPERAND = "tirx_operand_"  # followed by its number, this stands for `$n` in a wrapper

_PRELUDE = """\
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;
typedef unsigned char uint8_t, uchar; typedef unsigned short uint16_t, ushort;
typedef unsigned int uint32_t, uint; typedef unsigned long long uint64_t;
typedef struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;
#define __asm__ asm
#define __volatile__ volatile
#define INFINITY __int_as_float(0x7f800000)
template <class To, class From> __forceinline__ __device__ To tirx_bits(From from) {
  union Both { From from; To to; __device__ Both() {} } both;
  both.from = from;
  return both.to;
}
template <int N> struct tirx_words { uint32_t word[N]; };
"""
# Headers that stock's kernels may have without asking, and what shows that one is needed.
_HEADERS = {
    "cuda_fp16.h": r"half|\b_*h[a-z0-9_]+\s*\(",
    "cuda_bf16.h": "bfloat",
    "cuda_fp8.h": "fp8",
    "cuda_fp6.h": "fp6",
    "cuda_fp4.h": "fp4",
    "cuda/std/cstdint": "cuda::std",
    "cooperative_groups.h": "cooperative_groups",
    "math_constants.h": "CUDART_",
}
_INSTALL = "install NVRTC and the CUDA headers, for example as this package's nvrtc extra"


@dataclass(slots=True)
class _Wrapper:
    name: str
    loc: Location | None
    inputs: range  # the numbers of their operands
    pointers: set[int]  # which of the inputs, counted from 0
    listeners: list[Callable[[effects.Uses], None]] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)


class Unit:
    """All the CUDA C++ of one kernel, which is compiled together."""

    def __init__(self) -> None:
        self._sources: dict[str, tuple[str, Location | None]] = {}
        self._wrappers: dict[str, _Wrapper] = {}
        # Local tensors that calls get a copy of, with their memory, and those that they must not.
        self.copied: dict[ir.Tensor, Value] = {}
        self.pinned: set[ir.Tensor] = set()

    def add_source(self, function: str, source: str, loc: Location | None) -> None:
        if self._sources.setdefault(function, (source, loc))[0] != source:
            raise CompileError(f"{function} is given two different sources")

    def wrapper(
        self, body: str, loc: Location | None, inputs: range, pointers: set[int]
    ) -> _Wrapper:
        """The wrapper with these statements. Its `ops` have its name as their asm text for now."""
        name = f"tirx_call_{len(self._wrappers)}"
        return self._wrappers.setdefault(body, _Wrapper(name, loc, inputs, pointers))

    def link(self, module: Module, options: Options) -> None:
        if not self._wrappers:
            return
        self._pin_what_is_addressed(module)
        source, arrays = Source(self._compile(options), lenient=True), list[Item]()
        for wrapper in self._wrappers.values():
            function = source.functions.get(wrapper.name)
            if function is None or str(function.body[-1]) != "}":
                raise CompileError("the inline PTX of this CUDA C++ is malformed", wrapper.loc)
            inputs = {f"{OPERAND}{operand}": n for n, operand in enumerate(wrapper.inputs)}
            uses = effects.of_function(source, wrapper.name, inputs, wrapper.pointers)
            for listener in wrapper.listeners:
                listener(uses)
            # NVRTC declares a `__shared__` array inside its only user, which may have many copies.
            own = [item for item in function.body if _is_shared_array(source, item)]
            template = _as_template([item for item in function.body[1:-1] if item not in own])
            for op in wrapper.ops:
                op.attributes["template"] = template
            arrays += own
            source.items.remove(function)
        for item in source.items:
            # CUDA C++ declares NVSHMEM's functions as external, but they are linked into this PTX.
            if isinstance(item, Function) and (
                item.name.startswith("nvshmem") or not item.is_external
            ):
                item.make_private()
        module.prelude = f"{printed(arrays + source.items)}\n"

    def _pin_what_is_addressed(self, module: Module) -> None:
        """A copy would hide a tensor from whoever else has its address."""
        tensors = {memory: tensor for tensor, memory in self.copied.items()}
        allocated = {op.result for function in module.functions for op in function.prologue}
        self.pinned.update(tensors[memory] for memory in tensors.keys() - allocated)
        for function in module.functions if tensors else ():
            for op in (op for block in function.blocks for op in block.ops):
                for position, operand in enumerate(op.operands):
                    if operand not in tensors:
                        continue
                    if op.name == "llvm.getelementptr" and op.result:
                        tensors[op.result] = tensors[operand]
                    elif (op.name, position) not in (("llvm.load", 0), ("llvm.store", 1)):
                        self.pinned.add(tensors[operand])

    def _pieces(self) -> Iterator[tuple[str, str, Location | None]]:
        """Each piece of C++, with the file name that NVRTC gives it and the call that it is for."""
        for number, (source, loc) in enumerate(dict(self._sources.values()).items()):
            yield f"source_{number}", source, loc
        for body, wrapper in self._wrappers.items():
            text = f'extern "C" __device__ void {wrapper.name}() {{\n{body}\n}}'
            yield wrapper.name, text, wrapper.loc

    def _compile(self, options: Options) -> str:
        pieces = list(self._pieces())
        code = "\n".join(f'#line 1 "{name}"\n{text}' for name, text, _ in pieces)
        code = re.sub(r"(?m)^\s*#include <(cuda|stdint|cstdint)(\.h)?>.*", "", code)  # host headers
        needed = [name for name, sign in _HEADERS.items() if re.search(sign, code)]
        succeeded, output = _nvrtc(
            "".join(f"#include <{name}>\n" for name in needed) + _PRELUDE + code, options
        )
        if succeeded:
            return output
        culprit = re.search(r"(?m)^(\w+)\(\d+\): (catastrophic )?error", output)
        places = {name: loc for name, _, loc in pieces}
        loc = places.get(culprit[1] if culprit else "", pieces[0][2])
        raise CompileError(f"NVRTC could not compile the CUDA C++ of this call:\n{output}", loc)


def _is_shared_array(source: Source, item: Item) -> bool:
    return (
        isinstance(item, Declaration)
        and item.space == "shared"
        and item.scope.parent is source.scope
    )


def _as_template(items: list[Item]) -> str:
    """A function's PTX as a block that can stand anywhere, among LLVM's own registers."""
    # On one line, because the LLVM of Triton 3.9 puts a `.loc` before each line of an asm.
    body = " ".join(printed(returning_to("cuda_return", items)).split()).replace("$", "$$")
    declared = (v for item in items if isinstance(item, Declaration) for v in item.variables)
    if families := "|".join({v.name[1:] for v in declared if v.family_size and v.name[0] == "%"}):
        body = re.sub(rf"%({families})(?=[\d<])", r"%cuda_\1", body)
    body = re.sub(
        r"%(SPL?)\b|\b(__local_depot)", lambda m: f"%cuda_{m[1]}" if m[1] else f"cuda{m[2]}", body
    )
    return "{" + re.sub(rf"{OPERAND}(\d+)", r"$\1", body) + " }"


def _nvrtc(source: str, options: Options) -> tuple[bool, str]:
    """Whether it compiled, and the PTX or else the log."""
    from cuda.bindings import nvrtc

    try:
        _, major, _ = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise CompileError(f"CUDA C++ needs NVRTC, which did not load; {_INSTALL}") from error
    flags = [
        f"--gpu-architecture={options.arch.replace('sm_', 'compute_')}",
        *("--relocatable-device-code=true", "--device-int128", "-default-device"),
        *(f"-I{folder}" for folder in cuda_headers.folders(major)),
        *options.cuda_flags,
    ]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, None, None)
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        succeeded = status == nvrtc.nvrtcResult.NVRTC_SUCCESS
        size_of, get = (
            (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
            if succeeded
            else (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        )
        output = bytearray(size_of(program)[1])
        get(program, output)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return succeeded, output.rstrip(b"\0").decode(errors="replace").strip() + "\n"
