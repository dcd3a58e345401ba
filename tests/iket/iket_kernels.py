"""Annotated kernels that several test modules share."""

import torch
from tvm_tirx.script import tirx as T

# A value of each type that a payload may have, chosen to show a lost sign or high half.
PAYLOADS = {
    "bool": True,
    "int8": -128,
    "uint8": 255,
    "int16": -32768,
    "uint16": 65535,
    "int32": -(2**31),
    "uint32": 2**32 - 1,
    "int64": -(2**63) + 5,
    "uint64": 2**64 - 3,
    "float32": -1.5,
    "float64": 0.1,
}


def mark_payloads(integers, floats):
    for index, name in enumerate(PAYLOADS):
        source = floats if name.startswith("float") else integers
        T.cuda.iket.mark(name, T.Cast(name, source[index]))


def mark_many(count):
    for number in range(count):
        T.cuda.iket.mark(f"extra {number}")


@T.jit
def all_six(
    integers: T.Tensor((len(PAYLOADS),), "int64"),
    floats: T.Tensor((len(PAYLOADS),), "float64"),
    out: T.Tensor((2, 64), "int32"),
    trips: T.int32,
    *,
    EXTRA_NAMES: T.constexpr = 0,
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=64))
    thread = T.cuda.thread_idx("x")
    block = T.cuda.block_idx("x")
    whole: T.uint32 = T.cuda.iket.range_start("whole")  # start of whole
    trip: T.uint32 = T.cuda.iket.sentinel_token("trip")
    mark_payloads(integers, floats)
    mark_many(EXTRA_NAMES)
    for i in T.serial(trips, unroll=False):
        T.cuda.iket.range_end(trip, -i)
        trip = T.cuda.iket.range_start("trip", i)
        T.cuda.iket.range_push("add", block * 100 + thread // 32)
        T.cuda.iket.range_push("inner é")
        out[block, thread] += i
        T.cuda.iket.range_pop()
        T.cuda.iket.range_pop()
    T.cuda.iket.range_end(trip, -trips)
    T.cuda.iket.mark("done")  # mark of done
    T.cuda.iket.range_end(whole)  # end of whole


def all_six_arguments(trips=3):
    integers = torch.tensor([(int(value) + 2**63) % 2**64 - 2**63 for value in PAYLOADS.values()])
    floats = torch.tensor([float(value) for value in PAYLOADS.values()], dtype=torch.float64)
    return integers, floats, torch.zeros(2, 64, dtype=torch.int32), trips
