"""Compiles each case's function, and gives `check` its inputs."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import tirx_triton

from .cases import Case, View, restore


class Outcome(NamedTuple):
    status: str
    text: str


def load_cases(paths: list[Path]) -> list[Case]:
    """Tests that make the same call share a case."""
    cases: dict[str, Case] = {}
    for path in paths:
        for case in pickle.loads(path.read_bytes()):
            cases.setdefault(case.identity(), case).claims |= case.claims
    return list(cases.values())


def _argument(param: Any, value: Any, rooms: list[torch.Tensor]) -> Any:
    if not isinstance(value, View):
        return value
    if param["kind"] != "tensor":
        return value.address
    room = next(room for room in rooms if 0 <= value.address - room.data_ptr() < len(room))
    name = param["dtype"].replace("float4_e2m1fn", "float4_e2m1fn_x2")
    dtype = getattr(torch, name, None) or getattr(torch, f"uint{8 * value.itemsize}")
    start = value.address - room.data_ptr()
    elements = room[start : start + (len(room) - start) // 16 * 16].view(dtype)
    declared = param.get("shape", [None])
    if all(isinstance(extent, int) for extent in declared) and param["compact"]:
        # The suite gives packed and vector types as arrays of their bytes.
        size = int(np.prod(value.shape)) * value.itemsize // dtype.itemsize
        return elements[:size].view(*declared[:-1], -1) if declared else elements[0]
    return elements.as_strided(value.shape, [step // value.itemsize for step in value.strides])


def judge(case: Case, folder: Path, budget: int, strict: bool = False) -> Outcome:
    kernel = pickle.loads((folder / f"{case.kernel}.kernel").read_bytes())
    if isinstance(kernel, str):
        return Outcome("not compiled", kernel)
    inputs, rooms = restore(case)
    try:
        arguments = [
            _argument(param, inputs[_name(param["name"], inputs)], rooms)
            for param in kernel._function["params"]
        ]
        with tirx_triton.emulation():
            report = kernel.check(*arguments, blocks=case.blocks, budget=budget, strict=strict)
    except (KeyError, RuntimeError, tirx_triton.ArgumentError) as error:
        return Outcome("not run", str(error))
    kinds = {finding.kind for finding in report.errors}
    if not (kinds or strict) and {"same value", "warp in step"} & {h.kind for h in report.hints}:
        return judge(case, folder, budget, strict=True)
    status = "clean" if not kinds else "strict" if strict else "error"
    if kinds and kinds <= {"cut short", "not modelled"}:
        status = "cut short"
    return Outcome(status, str(report))


def _name(param: str, inputs: dict[str, Any]) -> str:
    """A handle's input goes by the name of the buffer that is matched to it."""
    return param if param in inputs else param.removesuffix("_handle").removesuffix("_ptr")
