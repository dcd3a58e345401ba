"""The tables of dtypes and architectures, against the libraries that they describe."""

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime.jit import mangle_type

from tirx_triton.emulator import EmulationError, Memory, Module
from tirx_triton.ir import types
from tirx_triton.ir.arch import Arch

TYPES = [types.dtype(name) for name in types.SPELLINGS]


@pytest.mark.parametrize("type", [each for each in TYPES if each.spelling.torch], ids=str)
def test_pytorch_and_triton_agree_on_a_type(type):
    theirs = getattr(torch, type.spelling.torch)
    assert theirs.itemsize == type.numpy.itemsize == -(-type.stored_bits // 8)
    assert types.spelt("torch", type.spelling.torch) is type
    if type.spelling.triton:
        pointer = mangle_type(torch.empty(1, dtype=theirs))
        assert tl.str_to_ty(pointer, None).element_ty == getattr(tl, type.spelling.triton)
        assert tl.str_to_ty(type.spelling.signature, None) == getattr(tl, type.spelling.triton)


@pytest.mark.parametrize("ptx", "f16 bf16 f32 f64 e4m3 e5m2 ue8m0 e2m3 e3m2 e2m1".split())
def test_nan_becomes_nan_or_else_the_largest_value(ptx):
    type = types.spelt("ptx", ptx)
    value = float(np.array(type.format.nan, f"u{type.numpy.itemsize}").view(type.numpy))
    assert np.isnan(value) if type.bits >= 8 else value == type.format.largest


@pytest.mark.parametrize(("name", "kilobytes"), [("sm_86", 99), ("sm_100a", 227), ("sm_107a", 327)])
def test_the_emulator_has_the_shared_memory_of_its_target(name, kilobytes):
    assert Arch.named(name).most_shared_bytes == kilobytes * 1024
    module = Module(f".version 9.0\n.target {name}\n.address_size 64\n.entry k() {{ ret; }}")
    launch = {"grid": (1, 1, 1), "block": (1, 1, 1), "params": [], "memory": Memory()}
    module.launch("k", shared_bytes=kilobytes * 1024, **launch)
    with pytest.raises(EmulationError, match=f"a block has {kilobytes * 1024}"):
        module.launch("k", shared_bytes=kilobytes * 1024 + 1, **launch)
