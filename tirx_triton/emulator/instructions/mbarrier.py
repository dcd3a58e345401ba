"""mbarriers, and the asynchronous work that completes on them.

Such work is done only when a thread waits for its phase, or when nothing else can run. A kernel
that does not wait for it therefore sees stale data.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tirx_triton.ir.arch import RESERVED_SHARED_BYTES
from tirx_triton.ptx.scalars import Array

from ..decoder import Instruction, Reader, rule
from ..diagnostics import error_at
from ..errors import Fault
from ..observer import Access, BarrierObserver, Completion, Operation
from ..program import Action, Step
from ..spaces import check_resident, translate
from ..wave import Threads, Unit, Wave

_MAX_COUNT = 2**20 - 1
_NO_REPORT = np.zeros(1, bool)


class Signal(NamedTuple):
    """Work to do, and what its completion then tells a barrier."""

    work: Callable[[], None]
    nbytes: int
    arrivals: int
    step: Step
    thread: int
    tell_observer: Completion | None


@dataclass
class Mbarrier:
    name: str
    expected: int
    pending: int
    observer: BarrierObserver | None
    phase: int = 0
    promised: int = 0  # Bytes in this phase: by expect_tx, and by the copies that completed.
    delivered: int = 0
    signals: deque[Signal] = field(default_factory=deque)
    last_copy: Signal | None = None

    def update(self, *, promised: int = 0, delivered: int = 0, arrivals: int = 0) -> None:
        if arrivals > self.pending:
            raise Fault(
                self.mismatch()
                if self.pending == 0
                else f"{arrivals} arrivals at {self.name}, which awaits only {self.pending}"
            )
        self.promised += promised
        self.delivered += delivered
        self.pending -= arrivals
        if self.pending == 0 and self.promised == self.delivered:
            if self.observer:
                self.observer.complete_phase()
            self.phase += 1
            self.pending, self.promised, self.delivered = self.expected, 0, 0

    def mismatch(self) -> str:
        return (
            f"expect_tx mismatch: phase {self.phase} of {self.name} expects {self.promised} bytes, "
            f"but copies delivered {self.delivered}"
        )


class Mbarriers(Unit):
    def __init__(self, wave: Wave) -> None:
        super().__init__(wave)
        self._barriers: dict[int, Mbarrier] = {}  # By RAM address.
        self.awaited = np.zeros(wave.size, np.int64)  # By thread: the barrier that it last missed.

    def create(self, address: int, count: int) -> None:
        offset = (
            address - self.wave.shared.address
        ) % self.wave.shared_stride - RESERVED_SHARED_BYTES
        if not 0 <= address - self.wave.shared.address < self.wave.shared.nbytes:
            raise Fault("an mbarrier must be in shared memory")
        if address in self._barriers:
            self.settle(address)
        name = f"the mbarrier at byte {offset} of shared memory"
        observer = self.wave.observer.new_barrier(address) if self.wave.observer else None
        self._barriers[address] = Mbarrier(name, count, count, observer)

    def destroy(self, address: int) -> None:
        self.settle(address)
        del self._barriers[address]

    def find(self, address: int, thread: int | None = None) -> Mbarrier:
        if address not in self._barriers:
            raise Fault("the mbarrier has not been initialised", thread)
        return self._barriers[address]

    def defer(
        self,
        address: int,
        issuers: Threads,
        work: Callable[[], None],
        described: Sequence[Access] | str,
        *,
        nbytes: int = 0,
        arrivals: int = 0,
    ) -> None:
        """`described` tells an observer what `work` accesses, or which queue it completes."""
        thread = int(issuers.ids[0])
        barrier = self.find(address, thread)
        tell = barrier.observer.promise(issuers, described) if barrier.observer else None
        barrier.signals.append(Signal(work, nbytes, arrivals, self.wave.step, thread, tell))
        self.wave.changed = True

    def settle(self, address: int, one_phase: bool = False) -> Mbarrier:
        """The barrier, once the work that signals it has completed, or has ended its phase."""
        barrier = self.find(address)
        phase = barrier.phase
        while barrier.signals and not (one_phase and barrier.phase != phase):
            signal = barrier.signals.popleft()
            barrier.last_copy = signal if signal.nbytes else barrier.last_copy
            try:
                signal.work()
                if signal.tell_observer:
                    signal.tell_observer()
                barrier.update(delivered=signal.nbytes, arrivals=signal.arrivals)
            except Fault as fault:
                raise error_at(
                    self.wave, signal.step, signal.thread, str(fault), fault.kind
                ) from None
            self.wave.changed = True
        return barrier

    def drain(self) -> bool:
        busy = [address for address, barrier in self._barriers.items() if barrier.signals]
        for address in busy:
            self.settle(address)
        return bool(busy)

    def finish(self) -> None:
        for barrier in self._barriers.values():
            if barrier.delivered > barrier.promised and (copy := barrier.last_copy):
                raise error_at(self.wave, copy.step, copy.thread, barrier.mismatch())

    def explain_wait(self, thread: int) -> str | None:
        barrier = self._barriers.get(int(self.awaited[thread]))
        if barrier is None:
            return None
        if barrier.pending == 0 or barrier.delivered > barrier.promised:
            return f"waits for ever: {barrier.mismatch()}"
        return (
            f"waits for phase {barrier.phase} of {barrier.name}, "
            f"which lacks {barrier.pending} of its {barrier.expected} arrivals"
        )


def barrier_operand(op: Instruction, space: str) -> Reader:
    """Consume `[mbar]`. The reader gives each thread's RAM address."""
    space, address = op.address(space)

    def locate(threads: Threads) -> Array:
        hosts = translate(threads, space, address(threads), 8, "mbarrier access")
        if space != "shared":
            check_resident(threads, hosts)
        return threads.spread(hosts)

    return locate


