"""Observes one launch: keeps each thread's clock up to date, and collects mistakes."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tirx_triton._core import Clock
from tirx_triton.ir.arch import MOST_THREADS, RESERVED_SHARED_BYTES
from tirx_triton.ptx.scalars import Array

from ..errors import CUT_SHORT, Fault
from ..instructions.mbarrier import runs
from ..observer import Access, Arrival, BarrierObserver, Operation, Order
from ..program import Program, Step
from ..wave import Launch, Threads, Wave
from . import garbage
from .accesses import Accesses, Circumstances, Ranges
from .journal import Journalled
from .mistakes import Mistake, Party, agent_of, party_of
from .ordering import EXIT, FENCES, QUEUES, RELAXING, Plane
from .phases import Phases
from .registers import UnwrittenRegisters, WgmmaFences
from .rounds import Rounds, Token

DIVERGENCE = "divergence"
_STRONG_WRITE = re.compile(r"atom\.|red\.|st\..*(volatile|relaxed|release)")
_WAVE_WORK = 100  # What it costs to start a wave, in instructions.
_SCOPES = {"cta": 0, "cluster": 1, "gpu": 2, "sys": 2}


def _deepest_wait(program: Program) -> int:
    waits = [step.statement for step in program.steps if "wait_group" in step.statement.opcode]
    return max((int(wait.operands.strip().removesuffix("U"), 0) for wait in waits), default=0)


def _has_relaxed_stores(program: Program) -> bool:
    """Whether a strong store, which ends what others released there, may follow its own release."""
    strong = [opcode for opcode in program.opcodes if _STRONG_WRITE.match(opcode)]
    return len(strong) > 1 and any(opcode.startswith("st.") for opcode in strong)


class Watcher(Journalled):
    wave: Wave
    launch: Launch
    accesses: Accesses

    def __init__(self, written: Ranges, circumstances: Circumstances, budget: int) -> None:
        """`written` are ranges of global memory that an earlier attempt saw being written."""
        super().__init__()
        self.has_begun = False
        self.steps = self.work = 0
        self.mistakes: dict[tuple[object, ...], Mistake] = {}
        self.suspects: dict[Step, garbage.Suspect] = {}
        self._written, self._circumstances, self._budget = written, circumstances, budget

    def start(self, launch: Launch) -> None:
        self.launch = launch
        self.accesses = Accesses(launch, self._written, self._circumstances)
        self.knowledge = self.accesses.detector.knowledge
        self.knowledge.has_relaxed_stores = _has_relaxed_stores(launch.program)
        self._depth = _deepest_wait(launch.program) + 1

    def begin(self, wave: Wave) -> None:
        program = wave.launch.program
        self.wave, self.has_begun = wave, True
        self.work += _WAVE_WORK
        self.accesses.begin(wave)
        self.knowledge.begin_wave(
            wave.first_block, wave.blocks, wave.block_stride, wave.cluster_size
        )
        self._rounds = Rounds(wave, self.knowledge, self.report)
        self._unwritten = UnwrittenRegisters(wave, self._suspect_registers)
        self._wgmma_fences = WgmmaFences(wave, self.report) if program.accumulators else None
        self._commits: dict[str, Array] = {}  # The times of each thread's last, newest first.
        self._cluster_phases: dict[int, Clock] = {}

    def end(self, wave: Wave) -> None:
        """A block's exit frees its shared memory, which is as good as writing all of it."""
        program = wave.launch.program
        self._rounds.end()
        if wave.cluster_size > 1 or any(".bulk" in opcode for opcode in program.opcodes):
            self.synchronise(np.arange(wave.size), MOST_THREADS)
            wave.step, blocks = program.steps[-1], np.arange(wave.blocks)
            hosts, size = (
                wave.shared_base(blocks) + RESERVED_SHARED_BYTES,
                wave.shared_end - RESERVED_SHARED_BYTES,
            )
            firsts = Threads(wave, blocks * wave.block_stride)
            self.access(firsts, Access(Operation.EXIT, "shared", hosts, size))

    def report(self, mistake: Mistake) -> None:
        key = (mistake.message, *(party.step for party in mistake.parties))
        self.mistakes.setdefault(key, mistake)

    def _suspect_registers(self, threads: Threads, registers: set[int]) -> None:
        suspect = garbage.register_suspect(party_of(self.wave, threads.ids[0], "use"))
        self.suspects.setdefault(self.wave.step, suspect).registers.update(registers)

    def step(self, threads: Threads) -> None:
        self.steps += 1
        self.work += 1 + (threads.count >> 10)
        if self.work > self._budget:
            message = "the check has used up its budget here. Pass a larger budget=, or blocks="
            raise Fault(message, kind=CUT_SHORT)
        self._unwritten.step(threads)
        if self._wgmma_fences:
            self._wgmma_fences.step(threads)

    def shuffle(self, threads: Threads, values: Array, absent: Array) -> Array:
        if absent.any():
            party = party_of(self.wave, threads.ids[absent.argmax()], "shuffle")
            self.suspects.setdefault(self.wave.step, garbage.shuffle_suspect(party))
        return values

    def access(self, threads: Threads, access: Access) -> None:
        super().access(threads, access)
        for group, part in self.accesses.by_space(threads, access):
            wave, order, operation = self.wave, part.order, part.operation
            if part.space == "cluster" and wave.cluster_size > 1 and part.hosts.ndim == 1:
                self.reach(group, (part.hosts - wave.shared.address) // wave.shared_stride)
            self.accesses.record(group, part)
            if order.semantics != "weak":
                self.knowledge.signal(
                    group.ids,
                    np.ascontiguousarray(part.hosts),
                    operation != Operation.STORE,
                    operation != Operation.LOAD,
                    order.acquires,
                    order.releases,
                    operation not in (Operation.STORE, Operation.REDUCTION),
                    _SCOPES[order.scope],
                )

    def store_bits(self, threads: Threads, access: Access, masks: Array, values: Array) -> None:
        for group, part in self.accesses.by_space(threads, access):
            chosen = np.isin(threads.ids, group.ids)
            self.accesses.record_bits(group, part, masks[chosen], values[chosen])

    def wgmma(self, threads: Threads, accumulates: bool, operands: Sequence[Access]) -> None:
        self._unwritten.wgmma(threads, accumulates)
        if self._wgmma_fences:
            self._wgmma_fences.wgmma(threads)
        for operand in operands:
            self.accesses.record(threads.leaders, operand)

    def reach(self, threads: Threads, blocks: Array) -> None:
        remote = blocks != threads.blocks
        for block in np.unique(blocks[remote]).tolist():
            agent = agent_of(self.wave, block * self.wave.block_stride)
            started = Clock.at(Plane.EXECUTED, agent, 1)
            if (
                early := self.knowledge.unaware(threads.ids[remote & (blocks == block)], started)
            ) >= 0:
                message = "another block of the cluster is accessed, and may not have started"
                party = party_of(self.wave, early, "access")
                self.report(Mistake(EXIT, message, "a cluster barrier before it", (party,)))

    def fence(self, threads: Threads, kind: str, order: Order | None = None) -> None:
        if order:
            self.knowledge.fence(threads.ids, _SCOPES[order.scope], order.acquires, order.releases)
        elif kind != "wgmma":
            self.knowledge.copy(threads.ids, FENCES[kind])
        elif self._wgmma_fences:
            self._wgmma_fences.fence(threads)

    def _commit_times(self, queue: str) -> Array:
        if queue not in self._commits:
            self._commits[queue] = np.zeros((self._depth, self.wave.size), np.uint32)
        return self._commits[queue]

    def commit(self, threads: Threads, queue: str) -> None:
        times = self._commit_times(queue)
        times[1:, threads.index] = times[:-1, threads.index]
        times[0, threads.index] = self.knowledge.tick()

    def wait(self, threads: Threads, queue: str, in_flight: int | None) -> None:
        if in_flight is None:
            times = np.full(threads.count, self.knowledge.tick(), np.uint32)
        else:
            times = self._commit_times(queue)[in_flight][threads.index]
        for plane in QUEUES[queue]:
            self.knowledge.complete(threads.ids, plane, times)

    def await_previous(self, threads: Threads) -> None:
        if self._circumstances.previous:
            self.knowledge.acquire(threads.ids, Clock.at(Plane.AWAITED, 0, 1))

    def admit_next(self, threads: Threads) -> None:
        self.accesses.admit_next(threads)

    def set_registers(self, threads: Threads) -> None:
        self._rounds.set_registers(threads)

    def synchronise(self, ids: Array, width: int) -> None:
        self.knowledge.synchronise(ids, width)

    def leave_token(self, ids: Array) -> Token:
        return self._rounds.leave_token(ids)

    def open_barrier(self, number: int, arrivals: Sequence[Arrival], ids: Array) -> None:
        self._rounds.open(number, arrivals, ids)

    def diverge(self, lanes: Sequence[tuple[Step, int]]) -> None:
        parties = tuple(Party(step, "barrier", agent_of(self.wave, lane)) for step, lane in lanes)
        message = "the lanes of a warp reach an aligned barrier at different instructions"
        missing = "one barrier outside the branch, or a barrier.sync that is not .aligned"
        self.report(Mistake(DIVERGENCE, message, missing, parties))

    def _by_cluster_phase(self, threads: Threads, phases: Array) -> Iterator[tuple[int, Array]]:
        keys = phases * len(self.wave.clusters) + threads.blocks // self.wave.cluster_size
        return ((key, threads.ids[start:end]) for key, start, end in runs(keys))

    def cluster_arrive(self, threads: Threads, phases: Array, order: Order) -> None:
        for key, ids in self._by_cluster_phase(threads, phases):
            clock = self.knowledge.release(ids)
            if not order.releases:
                fenced = self.knowledge.release_fenced(ids, _SCOPES["cluster"])
                clock = clock.moved(RELAXING) | fenced
            self._cluster_phases[key] = self._cluster_phases.get(key, Clock()) | clock

    def cluster_wait(self, threads: Threads, phases: Array) -> None:
        live = self.wave.live.reshape(len(self.wave.clusters), -1)
        for key, ids in self._by_cluster_phase(threads, phases):
            cluster = key % len(live)
            exited = np.flatnonzero(~live[cluster]) + cluster * live.shape[1]
            self.knowledge.acquire(ids, self._cluster_phases[key] | self.knowledge.release(exited))

    def new_barrier(self, address: int) -> BarrierObserver:
        return Phases(self.wave, address, self.accesses, self.access, self.report)
