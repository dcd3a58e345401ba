"""Multiplies with tcgen05, whose sums are in tensor memory.

Each consumer issues its own MMAs of 64 rows. Those use 16 of the 32 lanes that each warp can
reach, so two consumers fit side by side, and loads of shape 16x256b give wgmma's layout. A ring of
mbarriers, one for each commit, stands in for wgmma's groups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tvm_tirx.script import tirx as T

from tirx_triton.ir.arch import TENSOR_MEMORY_COLUMNS, WARP
from tirx_triton.tiles import emit, formats, resources
from tirx_triton.tiles.cores import STEP_BYTES, Cores, Matrix, Words
from tirx_triton.tiles.emit import Scalar, Tensor
from tirx_triton.tiles.hazards import MOST_RUNNING
from tirx_triton.tiles.layout import ROWS, WARP_ROWS
from tirx_triton.tiles.resources import SharedMemory
from tirx_triton.tiles.tensors import SWIZZLES

_BARRIERS = MOST_RUNNING + 1
_ALIGNMENT = 16  # columns
_GROUP = "cta_group::1"


class _Cells(NamedTuple):
    first: int
    columns: int


def _runs(columns: int) -> Iterator[tuple[int, int]]:
    """The first column and the width of each instruction, which moves a power of two."""
    first = 0
    while first < columns:
        width = min(1 << (columns - first).bit_length() - 1, 128)
        yield first, width
        first += width


def _descriptor(matrix: Matrix, step: int) -> Scalar:
    result = emit.local(1, "uint64")
    T.evaluate(
        T.cuda.tcgen05.encode_matrix_descriptor(
            result.ptr_to([0]),
            matrix.array.pointer(matrix.start + step),
            ldo=0 if matrix.is_k_major else matrix.panel_bytes // 16,
            sdo=8 * matrix.span // 16,
            swizzle=SWIZZLES[matrix.span],
        )
    )
    return result[0]


class Blackwell(Cores):
    TRANSPOSED = formats.NARROW
    SUMS_IN_REGISTERS = False

    def __init__(self, memory: SharedMemory, consumers: int) -> None:
        self._consumers = consumers
        self._share = TENSOR_MEMORY_COLUMNS // -(-consumers // 2)
        self._used: list[int] = []
        self._barriers = memory.barriers(consumers * _BARRIERS, 1)
        self._address = memory.array("barriers", 1, "uint32", align=4)

    def _sync(self, barrier: Callable[[], None]) -> None:
        T.ptx.tcgen05.fence__before_thread_sync()
        barrier()
        T.ptx.tcgen05.fence__after_thread_sync()

    def begin(self) -> None:
        with emit.when(emit.warp() < 1):
            allocate = T.ptx[f"tcgen05.alloc.{_GROUP}.sync.aligned.shared::cta.b32"]
            allocate(self._address.pointer(0), T.uint32(TENSOR_MEMORY_COLUMNS))
            T.ptx[f"tcgen05.relinquish_alloc_permit.{_GROUP}.sync.aligned"]()
        self._sync(lambda: resources.sync_consumers(self._consumers))
        self._whole, index = emit.let(self._address.tensor[0]), emit.warpgroup()
        own = (index % 2 * WARP_ROWS << 16) + index // 2 * self._share  # lane << 16 | column
        self._base = emit.let(self._whole + T.uint32(own))
        self._commits = emit.Variable(0)

    def end(self) -> None:
        self._sync(lambda: resources.sync_consumers(self._consumers))
        with emit.when(emit.warp() < 1):
            free = T.ptx[f"tcgen05.dealloc.{_GROUP}.sync.aligned.b32"]
            free(self._whole, T.uint32(TENSOR_MEMORY_COLUMNS))

    def allocate(self, columns: int) -> _Cells:
        first = sum(self._used)
        self._used.append(-(-columns // _ALIGNMENT) * _ALIGNMENT)
        if first + columns > self._share:
            raise emit.mistake(
                f"a consumer has {self._share} columns of tensor memory, and its accumulators and "
                f"its multiplies from registers need {' + '.join(map(str, self._used))}"
            )
        return _Cells(first, columns)

    def _of_warp(self, column: int) -> Scalar:
        return self._base + T.uint32((emit.warp() % 4 * WARP << 16) + column)

    def read(self, sums: _Cells) -> Tensor:
        registers = emit.local(sums.columns // 2)
        for first, width in _runs(sums.columns):
            load = T.ptx[f"tcgen05.ld.sync.aligned.16x256b.x{width // 8}.b32"]
            load(
                *emit.elements(registers, first // 2, width // 2), self._of_warp(sums.first + first)
            )
        T.ptx.tcgen05.wait__ld.sync.aligned()
        emit.pin(registers)
        return registers

    def _store(self, cells: _Cells, registers: Tensor, bits: int) -> None:
        for first, width in _runs(cells.columns):
            store = T.ptx[f"tcgen05.st.sync.aligned.16x{bits}b.x{width * 32 // bits}.b32"]
            values = emit.elements(registers, first // 2, width // 2)
            store(self._of_warp(cells.first + first), *values)
        T.ptx.tcgen05.wait__st.sync.aligned()

    def write(self, sums: _Cells, value_at: Callable[[Scalar], Scalar]) -> None:
        self._store(sums, emit.fill(emit.local(sums.columns // 2), value_at), 256)

    def multiply(self, sums: _Cells, a: Matrix | Words, b: Matrix, accumulate: Scalar) -> None:
        if isinstance(a, Words):
            cells = self.allocate(2 * int(a.registers.shape[0]))
            self._store(cells, a.registers, 128)
        self._await(self._commits.value - _BARRIERS)  # the last to use this barrier
        self._sync(resources.sync_warpgroup)
        kind = {4: "tf32", 2: "f16", 1: "f8f6f4"}[formats.item_bytes(b.dtype)]
        with emit.when(emit.warp() % 4 < 1), emit.when(T.cuda.elect_sync()):
            instruction, disabled_lanes = self._instruction(sums, a, b), [0] * 4
            for i, step in enumerate(b.steps):
                if isinstance(a, Words):
                    left = self._base + T.uint32(cells.first + i * STEP_BYTES // 4)
                else:
                    left = _descriptor(a, a.steps[i])
                T.ptx[f"tcgen05.mma.{_GROUP}.kind::{kind}"](
                    *(self._base + T.uint32(sums.first), left, _descriptor(b, step)),
                    *(instruction, *disabled_lanes, i > 0 or accumulate),
                )
            commit = T.ptx[f"tcgen05.commit.{_GROUP}.mbarrier::arrive::one.shared::cluster.b64"]
            commit(self._barrier(self._commits.value))
        emit.sync_warp()
        self._commits.set(self._commits.value + 1)

    def _instruction(self, sums: _Cells, a: Matrix | Words, b: Matrix) -> Scalar:
        result = emit.local(1, "uint32")
        a_dtype, b_dtype = ("tf32" if x.dtype == "float32" else x.dtype for x in (a, b))
        T.evaluate(
            T.cuda.tcgen05.encode_instr_descriptor(
                result.ptr_to([0]),
                d_dtype="float32",
                a_dtype=a_dtype,
                b_dtype=b_dtype,
                M=ROWS,
                N=sums.columns,
                K=STEP_BYTES // formats.item_bytes(b.dtype),
                trans_a=isinstance(a, Matrix) and not a.is_k_major,
                trans_b=not b.is_k_major,
                n_cta_groups=1,
            )
        )
        return result[0]

    def _barrier(self, commit: Scalar) -> Scalar:
        return self._barriers.pointer(emit.warpgroup() * _BARRIERS + commit % _BARRIERS)

    def _await(self, commit: Scalar) -> None:
        """One from before the first passes at once."""
        commit = emit.let(commit)
        T.evaluate(T.cuda.mbarrier_wait(self._barrier(commit), commit // _BARRIERS & 1))

    def wait(self, running: int) -> None:
        self._await(self._commits.value - (1 + running))
        emit.sync_warp()
        T.ptx.tcgen05.fence__after_thread_sync()

    def finished(self, sums: _Cells) -> None:
        """A load from tensor memory cannot move across a wait."""
