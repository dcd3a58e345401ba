"""A PTX module, and the launch of its entries."""

import functools
import operator
import re
import threading
from collections.abc import Sequence
from math import prod
from numbers import Integral

import numpy as np

from tirx_triton.errors import ArgumentError, EmulationError
from tirx_triton.ir.arch import (
    LARGEST_GRID,
    MOST_CLUSTER_BLOCKS,
    MOST_THREADS,
    RESERVED_SHARED_BYTES,
    WARP,
)
from tirx_triton.ir.nodes import Dim3
from tirx_triton.ptx.errors import Unreadable
from tirx_triton.ptx.operands import Literal, Name, parse_operand
from tirx_triton.ptx.scalars import DTYPES, align_up
from tirx_triton.ptx.syntax import Function, Source, Variable, lay_out

from . import ram
from .bounds import Bounds
from .errors import Fault
from .memory import Memory, Region
from .observer import Observer
from .origins import Origins
from .program import Program, Symbol
from .scheduler import Scheduler
from .spaces import WINDOWS
from .wave import Launch, Wave, unflatten

# A wave has about this many threads, but never fewer blocks than a GPU has multiprocessors:
# persistent kernels count on that many being resident.
_WAVE_THREADS = 1 << 16
_WAVE_BLOCKS = 160


class Module:
    """Parsed PTX. Its `.global` variables keep their values from one launch to the next."""

    def __init__(self, ptx: str, registers: int | None = None) -> None:
        """`registers` are those that ptxas gave each thread, if that is known."""
        self._registers = registers
        try:
            self._source = Source(ptx)
        except Unreadable as error:
            raise EmulationError(str(error)) from None
        self._programs: dict[str, Program] = {}
        self._origins = functools.cache(Origins)
        self._running = threading.Lock()  # A program decodes its steps as it runs.
        variables = list(self._source.scope.variables.values())
        variables += [v for f in self._source.functions.values() for v in f.variables]

        offsets, nbytes = lay_out(v for v in variables if v.space == "const")
        self._constants = ram.Buffer(nbytes, fill=0)
        self._symbols = {v: Symbol("const", offset) for v, offset in offsets.items()}
        self._globals = {v: ram.Buffer(v.nbytes, fill=0) for v in variables if v.space == "global"}
        self._symbols |= {v: Symbol("global", b.address) for v, b in self._globals.items()}
        for variable, symbol in self._symbols.items():
            base = self._constants.address if symbol.space == "const" else 0
            ram.write(base + symbol.address, self._initial_bytes(variable))

    def launch(
        self,
        entry: str,
        params: Sequence[bytes],
        memory: Memory,
        *,
        grid: Dim3,
        block: Dim3,
        cluster: Dim3 | None = None,
        shared_bytes: int = 0,
        cooperative: bool = False,
        observer: Observer | None = None,
        blocks: Sequence[int | Sequence[int]] | None = None,
    ) -> None:
        """Run an entry to completion. `params` holds the little-endian bytes of each `.param`.

        With `blocks`, only the clusters that hold those run.
        """
        program = self._program(entry)
        cluster = cluster or _dimensions(program.entry, "reqnctapercluster")
        if cluster and "blocksareclusters" in program.entry.directives:
            grid = (grid[0] * cluster[0], grid[1] * cluster[1], grid[2] * cluster[2])
        _check_launch(program, grid, block, cluster, shared_bytes)
        workspace = ram.Buffer(256 * cooperative, fill=0)
        regions = self.regions(memory)
        if cooperative:
            regions.append(_region("the grid's barrier", workspace))
        packed = _pack_params(program, params)
        launch = Launch(
            program,
            grid,
            block,
            cluster or (1, 1, 1),
            explicit_cluster=cluster is not None,
            dynamic_shared_bytes=shared_bytes,
            bounds=Bounds(program, memory, regions, packed, shared_bytes, self._origins),
            params=packed,
            constants=self._constants,
            grid_workspace=workspace.address if cooperative else 0,
            registers=_entry_registers(program.entry, self._registers),
            observer=observer,
        )
        launch.chosen = range(prod(launch.cluster_grid))
        if blocks is not None:
            launch.chosen = sorted({launch.cluster_of(_block(launch, each)) for each in blocks})
        if observer:
            observer.start(launch)
        clusters = len(launch.chosen)
        resident = clusters if cooperative else _resident_clusters(launch)
        with self._running, np.errstate(all="ignore"):
            while (first := launch.next_cluster) < clusters:
                launch.next_cluster = min(first + resident, clusters)
                wave = Wave(launch, first, launch.next_cluster)
                Scheduler(wave).run()
                wave.registers.clear()  # The wave is in reference cycles, and these are large.

    def regions(self, memory: Memory) -> list[Region]:
        """The global memory that outlives a launch."""
        return memory.regions + [_region(v.name, buffer) for v, buffer in self._globals.items()]

    def _program(self, entry: str) -> Program:
        if entry not in self._programs:
            entries = {f.name: f for f in self._source.functions.values() if f.is_entry}
            if entry not in entries:
                raise EmulationError(f"no entry '{entry}' in the PTX, which has {list(entries)}")
            self._programs[entry] = Program(self._source, entries[entry], self._symbols)
        return self._programs[entry]

    def _initial_bytes(self, variable: Variable) -> bytes:
        try:
            values = [self._initial_value(text, variable.kind) for text in variable.initializer]
        except (Fault, Unreadable) as fault:
            raise EmulationError(f"in the initialiser of '{variable.name}': {fault}") from None
        if len(values) > variable.count:
            raise EmulationError(f"the initialiser of '{variable.name}' is longer than it is")
        return b"".join(values)

    def _initial_value(self, text: str, kind: str) -> bytes:
        if byte := re.fullmatch(r"(0[xX][0-9a-fA-F]+)\((.*)\)", text):
            index = (int(byte[1], 16).bit_length() - 1) // 8
            return self._initial_value(byte[2], "u64")[index : index + 1]
        operand = parse_operand(re.sub(r"generic\((.*?)\)", r"\1", text))
        if isinstance(operand, Name):
            variable = self._source.scope.variable(operand.name)
            if variable in self._symbols:
                space, address = self._symbols[variable]
                window = WINDOWS.get(space, 0) if "generic(" in text else 0
                return (window + address + operand.offset).to_bytes(DTYPES[kind].itemsize, "little")
        if not isinstance(operand, Literal):
            raise Fault(f"the emulator does not model '{text}'")
        return operand.array(kind).tobytes()


