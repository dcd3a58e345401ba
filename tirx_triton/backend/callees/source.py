"""A call of a Triton function, and Triton's frontend run on it.

Triton compiles only kernels, so the function is called from a kernel of ours. That passes each
result, as 64 bits, to a function named by `RESULT` and the result's number.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import triton.language as tl
from triton import JITFunction

from tirx_triton.backend.callees.failures import reported
from tirx_triton.backend.compiler import Compiler, compiler_for
from tirx_triton.backend.llvm.callees import RESULT
from tirx_triton.backend.triton_private import (
    builtins,
    frontend,
    gluon,
    language,
    library,
    using_objects,
)
from tirx_triton.errors import CompileError
from tirx_triton.ir import types
from tirx_triton.ir.options import Options

_BY_TRITON_TYPE = {
    str(getattr(tl, spelling.triton)): types.dtype(name)
    for name, spelling in types.SPELLINGS.items()
    if spelling.triton
}
WARP_COUNTS = (4, 8, 1, 2, 16, 32)  # all that Triton can serve, the most usual first
_USUAL_ARCHS = ("sm_90a", "sm_100a")


@dataclass(frozen=True)
class Operand:
    """An argument that is a TIRx value. Any other is a constexpr."""

    name: str  # of the parameter
    type: types.Type
    constant: int | None = None  # known to Triton, and so not passed

    @property
    def triton_type(self) -> str:
        scalar = self.type.pointee or self.type
        if scalar is types.VOID:
            raise CompileError("Triton needs a pointer to have a type; pass tensor.ptr_to([...])")
        if scalar.lanes > 1 or not scalar.spelling.signature:
            raise CompileError(f"Triton has no type for {self.type}")
        return ("*" if self.type.pointee else "") + scalar.spelling.signature


class Traced(NamedTuple):
    ttir: str
    results: tuple[types.Type, ...]
    returns_tuple: bool
    arch: str
    warps: int


@dataclass(frozen=True, eq=False)
class Callee:
    function: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    per_block: bool
    stages: int | None = None  # Triton's num_stages

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    @property
    def is_gluon(self) -> bool:
        return isinstance(self.function, gluon.GluonJITFunction)

    @property
    def operands(self) -> list[Operand]:
        """Those that are passed at run time, in order."""

        def within(value: Any) -> Iterator[Operand]:
            if isinstance(value, Operand) and value.constant is None:
                yield value
            elif type(value) is tuple:
                for item in value:
                    yield from within(item)

        return list(within((*self.args, *self.kwargs.values())))

    def options(self, compiler: Compiler, warps: int) -> Any:
        debug = bool(getattr(self.function, "debug", False))
        return compiler.callee_options(warps, self.stages, debug)

    def source(self, invocation: object = None) -> Any:
        signature = {
            "operands": tuple(operand.triton_type for operand in self.operands),
            "invocation": "constexpr",
        }
        kind = gluon.GluonASTSource if self.is_gluon else frontend.ASTSource
        return kind(_kernel(self.is_gluon), signature, {"invocation": invocation})

    @using_objects()
    def trace(self, arch: str, warps: int) -> Traced:
        compiler, invocation = compiler_for(Options(arch)), _Invocation(self)
        backend, options = compiler.backend, self.options(compiler, warps)
        helpers = backend.get_codegen_implementation(options), backend.get_module_map()
        with reported(self.name):
            module = self.source(invocation).make_ir(
                backend.target, options, *helpers, compiler.mlir_context()
            )
        ttir = str(module).replace("noinline = true", "noinline = false")
        return Traced(ttir, tuple(invocation.results), invocation.returns_tuple, arch, warps)

    def trace_for_any_launch(self) -> Traced:
        """The parser needs the results' types before the block and the architecture are known."""
        complaints = []
        for warps in WARP_COUNTS if self.is_gluon else WARP_COUNTS[:1]:
            for arch in _USUAL_ARCHS:
                try:
                    return self.trace(arch, warps)
                except CompileError as error:
                    complaints.append(error.message)
        raise CompileError(complaints[0])

    def digest(self, traced: Traced) -> str:
        """The TTIR shows the values of globals, and Triton's key the branches not taken here."""
        with reported(self.name):
            key = getattr(self.function, "cache_key", "")
        settings = sorted(library.get_cache_invalidating_env_vars().items())
        text = ascii([traced.ttir, traced.results, key, self.per_block, self.stages, settings])
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def require_callable(function: object) -> None:
    stub = getattr(function, "__module__", None) == "triton.language.extra.libdevice"
    if not (isinstance(function, JITFunction) or builtins.is_builtin(function) or stub):
        raise CompileError(
            "expected a @triton.jit or @gluon.jit function, or one of triton.language, "
            f"got {type(function).__name__}"
        )


