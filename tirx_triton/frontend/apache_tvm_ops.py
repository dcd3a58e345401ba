"""Rewrites the calls of apache-tvm 0.27 as those that `ir.Call` documents."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.frontend import apache_tvm_helpers, promotion
from tirx_triton.ir import types

RENAMED = {
    "buffer_data": "tensor_data_ptr",
    "ctpop": "popcount",
    "dp4a": "gpu_dp4a",
    "filter": "gpu_thread_filter",
    "mma_fill": "cuda.mma_fill",
    "mma_store": "cuda.mma_store",
    "tensormap_encode_tiled": "cuda.tensormap_encode_tiled",
    "thread_return": "gpu_thread_return",
    "tvm_bmma_sync": "cuda.bmma_sync",
    "tvm_call_packed": "call_packed",
    "tvm_stack_alloca": "stack_alloca",
    "tvm_throw_last_error": "throw_last_error",
    **{f"timer_{step}_cuda": f"cuda.timer_{step}" for step in ("init", "start", "end", "finalize")},
    **{f"vector{part}": f"vector_{part}" for part in ("low", "high", "combine")},
    **{
        f"tvm_{name}": f"gpu_{name}"
        for name in "fill_fragment load_matrix_sync mma_sync storage_sync store_matrix_sync "
        "thread_allreduce thread_invariant warp_activemask warp_shuffle warp_shuffle_down "
        "warp_shuffle_up warp_shuffle_xor".split()
    },
}
# Op -> the attributes that it takes here as its arguments after the first. "_" is unused.
_POSITIONAL_ATTRIBUTES = {
    "cuda.tcgen05_encode_instr_descriptor": (
        "d_dtype a_dtype b_dtype M N K trans_a trans_b n_cta_groups neg_a neg_b sat_d is_sparse"
    ),
    "cuda.tcgen05_encode_instr_descriptor_block_scaled": (
        "d_dtype a_dtype b_dtype sfa_dtype sfb_dtype _ _ "
        "M N K trans_a trans_b n_cta_groups neg_a neg_b is_sparse"
    ),
}


def _with_attributes(call: ir.Call) -> ir.Expr:
    names, attrs = _POSITIONAL_ATTRIBUTES[call.op].split(), {}
    if len(call.args) != 1 + len(names):
        raise CompileError(f"T.{call.op} takes {1 + len(names)} arguments, got {len(call.args)}")
    for name, arg in zip(names, call.args[1:], strict=True):
        if name == "_":
            continue
        if not isinstance(arg, ir.Const):
            raise CompileError(f"{name} of T.{call.op} must be a compile-time constant", call.loc)
        attrs[name] = bool(arg.value) if arg.type is types.BOOL else arg.value
    return ir.Call(call.type, call.op, call.args[:1], attrs, loc=call.loc)


def _view(dtype: types.Type, scope: str = "global") -> ir.Tensor:
    """One value in memory, to be bound to its address."""
    return ir.Tensor(types.pointer(dtype), "view", dtype, (), scope, 1)


def _first(tensor: ir.Tensor) -> ir.Load:
    return ir.Load(tensor.dtype, tensor, ir.Const(types.INT32, 0))


def _scalar_load(call: ir.Call) -> ir.Expr:
    if len(call.args) != 2:
        return call  # the vector form is a statement
    source = _view(call.type)
    return ir.Let(call.type, source, call.args[0], _first(source), loc=call.loc)


def vector_load(call: ir.Call) -> Sequence[ir.Stmt]:
    """`T.cuda.ldg` with a pointer to a destination for each lane."""
    *places, address, name, _, _ = call.args
    assert isinstance(name, ir.Const)
    lane = types.dtype(name.value)
    source = _view(lane.vector(len(places)))
    loaded = ir.Var(source.dtype, "loaded")
    statements: list[ir.Stmt] = [ir.Bind(source, address), ir.Bind(loaded, _first(source))]
    for number, place in enumerate(places):
        target, value = _view(lane), ir.Call(lane, "shuffle", (loaded,), {"indices": (number,)})
        statements += (ir.Bind(target, place), ir.Store(target, _first(target).index, value))
    for statement in statements:
        statement.loc = call.loc
    return statements


def guarded_load(call: ir.Call) -> ir.Stmt:
    """`T.s_tir.ldg32`, which sets an element of a local tensor to a loaded value or to zero."""
    match call.args:
        case [ir.Tensor() as target, guard, ir.Load() as load, index] if target.dtype is load.type:
            value = ir.Call(load.type, "if_then_else", (guard, load, ir.Const(load.type, 0)))
            return ir.Store(target, index, value, loc=call.loc)
    raise CompileError(
        "T.s_tir.ldg32 takes a tensor's data, a condition, an element of that type, and an index",
        call.loc,
    )


_REWRITES: dict[str, Callable[[ir.Call], ir.Expr]] = {
    **dict.fromkeys(_POSITIONAL_ATTRIBUTES, _with_attributes),
    # A launch is described by its tags alone.
    "call_ffi_kernel": lambda call: replace(call, attrs={**call.attrs, "launch_fields": ()}),
    "cuda.func_call": apache_tvm_helpers.without_cpp,
    "cuda.ldg": _scalar_load,
    "ptr_byte_offset": lambda call: replace(call, args=call.args[:2]),  # the third is its type
}


def normalised(call: ir.Call) -> ir.Expr:
    """A renamed call, with its arguments in the form that the lowering rules expect."""
    rewrite = _REWRITES.get(call.op)
    return call if rewrite is None else rewrite(call)


def extremum(op: str, a: ir.Expr, b: ir.Expr, on_device: bool) -> ir.Expr:
    """`T.min` or `T.max`, which here do not propagate NaN.

    In a kernel, float32 and float64 use CUDA's functions, which ignore it. Other floats, and all
    on the host, give `b` unless `a` wins a comparison.
    """
    type = a.type
    if type.kind not in (types.Kind.FLOAT, types.Kind.MINIFLOAT):
        call = ir.Call(type, op, (a, b))
        return promotion.apply(call) if on_device else call
    if on_device and type.bits >= 32:
        return ir.Call(type, f"{op}num", (a, b))
    left, right = ir.Var(type, "a"), ir.Var(type, "b")
    wins = ir.Call(types.BOOL.vector(type.lanes), "lt" if op == "min" else "gt", (left, right))
    choice = ir.Call(type, "select", (wins, left, right))
    return ir.Let(type, left, a, ir.Let(type, right, b, choice))