def _region(name: str, buffer: ram.Buffer) -> Region:
    return Region(buffer.address, buffer.address + buffer.nbytes, name)


def _dimensions(entry: Function, directive: str) -> Dim3 | None:
    if directive not in entry.directives:
        return None
    x, y, z, *_ = (*entry.directives[directive], 1, 1)
    return x, y, z


def _block(launch: Launch, chosen: int | Sequence[int]) -> Dim3:
    """A block by its number or its indices. Negative ones count from the end."""
    is_number = not isinstance(chosen, Sequence)
    extents = (prod(launch.grid),) if is_number else launch.grid
    indices = [*chosen] if isinstance(chosen, Sequence) else [chosen]
    indices += [0] * (len(extents) - len(indices))
    if len(indices) > len(extents) or not all(
        isinstance(index, Integral) and -size <= index < size
        for index, size in zip(indices, extents, strict=True)
    ):
        name = launch.program.entry.name
        raise ArgumentError(f"blocks: the grid {launch.grid} of {name} has no block {chosen!r}")
    x, y, z, *_ = (*map(operator.mod, map(int, indices), extents), 0, 0)
    return unflatten(x, launch.grid) if is_number else (x, y, z)


def _entry_registers(entry: Function, assembled: int | None) -> int | None:
    """None where no directive fixes the count, for ptxas then ignores setmaxnreg."""
    is_fixed = {"maxnreg", "minnctapersm"} & entry.directives.keys()
    return align_up(assembled, 8) if assembled and is_fixed else None


def _check_launch(
    program: Program, grid: Dim3, block: Dim3, cluster: Dim3 | None, shared_bytes: int
) -> None:
    """Refuse what the driver refuses."""
    entry = program.entry
    required_block = _dimensions(entry, "reqntid") or tuple(block)
    most_threads = min(MOST_THREADS, prod(_dimensions(entry, "maxntid") or (MOST_THREADS,)))
    shape = tuple(cluster or (1, 1, 1))
    shared = program.dynamic_shared_start - RESERVED_SHARED_BYTES + shared_bytes
    most_shared = program.source.target.most_shared_bytes
    problem = None
    if min(*grid, *block, *shape) < 1 or any(map(operator.gt, grid, LARGEST_GRID)):
        problem = "a dimension is out of range"
    elif tuple(block) != required_block:
        problem = f"it requires blocks of {required_block}"
    elif prod(block) > most_threads:
        problem = f"its blocks have at most {most_threads} threads"
    elif shape != (_dimensions(entry, "reqnctapercluster") or shape):
        problem = f"it requires clusters of {_dimensions(entry, 'reqnctapercluster')}"
    elif prod(shape) > MOST_CLUSTER_BLOCKS or any(map(operator.mod, grid, shape)):
        problem = f"clusters of {shape} must divide the grid "
        problem += f"and have at most {MOST_CLUSTER_BLOCKS} blocks"
    elif shared > most_shared:
        problem = f"it needs {shared} bytes of shared memory, and a block has {most_shared}"
    if problem:
        raise EmulationError(f"cannot launch {entry.name} on grid {grid}, block {block}: {problem}")


def _pack_params(program: Program, params: Sequence[bytes]) -> ram.Buffer:
    expected = [variable.nbytes for variable in program.param_offsets]
    given = [len(param) for param in params]
    if given != expected:
        raise EmulationError(
            f"{program.entry.name} takes parameters of {expected} bytes, but was given {given}"
        )
    buffer = ram.Buffer(program.param_bytes)
    for offset, param in zip(program.param_offsets.values(), params, strict=True):
        ram.write(buffer.address + offset, bytes(param))
    return buffer


def _resident_clusters(launch: Launch) -> int:
    blocks = max(_WAVE_BLOCKS, _WAVE_THREADS // max(WARP, prod(launch.block)))
    clusters = blocks // prod(launch.cluster)
    if any(opcode.startswith("clusterlaunchcontrol") for opcode in launch.program.opcodes):
        # Leave some clusters unstarted, so that even a small grid has work to steal.
        return min(clusters, -(-len(launch.chosen) // 2))
    return clusters