def name_of(function: object, position: int) -> str:
    names: list[str] = getattr(function, "arg_names", [])
    return names[position] if position < len(names) else f"argument {position + 1}"


def is_constexpr(function: object, name: str) -> bool:
    return any(p.name == name and p.is_constexpr for p in getattr(function, "params", ()))


def take_stages(function: object, kwargs: dict[str, Any]) -> int | None:
    """Remove `num_stages`, which is an option unless the function has such a parameter."""
    if "num_stages" in getattr(function, "arg_names", ()):
        return None
    stages = kwargs.pop("num_stages", None)
    if stages is not None and (type(stages) is not int or stages < 1):
        raise CompileError(f"num_stages must be a positive Python int, got {stages}")
    return stages


class _Invocation:
    """Makes the call as Triton's frontend would, and notes what it returns."""

    def __init__(self, callee: Callee) -> None:
        self._callee = callee
        self.results: list[types.Type] = []
        self.returns_tuple = False

    @using_objects()
    def emit(self, operands: Iterator[Any], semantic: Any, generator: Any) -> None:
        def argument(value: Any) -> Any:
            if type(value) is tuple:
                return tl.tuple([argument(item) for item in value])
            if not isinstance(value, Operand):
                return tl.constexpr(value)
            if value.constant is None:
                return next(operands)
            return semantic.scalar_constant(
                value.constant, language.str_to_ty(value.triton_type, None)
            )

        callee, function = self._callee, self._callee.function
        if module := semantic.builder.module_map.get(function.__module__):
            function = getattr(module, callee.name)
        args = [argument(value) for value in callee.args]
        kwargs = {name: argument(value) for name, value in callee.kwargs.items()}
        result = generator.call_Function(generator.cur_node, function, args, kwargs)
        self.returns_tuple = isinstance(result, tl.tuple)
        if self.returns_tuple:
            for value in result:
                self._hand_back(value, semantic)
        elif builtins._unwrap_if_constexpr(result) is not None:
            self._hand_back(result, semantic)

    def _hand_back(self, value: Any, semantic: Any) -> None:
        if isinstance(value, tl.constexpr) and isinstance(value.value, int | float):
            value = semantic.to_tensor(value.value)
        if not isinstance(value, tl.tensor) or str(value.type) not in _BY_TRITON_TYPE:
            raise CompileError(
                f"{self._callee.name} returns a {value.type}, and only numbers come back to TIRx"
            )
        type = _BY_TRITON_TYPE[str(value.type)]
        if type is not types.BOOL:
            value = semantic.bitcast(value, language.str_to_ty(f"u{type.bits}", None))
        builder, bits = semantic.builder, semantic.cast(value, tl.uint64)
        symbol, pure = f"{RESULT}{len(self.results)}", False
        builder.create_extern_elementwise(
            "", "", symbol, [bits.handle], builder.get_int32_ty(), pure
        )
        self.results.append(type)


def _emit(invocation: Any, operands: Any, _semantic: Any = None, _generator: Any = None) -> None:
    invocation.value.emit(iter(operands), _semantic, _generator)


_invoke = builtins.builtin(_emit)


def tirx_caller(operands, invocation: tl.constexpr):  # type: ignore[no-untyped-def]
    _invoke(invocation, operands)


@functools.cache
def _kernel(is_gluon: bool) -> Any:
    return (gluon.GluonJITFunction if is_gluon else JITFunction)(tirx_caller)
