"""`Kernel.check`: its options, and the calls that it emulates."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tirx_triton.emulator.checking import Checker, SharedTensors
from tirx_triton.errors import ArgumentError, EmulationError
from tirx_triton.report import Block, Report
from tirx_triton.runtime.emulation import Emulation
from tirx_triton.runtime.variants import AsWritten


def _by_kernel(blocks: object, names: list[str]) -> dict[str, list[Block]]:
    def listed(given: object) -> list[Block]:
        if isinstance(given, Iterable) and (found := list(given)):
            return found
        raise ArgumentError(f"blocks: expected some blocks, such as [0, -1], got {given!r}")

    if not isinstance(blocks, Mapping):
        return {} if blocks is None else dict.fromkeys(names, listed(blocks))
    if unknown := [name for name in blocks if name not in names]:
        raise ArgumentError(f"blocks: there is no kernel {unknown[0]!r}, only {names}")
    return {name: listed(given) for name, given in blocks.items()}


def check(
    kernel: Any, args: Sequence[object], blocks: object, budget: int, strict: bool, after: Any
) -> Report:
    """`kernel` is a Kernel, and the others are as for its method."""
    if not isinstance(budget, int | float) or not budget >= 1:
        raise ArgumentError(f"budget: expected a positive number, got {budget!r}")
    if not isinstance(after, tuple | list) or (after and not hasattr(after[0], "_to_check")):
        raise ArgumentError("after: expected a tuple of a kernel and its arguments")
    calls: list[tuple[Any, Sequence[object], dict[str, list[Block]]]] = []
    if after:
        earlier, its_args = after[0]._to_check(tuple(after[1:]))
        calls.append((earlier, its_args, {}))
    calls.append((kernel, args, _by_kernel(blocks, kernel._kernel_names)))
    checker = Checker(budget=budget, strict=strict)
    checker.may_be_followed = len(calls) > 1 or len(kernel._kernel_names) > 1
    emulation = Emulation(
        {},
        [argument for _, arguments, _ in calls for argument in arguments],
        alignment=max(each._alignment for each, _, _ in calls),
        scratch=True,
        checker=checker,
    )
    try:
        for each, arguments, chosen in calls:
            checker.blocks = chosen
            checker.shared_tensors = {
                name: SharedTensors(binary.shared_views, binary.shared_uses)
                for name, binary in each._artifact.binaries.items()
            }
            emulation.start_call(each._modules)
            each._emulate(AsWritten(emulation, each._artifact), arguments)
    except EmulationError as error:
        return checker.report(error)
    finally:
        emulation.finish()
    return checker.report()
