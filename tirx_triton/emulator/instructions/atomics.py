"""atom and red. Threads that share an address take effect in the order of their numbers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tirx_triton.ptx.operands import parse_operand, split_operands
from tirx_triton.ptx.scalars import DTYPES, FLOATS, Array, split

from .. import ram
from ..decoder import Instruction, Reader, rule
from ..errors import unmodelled
from ..floats import FORMATS
from ..observer import Access, Operation
from ..program import Action
from ..spaces import WINDOW_SHIFT, check_resident, translate
from ..wave import Threads
from .floating import extremum
from .movement import skip_cache_hints, vector_length

Combine = Callable[..., Array]
_APART = 16  # The most steps between the halves of a store of part of a byte.


def _compare_and_swap(old: Array, expected: Array, new: Array) -> Array:
    return np.where(old == expected, new, old)


FOLDS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
OPERATIONS: dict[str, Combine] = {
    **FOLDS,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": _compare_and_swap,
}


def combiner(name: str, kind: str, flush: bool = False) -> Combine:
    """How an operation makes the new value in memory from the old one and its operands."""
    if kind not in FLOATS:
        return OPERATIONS[name]
    if name not in ("add", "min", "max"):
        raise unmodelled(f"the atomic .{name} of .{kind}")
    form = FORMATS[kind]

    def combine(old: Array, operand: Array) -> Array:
        a, b = form.decode(old), form.decode(operand)
        if flush:
            result = form.flush(form.flush(a) + form.flush(b))
        else:
            result = a + b if name == "add" else extremum(name, a, b)
        return form.encode(result).view(old.dtype)

    return combine


def update(hosts: Array, combine: Combine, *operands: Array) -> Array:
    """Apply `combine` at each address in turn, and return the values that it replaced."""
    dtype = operands[0].dtype
    order = np.argsort(hosts, kind="stable")
    ordered = hosts[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    lengths = np.diff(starts, append=len(hosts))
    current = ram.load(ordered[starts], dtype.itemsize).view(dtype)
    old = np.empty(len(hosts), dtype)
    if isinstance(combine, np.ufunc) and len(starts) < lengths.max():
        for run, (start, length) in enumerate(zip(starts, lengths, strict=True)):
            turn = order[start : start + length]
            chain = np.concatenate([current[run : run + 1], operands[0][turn]])
            chain = combine.accumulate(chain, dtype=dtype)
            old[turn], current[run] = chain[:-1], chain[-1]
    else:
        runs = np.arange(len(starts))
        for depth in range(lengths.max()):
            runs = runs[lengths[runs] > depth]
            turn = order[starts[runs] + depth]
            old[turn] = current[runs]
            current[runs] = combine(current[runs], *(operand[turn] for operand in operands))
    ram.store(ordered[starts], current)
    return old


def _kept_bits(op: Instruction) -> Reader | None:
    """If this is half of a store of part of a byte, a reader of the word's other bits.

    Such a store is an `and` that clears the element, and then an `or`, of one address and line.
    """
    steps, own = op.program.steps, op.step.statement
    at, is_first = steps.index(op.step), ".and." in own.opcode
    for step in steps[at + 1 : at + _APART] if is_first else steps[max(at - _APART, 0) : at][::-1]:
        other = step.statement
        if step.target or other.name in ("atom", "red"):
            clear, fill = (own, other) if is_first else (other, own)
            (*_, place, mask), (*_, again, _) = (
                ["", "", *split_operands(each.operands)] for each in (clear, fill)
            )
            is_pair = clear.opcode.replace(".and.", ".or.") == fill.opcode != clear.opcode
            if is_pair and (place, clear.loc) == (again, fill.loc) and clear.loc:
                return op.reader(parse_operand(mask), "b32")
            break
    return None


def _field(cleared: Array) -> tuple[Array, Array] | None:
    """For each word, which byte has the `cleared` bits and which they are; if one byte has all."""
    parts = split(cleared, np.uint8)
    if (np.count_nonzero(parts, axis=1) != 1).any():
        return None
    return parts.argmax(axis=1), parts.max(axis=1)


@rule("atom", "red")
def _atomic(op: Instruction) -> Action:
    order = op.order("relaxed", "gpu")
    skip_cache_hints(op)
    name, length, kind = op.choice(*OPERATIONS), vector_length(op), op.choice(*DTYPES)
    element = kind.removesuffix("x2")
    keep_subnormals = op.flag("noftz")
    write = op.dest_vector(kind, length) if op.opcode == "atom" else None
    space, address = op.address(op.space())
    kept = _kept_bits(op) if name in ("and", "or") and kind == "b32" else None
    sources = [op.source_vector(kind, length) for _ in range(2 if name == "cas" else 1)]
    # Only the adder at global memory flushes subnormals.
    in_global = combiner(name, element, flush=kind == "f32" and not keep_subnormals)
    in_shared = combiner(name, element)
    dtype, size = DTYPES[element], DTYPES[kind].itemsize * length
    offsets = np.arange(0, size, dtype.itemsize)

    def apply(threads: Threads, combine: Combine) -> None:
        field = _field(~threads.spread(kept(threads))) if kept else None
        addresses, reach = (address(threads) + field[0], 1) if field else (address(threads), size)
        verb = "store" if field else "atomic access"
        hosts = threads.spread(translate(threads, space, addresses, reach, verb))
        if space in ("cluster", "generic"):
            check_resident(threads, hosts)
        if observer := threads.wave.observer:
            operation = Operation.ATOMIC if write else Operation.REDUCTION
            access = Access(operation, space, hosts, reach, order)
            observer.access(threads, access)
            if field and name == "or":
                stored = sources[0](threads)[:, 0] >> 8 * field[0]
                observer.store_bits(threads, access, field[1], stored)
        hosts = hosts - field[0] if field else hosts
        places = (hosts[:, None] + offsets).ravel()
        operands = [split(read(threads), dtype).ravel() for read in sources]
        before = ram.load(places, dtype.itemsize)
        old = update(places, combine, *operands)
        threads.wave.changed |= before.tobytes() != ram.load(places, dtype.itemsize).tobytes()
        if write:
            threads.wave.poll(hosts)
            write(threads, old.view(DTYPES[kind]).reshape(-1, length))

    def run_generic(threads: Threads) -> None:
        windowed = threads.spread(address(threads) >> WINDOW_SHIFT != 0)
        for mask, combine in ((windowed, in_shared), (~windowed, in_global)):
            if mask.any():
                apply(threads.where(mask), combine)

    if space == "generic":
        return run_generic
    return partial(apply, combine=in_global if space == "global" else in_shared)
