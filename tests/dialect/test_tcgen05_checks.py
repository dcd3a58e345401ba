"""Each check on tcgen05, with a faulty kernel and its corrected twin. The twins are assembled."""

import pytest
import twins
from tvm_tirx.backend.cuda.cpp.descriptors import (
    encode_instr_descriptor_block_scaled_uint32 as stock_scaled,
)
from tvm_tirx.backend.cuda.cpp.descriptors import (
    encode_instr_descriptor_dense_uint32 as stock_dense,
)
from tvm_tirx.script import tirx as T

BLACKWELL = {"arch": "sm_100a"}
Config = T.cuda.LaunchConfig


@T.jit
def manage(
    out: T.Tensor((32,), "uint32"),
    *,
    TAKEN: T.constexpr = (128,),
    FREED: T.constexpr = (128,),
    GROUPS: T.constexpr = (1, 1),
    CLUSTER: T.constexpr = 2,
    EARLY: T.constexpr = False,
    COLUMN: T.constexpr = 0,
):
    T.device_entry(launch=Config(grid=CLUSTER, block=32, cluster=CLUSTER))
    slot = T.alloc_shared((1,), "uint32")
    values = T.alloc_local((2,), "uint32")
    alloc = T.ptx[f"tcgen05.alloc.cta_group::{GROUPS[0]}.sync.aligned.shared::cta.b32"]
    if T.constexpr(EARLY):
        T.ptx[f"tcgen05.relinquish_alloc_permit.cta_group::{GROUPS[0]}.sync.aligned"]()
    columns: T.uint32 = T.uint32(TAKEN[0] // 2)
    columns = columns * T.uint32(2)
    alloc(slot.ptr_to([0]), columns)  # the allocation
    if T.constexpr(len(TAKEN) > 1):
        alloc(slot.ptr_to([0]), T.uint32(TAKEN[1]))  # the second allocation
    address = T.cuda.get_tmem_addr(T.uint32(0), 0, COLUMN)
    T.ptx["tcgen05.ld.sync.aligned.32x32b.x2.b32"](values[0], values[1], address)  # the read
    T.ptx.tcgen05.wait__ld.sync.aligned()
    out[T.cuda.thread_idx("x")] = values[0] + values[1]
    dealloc = T.ptx[f"tcgen05.dealloc.cta_group::{GROUPS[1]}.sync.aligned.b32"]
    if T.constexpr(len(FREED) > 0):
        dealloc(slot[0], T.uint32(FREED[0]))  # the deallocation
    if T.constexpr(len(FREED) > 1):
        dealloc(slot[0], T.uint32(FREED[1]))


TWO = {"TAKEN": (256, 256), "FREED": (256, 256)}


@pytest.mark.parametrize(
    ("twin", "fault", "marker", "message"),
    [
        ({}, {"arch": "sm_90a"}, "the allocation", "such as sm_100a, not sm_90a"),
        ({"arch": "sm_103a"}, {"arch": "sm_100"}, "the allocation", "not sm_100 "),
        ({}, {"arch": "sm_120a"}, "the allocation", "not sm_120a"),
        ({}, {"TAKEN": (96,)}, "the allocation", "a power of two from 32 to 512, not 96"),
        ({}, {"TAKEN": (16,)}, "the allocation", "not 16"),
        ({}, {"FREED": (1024,)}, "the deallocation", "not 1024"),
        (
            {},
            {"GROUPS": (1, 2)},
            "the deallocation",
            r"cta_group::2, but .* line \d+ is cta_group::1",
        ),
        ({"GROUPS": (2, 2)}, {"CLUSTER": 3}, "the allocation", "the cluster has 3"),
        ({}, {"EARLY": True}, "the allocation", "cannot allocate after"),
        (TWO, {"TAKEN": (512, 256)}, "the second allocation", "wait for ever: it makes 768"),
        ({"COLUMN": 510}, {"COLUMN": 511}, "the read", "reaches column 512"),
    ],
)
def test_faulty_tensor_memory(twin, fault, marker, message):
    twins.assert_refused(manage, BLACKWELL | twin, fault, __file__, marker, message)


@pytest.mark.parametrize(
    ("twin", "fault", "marker", "message"),
    [
        ({}, {"FREED": ()}, "the allocation", "never freed"),
        ({}, {"FREED": (64,)}, "the allocation", "128 columns of tensor memory are allocated"),
        (TWO, {"FREED": (256,)}, "the second allocation", "and only 256 freed"),
    ],
)
def test_tensor_memory_that_is_not_freed(twin, fault, marker, message):
    twins.assert_refused(manage, BLACKWELL | twin, fault, __file__, marker, message)


BF16 = {"d_dtype": "float32", "a_dtype": "bfloat16", "b_dtype": "bfloat16", "K": 16}
FP8 = {"d_dtype": "float32", "a_dtype": "float8_e4m3fn", "b_dtype": "float8_e5m2", "K": 32}
INT8 = {"d_dtype": "int32", "a_dtype": "int8", "b_dtype": "uint8", "K": 32}
E8M0 = {"sfa_dtype": "float8_e8m0fnu", "sfb_dtype": "float8_e8m0fnu"}
E4M3 = {"sfa_dtype": "float8_e4m3fn", "sfb_dtype": "float8_e4m3fn"}
FP4 = {"d_dtype": "float32", "a_dtype": "float4_e2m1fn", "b_dtype": "float4_e2m1fn", "K": 64}
ONE, PAIR = "cta_group::1.kind::", "cta_group::2.kind::"
MXFP8, MXFP4 = "mxf8f6f4.block_scale.block32", "mxf4.block_scale.block32"


def fields(*parts, **more):
    given = {"M": 128, "N": 128, "trans_a": False, "trans_b": False}
    for part in (*parts, more):
        given |= part
    return {"DESCRIPTOR": tuple(given.items())}


SQUARE = fields(BF16)


def encoder(descriptor):
    scaled = "sfa_dtype" in dict(descriptor)
    return getattr(T.cuda.tcgen05, "encode_instr_descriptor" + "_block_scaled" * scaled)


def commit(form):
    group = f"cta_group::{2 if PAIR in form else 1}"
    return T.ptx[
        f"tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64"
    ]


def last_operands(form, tmem):
    if "block_scale" in form:
        return tmem, tmem, True
    return (
        (True, T.uint64(0)) if form.startswith("ws") else (*[0] * (8 if "::2" in form else 4), True)
    )


@T.jit
def multiply(
    tmem: T.uint32,
    trips: T.int32,
    *,
    FORM: T.constexpr = ONE + "f16",
    DESCRIPTOR: T.constexpr = SQUARE["DESCRIPTOR"],
    OFFSET: T.constexpr = 0,
    SWIZZLE: T.constexpr = 3,
    MASK: T.constexpr = 3,
):
    """The instruction descriptor is built or given as a number, and then used in a loop."""
    T.device_entry(launch=Config(grid=2, block=32, cluster=2))
    tile = T.alloc_shared((4096,), "uint8", align=1024)
    barrier = T.alloc_shared((1,), "uint64", align=8)
    matrix = T.alloc_local((1,), "uint64")
    instruction = T.alloc_local((1,), "uint32")
    instruction[0] = T.uint32(0)
    if T.constexpr(isinstance(DESCRIPTOR, int)):
        instruction[0] = T.uint32(DESCRIPTOR)
    else:
        encoder(DESCRIPTOR)(instruction.ptr_to([0]), **dict(DESCRIPTOR))  # the descriptor
    mma = T.ptx[f"tcgen05.mma.{FORM}"]
    for k in range(trips):
        T.cuda.tcgen05.encode_matrix_descriptor(  # the matrix
            matrix.ptr_to([0]), tile.ptr_to([k * 32 + OFFSET]), ldo=0, sdo=64, swizzle=SWIZZLE
        )
        mma(tmem, matrix[0], matrix[0], instruction[0], *last_operands(FORM, tmem))  # the MMA
    commit(FORM)(barrier.ptr_to([0]), T.uint16(MASK))  # the commit


def form(text, *parts, **more):
    return {"FORM": text, **fields(*parts, **more)}


@pytest.mark.parametrize(
    ("twin", "fault", "message"),
    [
        ({}, fields(BF16, M=96), "M of .* must be 64 or 128, not 96"),
        ({}, fields(BF16, N=260), "N of .* must be a multiple of 8 up to 256, not 260"),
        ({}, fields(BF16, K=32), "K of .* must be 16, not 32"),
        ({}, fields(BF16, n_cta_groups=3), "must be 1 or 2, not 3"),
        ({}, fields(BF16, d_dtype="float16"), "no kind .* multiplies bf16 by bf16 into f16"),
        ({}, fields(BF16, b_dtype="int8"), "no kind .* multiplies bf16 by s8"),
        ({}, fields(BF16, sat_d=True), "only kind::i8 can saturate"),
        (form(ONE + "i8", INT8, N=24, sat_d=True), fields(INT8, N=40), "8, 24 or a multiple of 16"),
        (form(ONE + "i8", INT8), fields(INT8, neg_a=True), "integers cannot be negated"),
        (form(ONE + "f8f6f4", FP8, N=8), fields(FP8, N=8, trans_b=True), "transposed B of 8 bits"),
        (form(ONE + MXFP4, FP4, E8M0), fields(FP4, E8M0, trans_a=True), "cannot be transposed"),
        (form(ONE + MXFP8, FP8, E8M0), fields(FP8, E4M3), "no kind .* with e4m3 scales"),
        (form(ONE + MXFP8, FP8, E8M0), fields(FP8, E8M0, M=64), "must be 128, not 64"),
        (form(ONE + MXFP8, FP8, E8M0), fields(FP8, E8M0, sfb_dtype="float8_e4m3fn"), "one type"),
    ],
)
def test_a_descriptor_that_no_mma_takes(twin, fault, message):
    twins.assert_refused(multiply, BLACKWELL | twin, fault, __file__, "the descriptor", message)


def number(encode, *arguments, **options):
    return {"DESCRIPTOR": encode(*arguments, trans_a=False, trans_b=False, **options)}


BF16_BITS = number(stock_dense, 256, 64, 16, "float32", "bfloat16", "bfloat16", cta_group=2)
FP8_TYPES = ("float32", "float8_e4m3fn", "float8_e4m3fn")
FP8_BITS = number(stock_dense, 128, 64, 32, *FP8_TYPES)
MXFP8_BITS = number(stock_scaled, 128, 64, 32, *FP8_TYPES, "float8_e8m0fnu")
NVFP4 = "mxf4nvf4.block_scale.block"
TRANSPOSED_FP4 = {"FORM": ONE + MXFP8, "DESCRIPTOR": 0x8C11480}
K96 = {"arch": "sm_103a", **form(PAIR + MXFP4, FP4, E8M0, M=256, K=96, n_cta_groups=2)}


@pytest.mark.parametrize(
    ("twin", "fault", "message"),
    [
        # Read as kind::f8f6f4, these bits would say e5m2.
        ({}, {"FORM": ONE + "f8f6f4"}, "kind::f8f6f4 cannot multiply bf16 by bf16 into f32"),
        ({}, fields(BF16, K=32, is_sparse=True), "says that A is sparse"),
        (fields(BF16, N=24), {"FORM": PAIR + "f16"}, "a multiple of 16 up to 256, not 24"),
        (form(f"ws.{ONE}f16", BF16, M=32), {"FORM": ONE + "f16"}, "64 or 128, not 32"),
        (form(f"ws.{ONE}f16", BF16, M=32), fields(BF16, N=96), "64, 128 or 256, not 96"),
        (form(f"{ONE}{NVFP4}16", FP4, E4M3), {"FORM": f"{ONE}{NVFP4}32"}, "e4m3 scales need"),
        (K96, BLACKWELL, "K = 96 needs sm_103a or sm_107a, not sm_100a"),
        ({"FORM": PAIR + "f16", **BF16_BITS}, {"FORM": ONE + "f16"}, "64 or 128, not 256"),
        ({"FORM": PAIR + "f16", **BF16_BITS}, {"FORM": PAIR + "tf32"}, "multiply type 1 by type 1"),
        ({"FORM": ONE + "f8f6f4", **FP8_BITS}, {"FORM": ONE + "i8"}, "u8 by u8 into f32"),
        ({"FORM": ONE + "f8f6f4", **FP8_BITS}, MXFP8_BITS, "with e8m0 scales"),
        ({"FORM": ONE + MXFP8, **MXFP8_BITS}, FP8_BITS, "with e4m3 scales"),
        # Transposed fp4 depends on the kind. The first is a descriptor that Triton makes.
        (TRANSPOSED_FP4, {"FORM": ONE + MXFP4, "DESCRIPTOR": 0x8C10480}, "cannot be transposed"),
        (form(ONE + MXFP8, FP4, E8M0, K=32, trans_a=True), {"FORM": ONE + MXFP4}, "64 or 96, not"),
    ],
)
def test_a_descriptor_that_contradicts_its_mma(twin, fault, message):
    twins.assert_refused(multiply, BLACKWELL | twin, fault, __file__, "the MMA", message)


@pytest.mark.parametrize(
    ("fault", "marker", "message"),
    [
        ({"OFFSET": 8}, "the matrix", "aligned to 16 bytes, and lies 8 bytes past"),
        ({"SWIZZLE": 128}, "the matrix", "swizzle must be 0 .* not 128"),
        ({"MASK": 4}, "the commit", "names block 2 of a cluster of 2"),
    ],
)
def test_a_faulty_operand(fault, marker, message):
    twins.assert_refused(multiply, BLACKWELL, fault, __file__, marker, message)
