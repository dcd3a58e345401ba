"""Writes the `@triton.jit` function of a kernel, or of a function that runs on each element."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.analysis import integers
from tirx_triton.analysis.launches import Site
from tirx_triton.conversion import layout
from tirx_triton.conversion.plain import restoring, values
from tirx_triton.conversion.plain.body import USUAL_THREADS, Body
from tirx_triton.conversion.plain.callees import Callees
from tirx_triton.conversion.plain.statements import Statements
from tirx_triton.conversion.plain.values import Obstacle, Value, binary, literal, spelt
from tirx_triton.errors import errors_at
from tirx_triton.host.python import Identifiers
from tirx_triton.ir import ops, types
from tirx_triton.ir.ops import Effect
from tirx_triton.ir.types import BOOL, FLOAT32, FLOAT64, INT32, Kind, Type
from tirx_triton.passes import atomics
from tirx_triton.passes.iket.prepare import prepare

BLOCKS = "BLOCKS"  # the parameter that says how many blocks each program does the work of
_WIDE_PROGRAM = 1024  # elements: each of Triton's usual threads then has 16 bytes of a half type
_MOST_BLOCKS = (2**31 - 1, 2**16 - 1, 2**16 - 1)  # in a grid
_FEW_LOCALS = 8


def as_written(program: ir.Program) -> dict[str, ir.Kernel]:
    """A copy of each kernel, after those of our passes that give it its meaning."""

    def copied(body: ir.Block) -> ir.Block:  # some passes change a call in place
        return ir.rewritten(body, lambda node: replace(node) if isinstance(node, ir.Call) else node)

    kernels = {
        name: replace(
            kernel,
            body=copied(kernel.body),
            helpers={
                n: replace(each, body=copied(each.body)) for n, each in kernel.helpers.items()
            },
        )
        for name, kernel in program.kernels.items()
    }
    copy = ir.Program({}, (), None, kernels)
    atomics.retype(copy)
    prepare(copy, "off")
    return kernels


class PlainKernel:
    def __init__(self, source: ir.Kernel, sites: Iterable[Site]) -> None:
        """`source` is as the frontend gave it. Raises an Obstacle if it has no plain form."""
        self.source = source
        self._bounds: dict[ir.Var, integers.Bounds] = {}
        with errors_at(source.loc):
            _check_launches(source, sites)
        assert source.block
        self._block = source.block
        self._body = restoring.restored(source.body, source.block)
        helpers = (restoring.restored(each.body, source.block) for each in source.helpers.values())
        self._nodes = [node for body in (self._body, *helpers) for node in ir.walk(body)]
        self._uses = collections.Counter(
            (node.op, getattr(node.args[0], "value", "") if node.args else "")
            for node in self._nodes
            if isinstance(node, ir.Call)
        )
        self._positions = sum(node is restoring.POSITION for node in self._nodes)
        self.most_blocks = self._most_blocks()
        names = {param: f"p{at}" for at, param in enumerate(source.params)}
        self.lines(names, {}, Identifiers(()), Callees(Identifiers(())))

    def note(self, var: ir.Var, bounds: integers.Bounds) -> None:
        """The range of a parameter, or of one of ir.GRID, in one of its launches."""
        low, high = self._bounds.get(var, bounds)
        self._bounds[var] = min(low, bounds[0]), max(high, bounds[1])

    @property
    def warps(self) -> int | None:
        """For a launch, if Triton's usual number would leave some with nothing of their own."""
        threads = self._block[0] * self._block[1] * self._block[2]
        width = 1 << (threads - 1).bit_length()
        return max(width // 32, 1) if width < USUAL_THREADS and self.most_blocks == 1 else None

    def _most_blocks(self) -> int:
        """Blocks merge if a thread knows only its position in the grid, and holds little."""
        threads = self._block[0]
        knows_block = any(
            self._uses[f"cuda.{op}", axis]
            for op, axis in (("block_idx", "x"), ("thread_idx", "x"), ("thread_rank", ""))
        )
        tensors = (n.tensor for n in self._nodes if isinstance(n, ir.Allocate))
        is_heavy = sum(tensor.count for tensor in tensors) > _FEW_LOCALS or any(
            node.type.lanes > 1 for node in self._nodes if isinstance(node, ir.Expr)
        )
        exchanges = any(
            Effect.EXCHANGES in ops.of_call(node).effects or "syncthreads" in node.op
            for node in self._nodes
            if isinstance(node, ir.Call) and node.op.startswith(("cuda.", "gpu_"))
        )
        is_row = self._block[1:] == (1, 1) and threads & (threads - 1) == 0
        if is_row and self._positions and not (knows_block or is_heavy or exchanges):
            return max(_WIDE_PROGRAM // threads, 1)
        return 1

    def lines(
        self,
        params: Mapping[ir.Var, str],
        dtypes: Mapping[ir.Var, Type | None],
        module: Identifiers,
        callees: Callees,
    ) -> list[str]:
        """Its body. `dtypes` are those of the tensors that the pointers are given, where known."""
        source = self.source
        names = Identifiers((*module.taken, *params.values(), BLOCKS))
        body = Body(self._block, names, _names_in(self._nodes))
        if self.most_blocks > 1:
            body.length = f"{BLOCKS} * {body.width}"
        writer = Statements(body, source.options, source.helpers, callees)
        with errors_at(source.loc):
            scalars = {var: name for var, name in params.items() if not var.type.is_address}
            for var, value in _converted(body, scalars).items():
                low = self._bounds.get(var, (-1, 0))[0] if var.type.is_integer else -1
                # Only the sign is relied on, since a direct launch may pass other numbers.
                signs = (min(low, 1), var.type.limits[1]) if low >= 0 else None
                writer.values[var] = replace(value, range=signs)
            for var in (var for var in params if var.type.is_address):
                given = dtypes.get(var, var.type.pointee) or types.VOID
                writer.values[var] = Value(types.pointer(given), params[var])
            writer.places = places = self._places(body)
            rank = places["cuda.thread_rank", ""]
            writer.values[restoring.POSITION] = self._position(body, places)
            if body.width > body.threads:
                exists = values.compare("lt", rank, literal(INT32, body.threads))
                body.regions[0].mask = body.new_mask("exists", exists)
            writer.function(source, self._body)
        return layout.without_dead_code(body.lines) or ["pass"]

    def _places(self, body: Body) -> dict[tuple[str, str], Value]:
        rank = Value(INT32, f"tl.arange(0, {body.length})", True, range=(0, max(body.width - 1, 1)))
        is_row = self._block[1:] == (1, 1)
        uses = self._uses["cuda.thread_idx", "x"] + self._uses["cuda.thread_rank", ""]
        is_simple = is_row and body.width == body.threads and uses + bool(self._positions) < 2
        shuffles = any("shfl" in op or "warp_shuffle" in op for op, _ in self._uses)
        if shuffles or not is_simple:
            rank = body.named("thread", rank)
        places, below = {("cuda.thread_rank", ""): rank}, 1
        for at, (axis, extent) in enumerate(zip("xyz", self._block, strict=True)):
            index = binary("div", rank, literal(INT32, below)) if below > 1 else rank
            below *= extent
            if below < body.threads or extent == 1:
                index = binary("mod", index, literal(INT32, extent))
            key = "cuda.thread_idx", axis
            places[key] = body.named(f"thread_{axis}", index) if self._uses[key] > 1 else index
            places["cuda.block_dim", axis] = literal(INT32, extent)
            most = min(max(self._bounds.get(ir.GRID[at], (0, 2**31))[1], 2**16), _MOST_BLOCKS[at])
            count = f"tl.num_programs({at})"
            count = f"({count} * {BLOCKS})" if at == 0 and self.most_blocks > 1 else count
            places["cuda.grid_dim", axis] = Value(INT32, count, range=(1, most))
            places["cuda.block_idx", axis] = Value(
                INT32, f"tl.program_id({at})", range=(0, most - 1)
            )
        return places

    def _position(self, body: Body, places: Mapping[tuple[str, str], Value]) -> Value:
        first = binary("mul", places["cuda.block_idx", "x"], literal(INT32, self._block[0]))
        position = binary("add", first, places["cuda.thread_idx", "x"])
        if self.most_blocks > 1:
            rank = places["cuda.thread_rank", ""].text
            position = replace(position, text=f"(tl.program_id(0) * {body.length} + {rank})")
        return body.named("position", position) if self._positions > 1 else position


def _names_in(nodes: Iterable[ir.Node]) -> set[str]:
    """Those that will be variables. A global tensor leaves its own to what is loaded from it."""
    variables = (n for n in nodes if isinstance(n, ir.Var) and n is not restoring.POSITION)
    return {var.name for var in variables if getattr(var, "scope", "local") == "local"}


def _check_launches(kernel: ir.Kernel, sites: Iterable[Site]) -> None:
    if kernel.block is None:
        raise Obstacle("the shape of its block is not a constant")
    for site in sites:
        for name in site.node.fields:
            if name.partition(".")[0] not in ("grid", "block"):
                what = "it uses shared memory" if "smem" in name else f"its launch sets {name}"
                raise Obstacle(what, site.node.loc)
        for param, arg in zip(kernel.params, site.node.args, strict=True):
            if param.type is types.TENSOR_MAP:
                raise Obstacle("it uses a tensor map", site.node.loc)
            if param.type.is_address and site.owner(arg) is None:
                raise Obstacle(f"{param.name} is not known to point into a tensor", site.node.loc)


def _converted(body: Body, params: Mapping[ir.Var, str]) -> dict[ir.Var, Value]:
    """Triton makes a constant of an argument that is 1, and Inductor chooses its own types."""
    found = {}
    for var, name in params.items():
        type = var.type
        if type.lanes > 1:
            raise Obstacle(f"Triton has no values of type {type}")
        if type is BOOL or type.is_integer or type is FLOAT32 or body.block is None:
            value = Value(type, f"tl.cast({name}, {spelt(type)})")
        if type is FLOAT64 or (type.kind is Kind.FLOAT and type.bits < 32 and body.block):
            # A cast would take a Python float as float32 first.
            value = values.convert(Value(FLOAT64, f"({name} * tl.cast(1, tl.float64))"), type)
        elif type.kind is Kind.MINIFLOAT and body.block:
            raise Obstacle(f"Triton has no scalar arguments of type {type}")
        found[var] = body.assigned(name, value)
    return found


def try_element(name: str, caller: ir.Kernel) -> object:
    return of_element(name, caller, Identifiers(()), Callees(Identifiers(())))


def of_element(
    name: str, caller: ir.Kernel, module: Identifiers, callees: Callees
) -> tuple[Sequence[str], list[str]]:
    """The parameters and the body of a helper of `caller`. Raises an Obstacle if it has none."""
    function, helpers, options = caller.helpers[name], caller.helpers, caller.options
    names = Identifiers(module.taken)
    params = {var: names.new(var.name) for var in function.params}
    block = restoring.restored(function.body, None)
    body = Body(None, names, _names_in(ir.walk(block)))
    writer = Statements(body, options, helpers, callees)
    with errors_at(function.loc):
        given = _converted(body, params)
        writer.values.update({var: replace(value, varies=True) for var, value in given.items()})
        first, *others = [*params.values()] or [""]
        for other in others:
            body.emit(f"{first} = _like({first}, {other})")
        body.model = first
        result = writer.function(function, block)
        assert result is not None
    is_shaped = first in re.findall(r"\w+", result.text)
    body.emit(f"return {(result if is_shaped else body.full(result)).text}")
    return list(params.values()), layout.without_dead_code(body.lines)
