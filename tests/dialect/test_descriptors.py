"""tcgen05's descriptors and addresses are bit for bit stock's. They are only arithmetic."""

import itertools
import re

import harness
import pytest
import torch
from tvm_tirx.backend.cuda.cpp import descriptors as stock
from tvm_tirx.script import tirx as T

from tirx_triton import CompileError
from tirx_triton.backend import versions
from tirx_triton.dialect import mma_formats
from tirx_triton.ir.arch import Arch
from tirx_triton.lowering.descriptors import _ptx_type

SMALL_FLOATS = "float8_e4m3fn float8_e5m2 float6_e2m3fn float6_e3m2fn float4_e2m1fn".split()
E4M3, E5M2, _, E3M2, FP4 = SMALL_FLOATS
E8M0 = "float8_e8m0fnu"
# D, A, B, the scales, and K of a dense MMA.
TYPES = [
    ("float16", "float16", "float16", "", 16),
    ("float32", "bfloat16", "bf16", "", 16),
    ("float32", "tf32", "tf32", "", 8),
    ("int32", "int8", "uint8", "", 32),
    ("float16", E5M2, "float8_e4m3fnuz", "", 32),
    *(("float32", a, E3M2, scale, 32) for a in SMALL_FLOATS for scale in ("", E8M0)),
    ("float32", E4M3, E5M2, E8M0, 32),
    *(("float32", FP4, FP4, scale, k) for scale in (E8M0, E4M3) for k in (64, 96)),
]
VARIANTS = [
    {"M": 128, "N": 256},
    {"M": 256, "N": 96, "n_cta_groups": 2, "is_sparse": True},
    {"M": 128, "N": 48, "trans_a": True, "neg_b": True},
    {"M": 128, "N": 32, "trans_b": True, "neg_a": True},
    {"M": 64, "N": 8, "sat_d": True},
]


def accepted_by_stock():
    for (d, a, b, scale, k), variant in itertools.product(TYPES, VARIANTS):
        fields = {"d_dtype": d, "a_dtype": a, "b_dtype": b, "trans_a": False, "trans_b": False}
        fields |= {"K": k * (1 + variant.get("is_sparse", 0)), **variant}
        if scale:
            fields |= {"sfa_dtype": scale, "sfb_dtype": scale}
        encode = getattr(T.cuda.tcgen05, "encode_instr_descriptor" + "_block_scaled" * bool(scale))
        generate = getattr(
            stock, "codegen_cuda_tcgen05_encode_instr_descriptor" + "_block_scaled" * bool(scale)
        )
        try:
            call = encode(T.Var("target", "handle"), **fields)
            generate([call.args[0]], attrs=call.attrs)
        except (TypeError, ValueError):
            continue
        yield encode, fields


