"""Compiles a kernel's Triton callees for what is known of their arguments, and gives them to it.

Triton vectorises and pipelines accesses only if it knows sizes and addresses to be multiples of 16,
and strides to be 1. It compiles for each combination of those facts. A kernel with a `block_call`
gets variants for two: all that change its callees' accesses to global memory, and only those that
change their loads.
"""

from __future__ import annotations

import hashlib
import math
import re
from dataclasses import replace
from typing import NamedTuple

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.analysis.integers import power_of_two_factor
from tirx_triton.analysis.launches import SHARED_FIELD, dynamic_shared_bytes
from tirx_triton.backend.callees import registry
from tirx_triton.backend.llvm import callee_floats, callees, parsing
from tirx_triton.errors import CompileError, Diagnostic, errors_at
from tirx_triton.ir import ops, types
from tirx_triton.ir.arch import SWIZZLE_PERIOD, WIDEST_ACCESS
from tirx_triton.ir.ops import Addresses
from tirx_triton.optimiser.facts import Facts
from tirx_triton.optimiser.search import Search
from tirx_triton.passes import sites
from tirx_triton.passes.triton_calls import BLOCK_CALL, THREAD_CALL

_LOADS = r"(?:ld\.global|cp\.async)[\w.:]*|= load [^,]*, ptr addrspace\(1\)"
_ACCESSES = rf"{_LOADS}|(?:st|atom|red)\.global[\w.:]*|store <\d+ x \w+>"


def link(search: Search) -> None:
    kernel = search.kernel
    if registry.is_empty() or not sites.calls(kernel.functions, THREAD_CALL, BLOCK_CALL):
        return
    linker = _Linker(kernel, [site.node for site in search.sites])
    for variant in kernel.variants:
        linker.link(variant.kernel, Facts())
    if search.keeps and (calls := sites.calls(kernel.functions, BLOCK_CALL)):
        remark = Diagnostic("block_call is compiled for what the host has tested", calls[0][1])
        for facts in _worthwhile(search, linker):
            linker.link(copy := replace(kernel, remarks=(remark,)), facts)
            search.add(copy, facts)
            kernel.remarks = ()
    linker.link(kernel, Facts())


def _worthwhile(search: Search, linker: _Linker) -> list[Facts]:
    def found(pattern: str, facts: Facts) -> object:
        texts = linker.libraries(search.kernel, facts)
        return [sorted(re.findall(pattern, text)) for text in texts]

    def fewest(pattern: str, facts: Facts) -> Facts:
        best = found(pattern, facts)
        return search.fewest(facts, lambda fewer: found(pattern, fewer) == best, weaken=False)

    every = search.every_fact()
    if found(_ACCESSES, every) == found(_ACCESSES, Facts()):
        return []
    for_accesses = fewest(_ACCESSES, every)
    for_loads = fewest(_LOADS, for_accesses)
    return [for_accesses] if for_loads in (Facts(), for_accesses) else [for_accesses, for_loads]


class _Linked(NamedTuple):
    symbol: str
    llvm_ir: str
    shared_bytes: int


