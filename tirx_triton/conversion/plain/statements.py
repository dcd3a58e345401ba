"""Writes statements. Threads that part ways stay in step, each under its mask."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.analysis.effects import effects_of
from tirx_triton.conversion.plain import restoring, values
from tirx_triton.conversion.plain.body import Body, Local
from tirx_triton.conversion.plain.callees import Callees
from tirx_triton.conversion.plain.expressions import Expressions, atomic, reaches_memory
from tirx_triton.conversion.plain.ordering import Access
from tirx_triton.conversion.plain.values import Obstacle, Value, binary, compare, literal
from tirx_triton.errors import errors_at
from tirx_triton.host import writer
from tirx_triton.ir import ops
from tirx_triton.ir.ops import Effect
from tirx_triton.ir.options import Options
from tirx_triton.ir.types import BOOL, INT32, INT64, VOID

_MOST_ELEMENTS = 128  # of a local tensor, each of which is a variable
_FEW_ITERATIONS = 16  # so few cost less to finish under an empty mask than to test for that


def _leaves(block: ir.Block, exit: type[ir.Stmt]) -> bool:
    """Whether it has a statement of this kind that goes beyond it."""
    if exit is ir.Return:
        return any(map(ir.ends_thread, ir.statements(block)))
    arms = (arm for node in block if isinstance(node, ir.If) for arm in ir.inner_blocks(node))
    return any(type(node) is exit for node in block) or any(_leaves(arm, exit) for arm in arms)


def _writes(block: ir.Block) -> bool:
    stores = (node for node in ir.statements(block) if isinstance(node, ir.Store))
    return Effect.WRITES in effects_of(block) or any(n.tensor.scope != "local" for n in stores)


class Statements(Expressions):
    def __init__(
        self, body: Body, options: Options, helpers: Mapping[str, ir.Function], callees: Callees
    ) -> None:
        super().__init__(body, options)
        self._helpers, self._callees = helpers, callees
        self._calls: list[tuple[ir.Function, Local | None]] = []  # each with its result
        self._definitions = Definitions()
        self._open_loops = 0  # those that run until a condition fails

    def function(self, function: ir.Function, block: ir.Block) -> Value | None:
        """Write `block`, which is the function's body, for the threads that are active."""
        body, type, local = self.body, function.return_type, None
        gives_value = type is not VOID and not isinstance(function, ir.Kernel)
        last = block[-1] if block and gives_value else None
        if isinstance(last, ir.Return) and last.value and not _leaves(block[:-1], ir.Return):
            self._calls.append((function, None))
            self.block(block[:-1])
            with errors_at(last.loc):
                result = self.value_as(last.value, type)
            self._calls.pop()
            return result
        if gives_value:
            local = body.declare([body.temporary("result")], type)
        self._calls.append((function, local))
        if _leaves(block, ir.Return):
            with body.region(body.new_mask("alive"), ir.Return):
                self.block(block)
        else:
            self.block(block)
        self._calls.pop()
        return local.elements[0] if local else None

    def call_foreign(self, node: ir.Call) -> Value | None:
        if found := self._callees.result(self, node):
            return found
        if node.op in ops.ATOMICS and self._open_loops:
            raise Obstacle("a loop may wait for another thread, which here moves in step with it")
        if (helper := self._helpers.get(ops.callee(node) or "")) is None:
            return None
        args = node.args[node.op in ops.EXTERNS :]
        if any(helper is each for each, _ in self._calls) or len(args) != len(helper.params):
            raise Obstacle(f"{helper.name} calls itself, or is given the wrong arguments")
        if any(n.op == "gpu_thread_return" for n in ir.walk(helper.body) if isinstance(n, ir.Call)):
            raise Obstacle(f"{helper.name} ends the thread")
        given = [
            self._as_declared(arg, param) for param, arg in zip(helper.params, args, strict=True)
        ]
        for param, value in zip(helper.params, given, strict=True):
            self._name(param, value)
        result = self.function(helper, restoring.restored(helper.body, self.body.block))
        return self.body.named("result", result) if result else literal(INT32, 0)

    def block(self, block: ir.Block) -> None:
        for node in block:
            with errors_at(node.loc):
                self._statement(node)
            if ir.ends_thread(node) or isinstance(node, ir.Break | ir.Continue):
                break

    def _statement(self, node: ir.Stmt) -> None:
        body = self.body
        match node:
            case ir.Bind():
                self._bind(node)
            case ir.Allocate():
                self._allocate(node)
            case ir.Store():
                self._store(node)
            case ir.Break() | ir.Continue():
                body.leave(type(node))
            case _ if ir.ends_thread(node):
                if (result := self._calls[-1][1]) and isinstance(node, ir.Return) and node.value:
                    body.update(result, 0, self.value_as(node.value, result.elements[0].type))
                body.leave(ir.Return)
            case ir.Evaluate(value=ir.Call() as call) if call.op in ops.ATOMICS:
                atomic(self, call, is_observed=False)
            case ir.Evaluate():
                self.value(node.value)
            case ir.If():
                self._branch(node)
            case ir.For() | ir.While():
                self._loop(node)
            case ir.Ptx():
                raise Obstacle(f"it uses the PTX instruction {node.opcode}")
            case _:
                raise Obstacle("Triton checks an assertion only in its debug mode")

    def _as_declared(self, node: ir.Expr, var: ir.Var) -> Value:
        if isinstance(var, ir.Tensor):
            return self.pointer(node, var.dtype)
        return self.value(node) if var.type.is_address else self.value_as(node, var.type)

    def _name(self, var: ir.Var, value: Value) -> None:
        is_alias = value.type.is_address and value.text.isidentifier()
        if not (is_alias or value.number is not None):
            value = self.body.assigned(self.body.own(var.name), value)
        self.values[var] = value

    def _bind(self, node: ir.Bind) -> None:
        var = node.var
        self._definitions.values[var] = node.value
        if self._callees.bind(self, node):
            return
        if isinstance(var, ir.Tensor) and var.scope == "local":
            self.locals[var] = self._view(node.value, var)
            return
        if isinstance(var, ir.Tensor) and var.scope != "global":
            origins = (self.obstacles.get(n) for n in ir.walk(node.value) if isinstance(n, ir.Var))
            self.obstacles[var] = next(filter(None, origins), Obstacle("it uses shared memory"))
            return
        if isinstance(var, ir.Tensor) and var.strides is None:
            self.sizes.append(sum(map(self.factors, var.shape), Counter[int]()))
        self._name(var, self._as_declared(node.value, var))

    def _view(self, address: ir.Expr, view: ir.Tensor) -> Local:
        first = 0
        match address:
            case ir.Call(op="cast" | "reinterpret", args=[inner]):
                return self._view(inner, view)
            case ir.Call(
                op="address_of", args=[ir.Load(tensor=whole, index=ir.Const(value=first))]
            ):
                address = whole
        local = self.locals.get(address) if isinstance(address, ir.Tensor) else None
        if local is None or local.elements[0].type is not view.dtype or first < 0:
            raise Obstacle(
                f"{view.name} views a local tensor as another type, or at an unknown place"
            )
        return replace(local, elements=local.elements[first:])

    def _allocate(self, node: ir.Allocate) -> None:
        tensor = node.tensor
        if tensor.scope != "local":
            what = "shared memory" if tensor.scope.startswith("shared") else "tensor cores"
            self.obstacles[tensor] = Obstacle(f"it uses {what}", node.loc)
        elif tensor.dtype.lanes > 1 or not 0 < tensor.count <= _MOST_ELEMENTS:
            raise Obstacle(f"the local tensor {tensor.name} holds vectors, or is too large")
        else:
            suffixes = [f"_{at}" for at in range(tensor.count)] if tensor.count > 1 else [""]
            wanted = (self.body.own(tensor.name + suffix) for suffix in suffixes)
            self.locals[tensor] = self.body.declare(wanted, tensor.dtype)

    def _store(self, node: ir.Store) -> None:
        body = self.body
        value = self.value_as(node.value, node.tensor.dtype.vector(node.index.type.lanes))
        if (local := self.locals.get(node.tensor)) is None:
            pointer = self.address(node.tensor, node.index)
            body.emit(f"tl.store({body.change(Access.WRITE, node.tensor.name, pointer, value)})")
            return
        lanes, choices = body.lanes_of(value), self.choices(local, node.index)
        for lane, places in zip(lanes, choices, strict=True):
            if len(places) > 1:  # the value may come from one of the elements
                lane = body.named("value", lane)
            for at, is_meant in places:
                body.update(local, at, lane, is_meant)

    def _branch(self, node: ir.If) -> None:
        body, holds = self.body, self.value_as(node.condition, BOOL)
        if holds.number is not None or not (node.then or node.otherwise):
            self.block(node.then if holds.number else node.otherwise)
            return
        before = body.pending
        if not holds.varies:
            with body.under(f"if {holds.text}"):
                self.block(node.then)
            after, body.pending = body.pending, before
            with body.under("else"):
                self.block(node.otherwise)
        else:
            if node.otherwise:
                holds = body.assigned(body.temporary("holds"), holds)
            is_same = node.otherwise and not body.mask and body.block
            with body.region(holds if is_same else body.new_mask("mask", holds)):
                self.block(node.then)
            after, body.pending = body.pending, before  # no thread runs both arms
            if node.otherwise:
                with body.region(body.new_mask("otherwise", values.invert(holds))):
                    self.block(node.otherwise)
        body.pending = body.pending.merged(after)

    # Loops

    def _loop(self, node: ir.For | ir.While) -> None:
        body = self.body
        if isinstance(node, ir.For) and (numbers := self._to_unroll(node)) is not None:
            with self._breakable(node):
                for number in numbers:
                    self.values[node.var] = literal(node.var.type, number)
                    self._iteration(node.body)
            return
        access = Access.WRITE if _writes([node]) else Access.READ
        if reaches_memory(node) and body.pending.conflicts(access):
            body.barrier()
        counting = self._counting(node) if isinstance(node, ir.For) else None
        with counting or self._until_none_runs(node):
            before = body.pending
            self._iteration(node.body)
            self._close_iteration(node)
        body.pending = body.pending.merged(before)

    def _close_iteration(self, node: ir.For | ir.While) -> None:
        """The next one must not overtake it."""
        pending = self.body.pending
        if _writes([node]) and (pending.loads or pending.changes):
            self.body.barrier()

    def _iteration(self, block: ir.Block) -> None:
        if not _leaves(block, ir.Continue):
            return self.block(block)
        with self.body.region(self.body.new_mask("going"), ir.Continue):
            self.block(block)

    def _breakable(self, node: ir.For) -> AbstractContextManager[object]:
        if _leaves(node.body, ir.Break):
            return self.body.region(self.body.new_mask("running"), ir.Break)
        return nullcontext()

    def _to_unroll(self, node: ir.For) -> range | None:
        """Its iterations, if each names other elements of a local tensor."""
        accesses = (n for n in ir.walk(node.body) if isinstance(n, ir.Load | ir.Store))
        indices = [each.index for each in accesses if each.tensor.scope == "local"]
        sources = Definitions(ir.walk(node.body)).variables
        if reaches_memory([replace(node, body=[])]) or not any(
            node.var in sources(i) for i in indices
        ):
            return None
        begin, end, step = (self.value(each).number for each in (node.begin, node.end, node.step))
        if begin is None or end is None or not step:
            return None
        numbers = range(int(begin), int(end), int(step))
        return numbers if len(numbers) <= _MOST_ELEMENTS else None

    def _counting(self, node: ir.For) -> AbstractContextManager[object] | None:
        """A `for` loop of Triton's, if all threads can share its counter."""
        type, bounds = node.var.type, (node.begin, node.end, node.step)
        exits = _leaves(node.body, ir.Break) or _leaves(node.body, ir.Return)
        reads = any(isinstance(n, ir.Load) for each in bounds[1:] for n in ir.walk(each))
        if type not in (INT32, INT64) or reads or any(map(effects_of, bounds)):
            return None
        if exits and not (node.iterations is not None and node.iterations <= _FEW_ITERATIONS):
            return None
        begin, end, step = (self.value_as(each, type) for each in bounds)
        first, stride = map(self._definitions.origin, (node.begin, node.step))
        if is_grid_stride := restoring.is_grid_stride(first, stride, self.body.block):
            step = replace(step, range=(1, step.bounds[1]))  # a loop's counter does not overflow
        if step.varies or not (step.bounds[0] > 0 or step.number):
            return None
        if not (begin.varies or end.varies):
            return self._range(node, begin, end, step)
        if step.bounds[0] > 0 and (count := restoring.distance(node.begin, node.end)) is not None:
            return self._range(node, literal(type, 0), literal(type, count), step, offset=begin)
        starts_within_step = 0 <= begin.bounds[0] <= begin.bounds[1] < step.bounds[0]
        if not end.varies and (starts_within_step or is_grid_stride):
            return self._range(node, literal(type, 0), end, step, offset=begin, limit=end)
        return None

    @contextmanager
    def _range(
        self,
        node: ir.For,
        begin: Value,
        end: Value,
        step: Value,
        offset: Value | None = None,
        limit: Value | None = None,
    ) -> Iterator[None]:
        """Each thread adds its `offset` to the counter, and takes part while below `limit`."""
        body, type = self.body, node.var.type
        name = body.temporary("start") if offset else body.own(node.var.name)
        offset = offset and body.named("first", offset)
        is_rising = step.bounds[0] > 0
        low, high = (
            (begin.bounds[0], end.bounds[1] - 1)
            if is_rising
            else (end.bounds[0] + 1, begin.bounds[1])
        )
        counter = Value(INT32, name, range=(low, max(low + 1, high)), is_python=True)
        if type is INT64:
            counter = Value(type, f"tl.cast({name}, tl.int64)", range=counter.range)
        texts = [begin.text, end.text, step.text]
        texts = texts if step.number != 1 else texts[begin.number == 0 : 2]
        with self._breakable(node), body.under(f"for {name} in range({', '.join(texts)})"):
            self.values[node.var] = counter
            if offset:
                own = binary("add", counter, offset)
                self._name(node.var, replace(own, range=(0, own.bounds[1])) if limit else own)
            if limit is None:
                yield
                return
            with body.region(body.new_mask("mask", compare("lt", self.values[node.var], limit))):
                yield

    @contextmanager
    def _until_none_runs(self, node: ir.For | ir.While) -> Iterator[None]:
        body = self.body
        test = writer.continues(node) if isinstance(node, ir.For) else node.condition
        self._open_loops += 1
        if isinstance(node, ir.For):
            begin = body.full(self.value_as(node.begin, node.var.type))
            name = body.assigned(body.own(node.var.name), begin).text
            counter = self.values[node.var] = Value(node.var.type, name, varies=True)
        running = body.new_mask("running", self.value_as(test, BOOL))
        if _writes([node]) and body.pending.loads:
            body.barrier()
        with body.region(running, ir.Break), body.under(f"while _any({running.text})"):
            yield
            if isinstance(node, ir.For):
                body.assigned(name, binary("add", counter, self.value_as(node.step, counter.type)))
            body.assigned(running.text, body.full(body.narrowed(self.value_as(test, BOOL))))
            self._close_iteration(node)
        self._open_loops -= 1