def test_instruction_descriptors_are_stocks_and_constant():
    cases = list(accepted_by_stock())
    assert len(cases) > 40

    def encode_all(out):
        for number, (encode, fields) in enumerate(cases):
            T.evaluate(encode(out.ptr_to([number]), **fields))

    @T.function
    def descriptors(out: T.Tensor((len(cases),), "uint32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        encode_all(out)

    out = torch.zeros(len(cases), dtype=torch.uint32)
    kernel = harness.run_both(descriptors, out)
    assert kernel.asm["ttgirx"].count("tirx.tcgen05.instr_descriptor") == len(cases)
    constants = re.findall(r"llvm\.mlir\.constant\((\d+) : i32\)", kernel.asm["ttgir"])
    assert set(out.tolist()) <= set(map(int, constants))


def test_every_shape_that_stock_takes_is_taken_and_read_back():
    taken = 0
    shapes = itertools.product(TYPES[2:], (1, 2), (False, True), (64, 128, 256), range(8, 265, 8))
    for (d, a, b, scale, k), group, sparse, m, n in shapes:
        k *= 1 + sparse
        shared = (False, False, group)
        try:
            if scale:
                encode = stock.encode_instr_descriptor_block_scaled_uint32
                bits = encode(m, n, k, d, a, b, scale, *shared, is_sparse=sparse)
            else:
                encode = stock.encode_instr_descriptor_dense_uint32
                bits = encode(m, n, k, d, a, b, *shared, is_sparse=sparse)
        except ValueError:
            continue
        mma = mma_formats.Described(*map(_ptx_type, (d, a, b)), m, n, k, _ptx_type(scale), sparse)
        kind = mma_formats.kind_of(mma)
        try:
            mma_formats.check(mma_formats.Form(kind, group, sparse, False), mma)
        except CompileError as error:
            raise AssertionError(mma) from error
        assert mma_formats.encode(mma) == bits
        assert mma_formats.decode(kind, bits, Arch(103)) == mma._replace(k=96 if k == 96 else None)
        taken += 1
    assert taken > 1000


def test_matrix_descriptors_and_addresses_from_values_known_at_run_time():
    @T.function
    def build(
        fields: T.Tensor((32, 4), "int32"),
        matrices: T.Tensor((32, 2), "uint64"),
        words: T.Tensor((32, 2), "uint32"),
    ):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
        tile = T.alloc_shared((4096,), "uint8", align=1024)
        i = T.cuda.thread_idx("x")
        encode = T.cuda.tcgen05.encode_matrix_descriptor
        encode(matrices.ptr_to([i, 0]), tile.ptr_to([i * 16]), fields[i, 0], fields[i, 1], i % 7)
        encode(matrices.ptr_to([i, 1]), tile.ptr_to([1024]), 1, 64, 4)
        words[i, 0] = T.cuda.get_tmem_addr(T.uint32(fields[i, 0]), fields[i, 1], fields[i, 2])
        words[i, 1] = T.uint32(fields[i, 3])
        T.cuda.runtime_instr_desc(words.ptr_to([i, 1]), T.uint32(i % 4))

    fields = torch.randint(-(2**30), 2**30, (32, 4), dtype=torch.int32)
    matrices, words = torch.zeros(32, 2, dtype=torch.uint64), torch.zeros(32, 2, dtype=torch.uint32)
    harness.run_both(build, fields, matrices, words)
    assert matrices[0, 1].item() >> 16 << 16 == stock.encode_smem_descriptor_base_uint64(1, 64, 4)


@pytest.mark.parametrize(("arch", "extended"), [("sm_100a", 0), ("sm_107a", 1)])
def test_sm_107_has_longer_addresses_and_its_own_sparsity_version(arch, extended):
    if extended and versions.VERSION < (3, 9):
        pytest.skip("sm_107 needs Triton 3.9")
    fields = {"d_dtype": "float32", "a_dtype": FP4, "b_dtype": FP4, "M": 128, "N": 128, "K": 128}
    fields |= {"sfa_dtype": E8M0, "sfb_dtype": E8M0, "trans_a": False, "trans_b": False}

    @T.function
    def build(matrix: T.Tensor((1,), "uint64"), instruction: T.Tensor((1,), "uint32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        tile = T.alloc_shared((1024,), "uint8", align=1024)
        far = T.ptr_byte_offset(tile.data, 300 * 1024, ty=tile.data.ty)
        T.cuda.tcgen05.encode_matrix_descriptor(matrix.data, far, 0x4001, 0x4002, 0)
        T.cuda.tcgen05.encode_instr_descriptor_block_scaled(
            instruction.data, **fields, is_sparse=True
        )

    matrix, instruction = torch.zeros(1, dtype=torch.uint64), torch.zeros(1, dtype=torch.uint32)
    harness.compile(build, arch=arch).emulate(matrix, instruction)
    assert matrix.item() >> 14 == (1 << 46 | 2 << 32 | 1 << 16 | extended * 0x40004000) >> 14
    assert instruction.item() == 0x8A00484 | extended << 12
