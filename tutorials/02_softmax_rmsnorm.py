"""Softmax and RMSNorm at the speed of a copy."""

# ruff: noqa: F821  (a T.constexpr parameter may size the parameters before it)
from __future__ import annotations

import math

from tvm_tirx.script import tirx as T

rows = T.dynamic("rows", "int32")
VECTOR = 8  # bf16 values in one 16-byte access


def vector(first):
    return T.ramp(first, 1, VECTOR)


@T.meta_class
class Row:
    """One row of a matrix, held on chip by a block, in vectors dealt out to its threads."""

    def __init__(self, columns, threads, shared):
        self.columns, self.threads, self.shared = columns, threads, shared
        self.steps = -(-columns // (threads * VECTOR))
        if shared:
            storage = T.Tensor((columns,), "bfloat16", scope="shared.dyn")
            self.held = T.alloc_tensor(ty_args=[storage]).value
        else:
            self.held = T.alloc_local((self.steps * VECTOR,), "bfloat16").value

    def column(self, step):
        return (step * self.threads + T.cuda.thread_idx("x")) * VECTOR

    def __getitem__(self, step):
        return self.held[vector(self.column(step) if self.shared else step * VECTOR)]

    @T.inline
    def load(self, x):
        for step in T.unroll(self.steps):
            column = self.column(step)
            if column < self.columns:
                if T.constexpr(self.shared):
                    source = x.ptr_to([T.cuda.block_idx("x"), column])
                    T.ptx["cp.async.cg.shared.global"](self.held.ptr_to([column]), source, 16)
                else:
                    self.held[vector(step * VECTOR)] = x[T.cuda.block_idx("x"), vector(column)]
        if T.constexpr(self.shared):
            T.ptx.cp.async_.wait_all()


@T.inline
def reduce_block(value, operation, threads):
    """Leave in every thread's `value` the sum or maximum over the block, with one barrier."""
    value[0] = T.cuda.warp_reduce(value[0], operation)
    if T.constexpr(threads > 32):
        partial = T.alloc_shared((threads // 32,), "float32")
        if T.cuda.lane_id() == 0:
            partial[T.cuda.thread_idx("x") // 32] = value[0]
        T.cuda.cta_sync()
        mine = partial[T.cuda.lane_id() % (threads // 32)]
        value[0] = T.cuda.warp_reduce(mine, operation, threads // 32)


@T.jit
def rms_norm(
    x: T.Tensor((rows, COLUMNS), "bfloat16"),
    weight: T.Tensor((COLUMNS,), "bfloat16"),
    out: T.Tensor((rows, COLUMNS), "bfloat16"),
    epsilon: T.float32,
    *,
    COLUMNS: T.constexpr,
    THREADS: T.constexpr,
    SHARED: T.constexpr = False,
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=rows, block=THREADS))
    row = Row(COLUMNS, THREADS, SHARED)
    values = T.alloc_local((VECTOR,), "bfloat16")
    weights = T.alloc_local((VECTOR,), "bfloat16")
    squares = T.alloc_local((1,), "float32")
    row.load(x)

    squares[0] = 0.0
    for step in T.unroll(row.steps):
        if row.column(step) < COLUMNS:
            values[vector(0)] = row[step]
            for i in T.unroll(VECTOR):
                squares[0] += T.float32(values[i]) * T.float32(values[i])
    reduce_block(squares, "sum", THREADS)

    scale = T.rsqrt(squares[0] / COLUMNS + epsilon)
    for step in T.unroll(row.steps):
        if row.column(step) < COLUMNS:
            values[vector(0)] = row[step]
            weights[vector(0)] = weight[vector(row.column(step))]
            for i in T.unroll(VECTOR):
                values[i] = T.bfloat16(T.float32(values[i]) * scale * T.float32(weights[i]))
            out[T.cuda.block_idx("x"), vector(row.column(step))] = values[vector(0)]


@T.jit
def softmax(
    x: T.Tensor((rows, COLUMNS), "bfloat16"),
    out: T.Tensor((rows, COLUMNS), "bfloat16"),
    *,
    COLUMNS: T.constexpr,
    THREADS: T.constexpr,
    SHARED: T.constexpr = False,
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=rows, block=THREADS))
    row = Row(COLUMNS, THREADS, SHARED)
    values = T.alloc_local((VECTOR,), "bfloat16")
    largest = T.alloc_local((1,), "float32")
    total = T.alloc_local((1,), "float32")
    row.load(x)

    largest[0] = -math.inf
    for step in T.unroll(row.steps):
        if row.column(step) < COLUMNS:
            values[vector(0)] = row[step]
            for i in T.unroll(VECTOR):
                T.ptx.max.f32(largest[0], largest[0], T.float32(values[i]))
    reduce_block(largest, "max", THREADS)

    total[0] = 0.0
    for step in T.unroll(row.steps):
        if row.column(step) < COLUMNS:
            values[vector(0)] = row[step]
            for i in T.unroll(VECTOR):
                total[0] += T.exp(T.float32(values[i]) - largest[0])
    reduce_block(total, "sum", THREADS)

    scale = 1.0 / total[0]
    for step in T.unroll(row.steps):
        if row.column(step) < COLUMNS:
            values[vector(0)] = row[step]
            for i in T.unroll(VECTOR):
                values[i] = T.bfloat16(T.exp(T.float32(values[i]) - largest[0]) * scale)
            out[T.cuda.block_idx("x"), vector(row.column(step))] = values[vector(0)]
