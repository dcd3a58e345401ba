"""A kernel's signature and launch bounds, and the device functions that it calls."""

from __future__ import annotations

import math
import re

from tirx_triton import ir
from tirx_triton.errors import CompileError, Diagnostic
from tirx_triton.ir.arch import MOST_THREADS, WARP, WIDEST_ACCESS
from tirx_triton.ir.types import TENSOR_MAP, VOID, Type
from tirx_triton.lowering import cuda_source
from tirx_triton.lowering.context import Context, register_type, rule
from tirx_triton.ttgir import Builder, Func, Module, Parameter, Value
from tirx_triton.ttgir import types as t

_BOUNDS = {
    "min_blocks_per_sm": "minctasm",
    "max_registers_per_thread": "maxnreg",
    "max_blocks_per_cluster": "cluster_max_blocks",
}


def symbol(name: str) -> str:
    """`name` as an identifier that MLIR, LLVM and PTX all accept."""
    safe = re.sub(r"\W", lambda match: f"_{ord(match[0]):x}_", name, flags=re.ASCII)
    return safe if re.match(r"[A-Za-z]|_\w", safe) else f"kernel_{safe}"


def parameter_kind(type: Type) -> str:
    """How the launcher passes a value: scalars travel as their raw bits."""
    if type.is_address:
        return "tensormap" if type is TENSOR_MAP else "ptr"
    if type.lanes > 1 or not 0 < type.bits <= 64:
        raise CompileError(f"a value of type {type} cannot be passed from the host to a kernel")
    return t.integer(max(type.bits, 8))


def lower(kernel: ir.Kernel) -> Module:
    """The TTGIR of a kernel, custom ops included.

    CUDA C++ gets copies of small local tensors, which so stay in registers. Where it proves that
    a copy can be told from its tensor, the kernel is lowered again with the true address.
    """
    pinned: set[ir.Tensor] = set()
    while True:
        module, unit = _lower(kernel, pinned)
        if unit.pinned == pinned:
            return module
        pinned = unit.pinned


def _lower(kernel: ir.Kernel, pinned: set[ir.Tensor]) -> tuple[Module, cuda_source.Unit]:
    threads = math.prod(kernel.block) if kernel.block else MOST_THREADS
    module = Module(kernel.options.target, -(-threads // WARP), kernel.cluster)
    function = Func(symbol(kernel.name), is_kernel=True, loc=kernel.loc)
    module.functions.append(function)
    for setting in kernel.options.ignored:
        module.diagnostics.append(Diagnostic(f"{setting} has no effect here", kernel.loc))
    ctx = Context(kernel, kernel, Builder(module, function))
    unit = ctx.state(cuda_source.Unit)
    unit.pinned |= pinned
    try:
        if threads > MOST_THREADS:
            raise CompileError(f"a block has at most {MOST_THREADS} threads, not {threads}")
        function.bounds = _launch_bounds(ctx)
        for param in kernel.params:
            ctx.values[param] = _kernel_parameter(ctx, param)
        ctx.block(kernel.body)
        ctx.b.return_()
        unit.link(module, kernel.options)
    except CompileError as error:
        raise error.at(ctx.b.loc) from error.__cause__
    return module, unit


def _launch_bounds(ctx: Context) -> dict[str, int | tuple[int, ...]]:
    given = dict(ctx.kernel.attributes)
    bounds: dict[str, int | tuple[int, ...]] = {}
    if cluster := ctx.kernel.cluster:
        ctx.require(90, "a cluster")
        bounds["cluster_dim"] = cluster
        # PTX takes a fixed cluster or a bound on it, not both.
        bound = given.pop("max_blocks_per_cluster", None)
        if bound is not None and math.prod(cluster) > bound:
            raise CompileError(f"the cluster {cluster} exceeds max_blocks_per_cluster={bound}")
    return bounds | {_BOUNDS[name]: value for name, value in given.items() if name in _BOUNDS}


def _kernel_parameter(ctx: Context, param: ir.Var) -> Value:
    """Declare the parameter as the launcher sees it, and return it as the body does."""
    b, kind = ctx.b, parameter_kind(param.type)
    outer = b.value({"tensormap": t.GENERIC, "ptr": "!tt.ptr<i8>"}.get(kind, kind))
    outer.name = f"%{symbol(param.name)}.{len(b.function.params)}"
    b.function.params.append(declared := Parameter(outer, is_tensor_map=kind == "tensormap"))
    if kind == "tensormap":
        return outer
    if kind == "ptr":
        # Knowing this, LLVM merges neighbouring accesses into wide ones.
        declared.alignment = min(ctx.kernel.alignments.get(param, 1), WIDEST_ACCESS)
        declared.noalias = param in ctx.kernel.unaliased
        return b.op("builtin.unrealized_conversion_cast", (outer,), t.GLOBAL)
    inner = register_type(param.type)
    return b.bitcast(outer, inner) if t.is_float(inner) else b.resize(outer, inner)


def by_value(ctx: Context, node: ir.Expr, type: Type) -> Value:
    """`node` as exactly `register_type(type)`: a pointer forgets its address space."""
    value = ctx.expr_as(node, type)
    return ctx.b.generic(value) if type.is_address else value


class _Unfinished(set[str]):
    """The device functions whose bodies are being lowered."""


@rule("call")
def call_helper(ctx: Context, call: ir.Call) -> Value | None:
    name = call.attrs["callee"]
    helper = ctx.kernel.helpers.get(name)
    if helper is None:
        raise CompileError(f"{name} is not a device function, so a kernel cannot call it")
    if len(call.args) != len(helper.params):
        raise CompileError(f"{name} takes {len(helper.params)} arguments, got {len(call.args)}")
    args = [by_value(ctx, a, p.type) for a, p in zip(call.args, helper.params, strict=True)]
    function = _helper_function(ctx, helper)
    if function.name in ctx.state(_Unfinished):
        # Triton aborts on a cycle of calls, so the backend closes it after Triton's passes.
        return ctx.b.call_outside(f"tirx_recursive_{function.name}", args, function.result)
    return ctx.b.call(function.name, args, function.result)


def _helper_function(caller: Context, helper: ir.Function) -> Func:
    module, name = caller.b.module, f"tirx_device_{symbol(helper.name)}"
    for function in module.functions:
        if function.name == name:
            return function
    result = None if helper.return_type is VOID else register_type(helper.return_type)
    function = Func(name, is_kernel=False, loc=helper.loc, result=result)
    module.functions.append(function)
    ctx = Context(caller.kernel, helper, Builder(module, function), caller)
    ctx.state(_Unfinished).add(name)
    try:
        for param in helper.params:
            ctx.values[param] = ctx.b.value(register_type(param.type))
            function.params.append(Parameter(ctx.values[param]))
        ctx.block(helper.body)
        ctx.b.return_(ctx.b.undef(result) if result else None)
    except CompileError as error:
        raise error.at(ctx.b.loc) from error.__cause__
    ctx.state(_Unfinished).remove(name)
    return function