def runs(values: Array) -> list[tuple[int, int, int]]:
    """Each run of equal neighbours, as its value, start and end."""
    starts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()]
    return list(zip(values[starts].tolist(), starts, [*starts[1:], len(values)], strict=True))


def _common(op: Instruction) -> str:
    op.accept("b64")
    return op.space()


@rule("mbarrier.init")
def _initialise(op: Instruction) -> Action:
    locate, count = barrier_operand(op, _common(op)), op.source("u32")

    def run(threads: Threads) -> None:
        counts = count(threads)
        threads.forbid(counts - 1 >= _MAX_COUNT, "an mbarrier's count must be from 1 to 2**20 - 1")
        hosts = locate(threads)
        if observer := threads.wave.observer:
            values = threads.spread(counts).astype(np.uint64)
            access = Access(Operation.BARRIER_INIT, "shared", hosts, 8, values=values)
            observer.access(threads, access)
        for address, start, _ in runs(hosts):
            threads.wave.unit(Mbarriers).create(address, int(threads.spread(counts)[start]))

    return run


@rule("mbarrier.inval")
def _invalidate(op: Instruction) -> Action:
    locate = barrier_operand(op, _common(op))

    def run(threads: Threads) -> None:
        hosts = locate(threads)
        if observer := threads.wave.observer:
            values = np.zeros(1, np.uint64)
            observer.access(threads, Access(Operation.STORE, "shared", hosts, 8, values=values))
        for address in set(hosts.tolist()):
            threads.wave.unit(Mbarriers).destroy(address)

    return run


@rule("mbarrier.arrive", "mbarrier.arrive_drop", "mbarrier.expect_tx", "mbarrier.complete_tx")
def _update(op: Instruction) -> Action:
    arrives, drops = "arrive" in op.opcode, op.opcode.endswith("drop")
    expects = op.flag("expect_tx") or op.opcode.endswith("expect_tx")
    must_not_complete = op.flag("noComplete")
    order = op.order("release" if arrives else "relaxed", "cta")
    write = op.dest("b64") if arrives else None
    locate = barrier_operand(op, _common(op))
    amount = op.source("u32") if op.operands else None

    def run(threads: Threads) -> None:
        unit = threads.wave.unit(Mbarriers)
        amounts = threads.spread(amount(threads)).tolist() if amount else [1] * threads.count
        states = []
        for address, start, end in runs(locate(threads)):
            thread = int(threads.ids[start])
            barrier = unit.find(address, thread)
            if barrier.observer:
                barrier.observer.arrive(Threads(unit.wave, threads.ids[start:end]), order, arrives)
            for value in amounts[start:end]:
                arrivals = (1 if expects else value) * arrives
                if arrivals > barrier.pending:
                    unit.settle(address)
                phase = barrier.phase
                states.append(phase << 32 | barrier.pending)
                barrier.expected -= arrivals * drops
                try:
                    barrier.update(
                        promised=value * expects,
                        delivered=0 if expects or arrives else value,
                        arrivals=arrivals,
                    )
                except Fault as fault:
                    raise Fault(str(fault), thread) from None
                if must_not_complete and barrier.phase != phase:
                    raise Fault("an arrival marked .noComplete completed the phase", thread)
        threads.wave.changed = True
        if write:
            write(threads, np.array(states, np.uint64))

    return run


@rule("mbarrier.pending_count")
def _pending_count(op: Instruction) -> Action:
    return op.elementwise(np.asarray, "u32", op.choice("b64"))


@rule("mbarrier.test_wait", "mbarrier.try_wait")
def _wait(op: Instruction) -> Action:
    """Both suspend a thread, as a slow thread might be, and fail only when no other can run."""
    by_parity, order = op.flag("parity"), op.order("acquire", "cta")
    # Nothing here reports an error to a barrier, so its two kinds of phase advance together.
    op.accept("phase_type::primary", "phase_type::conditional")
    write, *reports = op.dest_pair("pred")
    reports += [] if op.next_is("[") else [op.dest("b8")]
    locate = barrier_operand(op, _common(op))
    token = op.source("u32" if by_parity else "u64")
    if op.operands and "try" in op.opcode:
        op.take()  # The time limit.

    def run(threads: Threads) -> Array | None:
        wave, hosts = threads.wave, locate(threads)
        unit = wave.unit(Mbarriers)
        parities = threads.spread(token(threads) if by_parity else token(threads) >> 32) & 1
        waiting = np.empty(threads.count, bool)
        for address, start, end in runs(hosts):
            barrier = unit.find(address, int(threads.ids[start]))
            if barrier.signals and barrier.phase % 2 in parities[start:end]:
                unit.settle(address, one_phase=True)  # After two, the wait would miss the first.
            waiting[start:end] = parities[start:end] == barrier.phase % 2
        unit.awaited[threads.index] = hosts * waiting
        if wave.observer and not waiting.all():
            passing = threads.ids[~waiting]
            for address, start, end in runs(hosts[~waiting]):
                if observer := unit.find(address).observer:
                    observer.pass_wait(Threads(wave, passing[start:end]), order)
        write(threads, ~waiting)
        for report in reports:
            report(threads, _NO_REPORT)
        if wave.impatient:
            wave.polling = True
            return None
        return waiting

    return run