class _Linker:
    """Serves one kernel and its variants, which share their launches."""

    def __init__(self, kernel: ir.Kernel, launches: list[ir.Launch]) -> None:
        self._kernel, self._launches = kernel, launches
        self._offset = _free_offset(launches)
        self._shared_bytes = 0
        self._compiled: dict[object, _Linked] = {}

    def libraries(self, kernel: ir.Kernel, facts: Facts) -> list[str]:
        """The code of each of its calls, if these facts held."""
        knowledge, found = _Knowledge(kernel, facts), []
        for call, loc in sites.calls(kernel.functions, THREAD_CALL, BLOCK_CALL):
            with errors_at(loc):
                found.append(self._callee(call, knowledge).llvm_ir)
        return found

    def link(self, kernel: ir.Kernel, facts: Facts) -> None:
        sites.own_helpers(kernel)
        kernel.libraries += tuple(dict.fromkeys(self.libraries(kernel, facts)))
        knowledge = _Knowledge(kernel, facts)

        def named(call: ir.Call) -> ir.Call:
            if call.op not in (THREAD_CALL, BLOCK_CALL):
                return call
            linked = self._callee(call, knowledge)
            self._shared_bytes = max(self._shared_bytes, linked.shared_bytes)
            return replace(call, attrs={**call.attrs, "symbol": linked.symbol})

        sites.rewrite(kernel, named)
        if self._shared_bytes and self._offset is not None:
            size = ir.Const(types.INT32, self._offset + self._shared_bytes)
            for launch in self._launches:
                launch.fields = {**launch.fields, SHARED_FIELD: size}

    def _callee(self, call: ir.Call, knowledge: _Knowledge) -> _Linked:
        args = call.args if call.op == BLOCK_CALL else ()
        divisors = tuple(map(knowledge.divisor, args))
        ones = frozenset(position for position, arg in enumerate(args) if knowledge.is_one(arg))
        key = (call.attrs["unit"], divisors, ones)
        if key not in self._compiled:
            self._compiled[key] = self._compile(call, divisors, ones)
        return self._compiled[key]

    def _compile(self, call: ir.Call, divisors: tuple[int, ...], ones: frozenset[int]) -> _Linked:
        compiled = call.attrs["unit"].compile(divisors, ones)
        if compiled.uses_tensor_memory and _gives_up_tensor_memory(self._kernel):
            raise CompileError(
                f"{call.attrs['function']} allocates tensor memory, which a kernel cannot do after "
                "tcgen05.relinquish_alloc_permit"
            )
        digest = hashlib.sha256(f"{call.op} {compiled.llvm_ir}".encode()).hexdigest()
        symbol, module = f"tirx_triton_{digest[:16]}", parsing.parse(compiled.llvm_ir)
        pure, per_block = not ops.of_call(call).effects, call.op == BLOCK_CALL
        callees.make_function(module, symbol, pure=pure, per_block=per_block)
        if not per_block:
            callee_floats.follow_options(module, self._kernel.options)
        if compiled.shared_bytes:
            callees.place_shared_memory(module, compiled.shared_bytes, self._offset)
        return _Linked(symbol, str(module), compiled.shared_bytes)


def _free_offset(launches: list[ir.Launch]) -> int | None:
    """Where the kernel's own dynamic shared memory has ended in every launch, if that is known."""
    size = dynamic_shared_bytes(launches)
    return None if size is None else size + -size % SWIZZLE_PERIOD


def _gives_up_tensor_memory(kernel: ir.Kernel) -> bool:
    nodes = (node for function in kernel.functions for node in ir.statements(function.body))
    return any(isinstance(node, ir.Ptx) and "relinquish" in node.opcode for node in nodes)


class _Knowledge:
    """What Triton's own launch would see in the values of a call's arguments."""

    def __init__(self, kernel: ir.Kernel, facts: Facts) -> None:
        nodes = (node for function in kernel.functions for node in ir.walk(function.body))
        self._definitions, self._ones = Definitions(nodes), facts.ones
        self._alignments = {**kernel.alignments, **facts.multiples}
        for param, factor in facts.multiples.items():
            if param.type.is_integer:
                factors = ir.Var(param.type, "quotient"), ir.Const(param.type, factor)
                self._definitions.values[param] = ir.Call(param.type, "mul", factors)

    def is_one(self, value: ir.Expr) -> bool:
        match self._definitions.origin(value):
            case ir.Call(op="cast", args=[inner]) if value.type.is_integer:
                return self.is_one(inner)
            case origin:
                return origin in self._ones

    def divisor(self, value: ir.Expr) -> int:
        """A power of two that divides an integer, or the address in a pointer."""
        if value.type.is_integer:
            return min(power_of_two_factor(self._definitions, value), WIDEST_ACCESS)
        if not value.type.is_address:
            return 1
        match base := self._definitions.origin(value):
            case ir.Call(op="address_of", args=[ir.Load(tensor=tensor, index=index)]):
                step = self.divisor(index) * tensor.dtype.bits * tensor.dtype.lanes // 8
                return math.gcd(self.divisor(tensor), max(step, 1))
            case ir.Call(args=[inner, offset]) if ops.of_call(base).addresses is Addresses.MOVES:
                return math.gcd(self.divisor(inner), self.divisor(offset))
            case ir.Tensor() if base.scope != "global":
                raise CompileError(
                    f"{base.name} is in {base.scope} memory, and Triton's pointers are global"
                )
            case ir.Var():
                return math.gcd(self._alignments.get(base, 1), WIDEST_ACCESS)
        return 1
