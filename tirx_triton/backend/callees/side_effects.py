"""Reads from a callee's inlined TTIR what it does, and to which of its arguments."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tirx_triton.backend.llvm.callees import RESULT
from tirx_triton.ir.ops import CallEffects, Effect
from tirx_triton.ptx.effects import of_inline

_PURE_DIALECTS = ("arith.", "math.", "ub.")
_CARRIERS = frozenset(
    "tt.addptr tt.advance tt.bitcast tt.broadcast tt.expand_dims tt.make_tensor_ptr tt.reshape "
    "tt.splat tt.trans ttg.convert_layout".split()
)
_PURE = frozenset(
    "builtin.module cf.br cf.cond_br tt.clampf tt.fp_to_fp tt.func tt.make_range "
    "tt.mulhiui tt.precise_divf tt.precise_sqrt tt.return".split()
)
_ACCESSES = {
    "tt.store": Effect.WRITES,
    "tt.atomic_store": Effect.WRITES | Effect.SYNCHRONISES,
    **dict.fromkeys(("tt.load", "ttg.async_copy_global_to_local"), Effect.READS),
    **dict.fromkeys(("tt.atomic_load", "tt.atomic_poll"), Effect.READS | Effect.SYNCHRONISES),
    **dict.fromkeys(
        ("tt.atomic_rmw", "tt.atomic_cas"), Effect.READS | Effect.WRITES | Effect.SYNCHRONISES
    ),
}
_OBSERVERS = ("tt.get_program_id", "tt.get_num_programs")
# These are not safe to run on values that the kernel would have kept from them.
_LOOPS = ("scf.for", "scf.while")
_DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
_ASM = "tt.elementwise_inline_asm"
_SYSTEM_ATOMIC = re.compile(r"\btt\.atomic_\w+ [\w, ]*\bsys\b")
_ELSEWHERE = -1  # stands for any address that no argument gave


def of(module: Any, pointers: Sequence[bool]) -> CallEffects:
    """`pointers` says which arguments are pointers."""
    tracer = _Tracer()
    module.walk(tracer.visit)  # an op comes after those in its regions
    function = module.get_function(module.get_entry_func_name())
    positions = {function.args(n).id(): n for n, is_pointer in enumerate(pointers) if is_pointer}
    read, written, escaped = map(tracer.origins, (tracer.read, tracer.written, tracer.escaped))
    peers = Effect.AWAITS_PEERS if _SYSTEM_ATOMIC.search(str(module)) else Effect.PURE
    return CallEffects(
        tracer.effects | peers,
        written=frozenset(positions[value] for value in written & positions.keys()),
        escaped=frozenset(positions[value] for value in escaped & positions.keys()),
        hidden_writes=_ELSEWHERE in written,
        read=frozenset(positions[value] for value in read & positions.keys()),
    )


class _Tracer:
    def __init__(self) -> None:
        self.effects = Effect.PURE
        self.read: set[int] = set()
        self.written: set[int] = set()
        self.escaped: set[int] = set()
        self._addresses: set[int] = set()  # integers that are a pointer's very bits
        self._made_from: defaultdict[int, set[int]] = defaultdict(set)
        # A region -> its block's arguments, and what its terminator passes on.
        self._regions: dict[int, tuple[list[int], list[int]]] = {}

    def origins(self, values: Iterable[int]) -> set[int]:
        reached = set(values)
        pending = list(reached)
        while pending:
            new = self._made_from[pending.pop()] - reached
            reached |= new
            pending += new
        return reached

    def visit(self, op: Any) -> None:
        name = op.get_name()
        values = [op.get_operand(n) for n in range(op.get_num_operands())]
        outputs = [op.get_result(n) for n in range(op.get_num_results())]
        operands, results = ([value.id() for value in each] for each in (values, outputs))
        addresses = [value.id() for value in values if _is_address(value)]
        if name in _LOOPS:
            self.effects |= Effect.ACTS
        if name.startswith("scf."):
            self._control_flow(op, name, operands, results)
            return
        if name in _CARRIERS or name == "arith.select":
            for result in results:
                self._made_from[result].update(addresses)
            return
        for output in filter(_is_address, outputs):
            self._made_from[output.id()].add(_ELSEWHERE)
        if effects := _ACCESSES.get(name):
            self.effects |= effects
            self.read.update(addresses[:1] if Effect.READS in effects else ())
            self.written.update(addresses[:1] if Effect.WRITES in effects else ())
            self.escaped.update(addresses[1:] if Effect.WRITES in effects else ())
            return
        if name == _ASM:
            self._asm(op, values)
        else:
            self.effects |= _effects(op, name)
        if name == "tt.ptr_to_int":
            self._addresses.update(results)
            self._made_from[results[0]].update(addresses)
        # An address that goes anywhere else is lost from sight.
        self.written.update(addresses)
        self.escaped.update(addresses)

    def _asm(self, op: Any, values: list[Any]) -> None:
        """`is_pure=True` is often said of a shuffle or a special register, so read the text too."""
        constraints = [each.strip() for each in op.get_str_attr("constraints").split(",")]
        places = [n for n, each in enumerate(constraints) if not each.startswith(("=", "~"))]
        is_packed = len(places) != len(values)
        inputs = {} if is_packed else {f"${place}": n for n, place in enumerate(places)}
        pointers = {n for n, v in enumerate(values) if _is_address(v) or v.id() in self._addresses}
        uses = of_inline(op.get_str_attr("asm_string"), inputs, pointers)
        self.effects |= uses.effects if op.get_bool_attr("pure") else uses.effects | Effect.UNKNOWN
        if uses.hidden_writes or uses.written_maps or uses.written - pointers:
            self.written.add(_ELSEWHERE)
        self.written.update(values[n].id() for n in uses.written & pointers)

    def _control_flow(self, op: Any, name: str, operands: list[int], results: list[int]) -> None:
        if name in ("scf.yield", "scf.condition"):
            block = op.get_block()
            args = [block.get_argument(n).id() for n in range(block.get_num_arguments())]
            self._regions[block.get_parent().id()] = args, operands
            return
        regions = (op.get_region(n).id() for n in range(op.get_num_regions()))
        inner = [self._regions[region] for region in regions if region in self._regions]
        # Every list of carried values ends alike: only bounds and conditions come before them.
        for sources in (operands, *(passed for _, passed in inner)):
            for targets in (results, *(args for args, _ in inner)):
                for source, target in zip(sources[::-1], targets[::-1], strict=False):
                    self._made_from[target].add(source)


def _is_address(value: Any) -> bool:
    return "!tt.ptr" in str(value.get_type())


def _effects(op: Any, name: str) -> Effect:
    if name == "tt.extern_elementwise":
        symbol = op.get_str_attr("symbol")
        known = symbol.startswith(RESULT) or (
            symbol.startswith("__nv_") and op.get_bool_attr("pure")
        )
        return Effect.PURE if known else Effect.UNKNOWN
    if name in _DIVISIONS:
        return Effect.ACTS
    if name in _OBSERVERS:
        return Effect.OBSERVES
    return Effect.PURE if name in _PURE or name.startswith(_PURE_DIALECTS) else Effect.UNKNOWN
