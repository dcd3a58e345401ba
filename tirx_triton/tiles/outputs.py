"""Stores through TMA. Each warp lays out its own 16 rows, so none waits for another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm_tirx.script import tirx as T

from tirx_triton.ir.arch import WARP
from tirx_triton.tiles import emit, formats, roles, tensors
from tirx_triton.tiles.emit import Scalar, Tensor
from tirx_triton.tiles.layout import ROWS, WARP_ROWS, Layout
from tirx_triton.tiles.registers import Tile
from tirx_triton.tiles.resources import SharedMemory
from tirx_triton.tiles.shared import CHUNK, Panels, write_warp
from tirx_triton.tiles.tensors import TensorMap

_BUFFERS = 2  # for each warp: TMA reads one while the warp fills the other
_REDUCED = {
    "add": (*formats.HALVES, "float32", "int32"),
    "min": (*formats.HALVES, "int32"),
    "max": (*formats.HALVES, "int32"),
}


class _Destination(NamedTuple):
    corner: list[Scalar]
    end: Scalar  # None if only the tensor's edge limits the rows


class Output(emit.Object):
    """Takes tiles of 64 rows from the consumers to a tensor. `Block.output` makes one.

    out = block.output(c, 256, overlap=True)            # on the host
    out.store(total, (row + block.row, column))         # in the consumers
    """

    def __init__(
        self,
        tensor: Tensor,
        columns: int,
        memory: SharedMemory,
        warps: int,
        *,
        row_axis: int,
        reduce: str | None,
        overlap: bool,
        ragged: bool,
    ) -> None:
        whole = Panels.of(WARP_ROWS, columns, tensor.dtype)
        columns = whole.columns
        if columns % 8:
            raise emit.mistake(f"an output has a multiple of 8 columns, not {columns}")
        self._layout, self._dtype = Layout(ROWS, columns), whole.dtype
        run = CHUNK // whole.item
        tensors.require(
            T.eq_(tensor.shape[-1] % run, 0),
            f"the last size of {tensor.name} must be a multiple of {run}, since TMA writes whole "
            f"chunks of {CHUNK} bytes; Tile.store takes any size",
        )
        if reduce is not None:
            if reduce not in _REDUCED:
                raise emit.mistake(f'`reduce` is "add", "min" or "max", not {reduce!r}')
            formats.checked(whole.dtype, _REDUCED[reduce], f'a tensor for reduce="{reduce}"')
            if ragged and reduce != "add":
                raise emit.mistake(f'a ragged output can only reduce with "add", not "{reduce}"')
        # A tile leaves in slabs, each of which is one panel.
        self._slab, self._slabs = (
            Panels(WARP_ROWS, whole.width, whole.dtype),
            columns // whole.width,
        )
        count, what = warps * _BUFFERS * self._slab.count, f"the output to {tensor.name}"
        self._staging = memory.array(what, count, whole.dtype, whole.align)
        self._map = TensorMap(tensor, WARP_ROWS, columns, row_axis, whole.span)
        self._tensor, self._row_axis = tensor, row_axis
        self._reduce, self._overlap, self._ragged = reduce, overlap, ragged

    def _begin(self, consumer: roles.Consumer) -> None:
        if not self._overlap:
            return
        self._held = formats.allocate(self._layout.count, self._dtype)
        self._next = emit.Variable(self._slabs)  # the first slab of `_held` that has not left
        self._where = [emit.Variable(0) for _ in range(self._map.rank + self._ragged)]
        self._sending_in: Any = None  # the scope of the last wait, unless a store has followed
        self._empty_in: Any = None  # likewise, where all had left
        consumer.while_waiting.append(self._send_one)
        consumer.making_room.append(self._make_room)
        consumer.pressure.keep(f"overlapping {self._tensor.name}", int(self._held.shape[0]))

    def _end(self) -> None:
        if self._overlap:
            self._send_the_rest()
        T.ptx.cp.async_.bulk.wait_group.read(0)

    def store(self, tile: Tile, corner: Sequence[Scalar], *, end: Scalar = None) -> None:
        """Round `tile` to the tensor's type, and write what falls inside the tensor.

        A ragged output also leaves out the rows from `end` on. The tile may be changed at once.
        """
        roles.consumer("an output's store()")
        if not isinstance(tile, Tile) or tile._layout != self._layout:
            given = f"one of {tile._layout}" if isinstance(tile, Tile) else type(tile).__name__
            raise emit.mistake(f"this output takes register tiles of {self._layout}, not {given}")
        if (end is not None) != self._ragged:
            raise emit.mistake("`end` goes with an output that was made with ragged=True")
        corner = tensors.checked_corner(self._tensor, corner)
        if self._ragged:
            end = emit.let(T.min(emit.int32(end), emit.int32(self._tensor.shape[self._row_axis])))
        if self._overlap:
            self._send_the_rest()
            rounded = tile.to(self._dtype)._read()
            emit.fill(self._held, lambda i: rounded[i])
            for variable, value in zip(self._where, [*corner, end], strict=False):
                variable.set(value)
            self._next.set(0)
            self._sending_in = self._empty_in = None
            return
        registers = tile.to(self._dtype)._read()
        # As many slabs as there are buffers leave together. More take the buffers in turn.
        batch = self._slabs if self._slabs <= _BUFFERS else 1
        for first in range(0, self._slabs, batch):
            reused = first == 0 and (batch > 1 or self._slabs % _BUFFERS)
            T.ptx.cp.async_.bulk.wait_group.read(0 if reused else _BUFFERS - 1)
            emit.sync_warp()
            for slab in range(first, first + batch):
                self._lay_out(registers, slab)
            self._send(range(first, first + batch), _Destination(corner, end))

    def finish(self) -> None:
        """Wait until this warp's stores have reached the tensor, as before raising a flag."""
        roles.consumer("an output's finish()")
        if self._overlap:
            self._send_the_rest()
        T.ptx.cp.async_.bulk.wait_group(0)
        emit.sync_warp()

    def _make_room(self) -> None:
        """Once the main loop has ended, the epilogue needs the held tile's registers."""
        if self._sending_in is not None and not emit.is_open(self._sending_in):
            self._send_the_rest()

    def _send_one(self) -> None:
        self._sending_in = emit.open_scopes()[-1]
        with emit.when(self._next.value < self._slabs):
            self._send_next()

    def _send_the_rest(self) -> None:
        if self._empty_in is None or not emit.has_just_run(self._empty_in):
            with T.while_(self._next.value < self._slabs):
                self._send_next()
            self._empty_in = emit.open_scopes()[-1]

    def _send_next(self) -> None:
        slab = emit.let(self._next.value)
        if self._slabs % _BUFFERS:
            with emit.when(slab < 1):  # the last tile ended in this same buffer
                T.ptx.cp.async_.bulk.wait_group.read(0)
        T.ptx.cp.async_.bulk.wait_group.read(_BUFFERS - 1)
        emit.sync_warp()
        with T.unroll(0, self._slabs) as each, emit.when(T.eq_(slab, each)):
            self._lay_out(self._held, each)  # registers need constant indices
        where = [variable.value for variable in self._where]
        end = where.pop() if self._ragged else None
        self._send([slab], _Destination(where, end))
        self._next.set(slab + 1)

    def _buffer(self, slab: Scalar) -> Scalar:
        return (emit.warp() * _BUFFERS + slab % _BUFFERS) * self._slab.count

    def _lay_out(self, registers: Tensor, slab: Scalar) -> None:
        def offset(row: Scalar, column: Scalar) -> Scalar:
            return self._buffer(slab) + self._slab.offset(row, column)

        width = self._slab.columns
        write_warp(self._staging.tensor, offset, self._dtype, registers, slab * width, width)

    def _send(self, slabs: Sequence[Scalar], to: _Destination) -> None:
        T.ptx.fence.proxy.async_.shared__cta()
        emit.sync_warp()
        top = emit.warp() % 4 * WARP_ROWS
        corners = [(x, self._map.moved(to.corner, top, x * self._slab.columns)) for x in slabs]

        def copy() -> None:
            name = f"async.bulk.tensor.{self._map.rank}d.global.shared::cta"
            name = f"reduce.{name}.{self._reduce}" if self._reduce else name
            for slab, corner in corners:
                source = self._staging.pointer(self._buffer(slab))
                T.ptx[f"cp.{name}.tile.bulk_group"](self._map.address, *reversed(corner), source)

        is_leader = T.eq_(emit.lane(), 0)
        if to.end is None:
            with emit.when(is_leader):
                copy()
                T.ptx.cp.async_.bulk.commit_group()
            return
        rows = emit.let(to.end - to.corner[self._row_axis] - top)
        with emit.when(rows < WARP_ROWS):
            for slab, corner in corners:
                self._copy_rows(slab, corner, rows)
        with emit.when(is_leader):
            with emit.when(rows >= WARP_ROWS):
                copy()
            T.ptx.cp.async_.bulk.commit_group()  # even if empty, since waits count the groups

    def _copy_rows(self, slab: Scalar, corner: list[Scalar], rows: Scalar) -> None:
        """TMA cannot leave rows out, so the lanes copy the slab that `end` cuts, in chunks."""
        tensor, staging = self._tensor, self._staging.tensor
        run, chunks = CHUNK // self._slab.item, self._slab.span // CHUNK
        with T.serial(emit.lane(), rows * chunks, step=WARP, unroll=False) as i:
            row, column = i // chunks, i % chunks * run
            index = [emit.let(x) for x in self._map.moved(corner, row, column)]
            source = emit.let(self._buffer(slab) + self._slab.offset(row, column))
            *outer, left = (T.int64(x) for x in index)
            with emit.when(tensors.is_inside(index, tensor.shape)):
                if self._reduce:
                    with T.serial(0, run, unroll=False) as j:
                        target = tensor.ptr_to([*outer, left + T.int64(j)])
                        T.evaluate(T.cuda.atomic_add(target, staging[source + j]))
                else:
                    words = emit.elements(emit.local(4, "uint32"), 0, 4)
                    T.ptx.ld.shared.v4.b32(*words, staging.ptr_to([source]))
                    T.ptx.st.global_.v4.b32(tensor.ptr_to([*outer, left]), *words)
