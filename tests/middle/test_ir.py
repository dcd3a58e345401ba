"""The tools that passes are made from."""

import gc
import random

import harness
import pytest
from tvm_tirx.script import tirx as T

from tirx_triton import CompileError, deep, frontend, ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.analysis.effects import effects_of
from tirx_triton.analysis.integers import power_of_two_factor
from tirx_triton.host import expressions
from tirx_triton.ir import ops, printer
from tirx_triton.ir.ops import Effect
from tirx_triton.ir.types import INT32, INT64
from tirx_triton.ir.verifier import verify
from tirx_triton.lowering.context import RULES
from tirx_triton.ttgir import Block
from tirx_triton.ttgir.dominators import Dominators


@T.function
def rows(x: T.Tensor((64, 32), "float32"), k: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    lane = T.cuda.thread_idx("x")
    for row in range(k):
        if row != lane:
            x[row, lane] = T.exp(x[row, lane])  # stored
    T.cuda.cta_sync()


@pytest.fixture
def program():
    return frontend.read(rows, "sm_90a", default_arch=None)


def first(program, kind):
    return next(n for n in ir.walk(program.kernels["rows_kernel"].body) if isinstance(n, kind))


def test_the_ir_is_a_stage_that_names_the_source():
    text = harness.compile(rows).asm["ir"]
    assert text.startswith("kernel rows_kernel(") and "block=(32, 1, 1)" in text
    assert "for row in range(0, k, 1):" in text and "cuda.cta_sync()" in text
    (store,) = (line for line in text.splitlines() if "exp" in line)
    assert store.startswith("      x") and store.endswith(
        f"# line {harness.line_of('stored', __file__)}"
    )


def test_rewriting_copies_statements_and_leaves_the_original(program):
    (kernel,) = program.kernels.values()
    before = printer.to_text(kernel)
    original, kernel.body = (
        kernel.body,
        ir.substituted(kernel.body, {first(program, ir.For).end: ir.Const(INT32, 7)}),
    )
    verify(program)
    assert printer.to_text(kernel) == before.replace("range(0, k, 1)", "range(0, 7, 1)") != before
    assert not set(ir.statements(original)) & set(ir.statements(kernel.body))
    ir.replace_statements(kernel.body, lambda node: [] if isinstance(node, ir.Store) else [node])
    assert "exp" not in printer.to_text(kernel)
    kernel.body = original
    assert printer.to_text(kernel) == before


def stray_variable(program):
    first(program, ir.Store).index = ir.Var(INT32, "stray")


def counter_after_its_loop(program):
    program.kernels["rows_kernel"].body.append(ir.Evaluate(first(program, ir.For).var))


def shared_statement(program):
    first(program, ir.For).body.append(first(program, ir.Store))


def mixed_types(program):
    store = first(program, ir.Store)
    store.index = ir.Call(INT32, "add", (store.index, ir.Const(INT64, 1)))


def defined_twice(program):
    loop = first(program, ir.For)
    loop.body.append(ir.Bind(loop.var, ir.Const(INT32, 0)))


def dropped_parameter(program):
    program.kernels["rows_kernel"].params += (ir.Var(INT32, "extra"),)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (stray_variable, "stray has no value"),
        (counter_after_its_loop, "row has no value"),
        (shared_statement, "two places"),
        (mixed_types, "add mixes int32 and int64"),
        (defined_twice, "row is defined twice"),
        (dropped_parameter, "fits no kernel"),
    ],
)
def test_the_verifier_finds_what_a_faulty_pass_leaves(program, damage, message):
    verify(program)
    damage(program)
    with pytest.raises(CompileError, match=message) as caught:
        verify(program)
    assert caught.value.file == __file__


def test_every_op_that_has_a_rule_has_properties():
    assert {*RULES, *expressions._RULES} - set(ops.TABLE) == set()


def test_effects_are_those_of_the_ops_inside(program):
    assert effects_of(first(program, ir.For)) is Effect.PURE
    assert effects_of(program.kernels["rows_kernel"].body) is Effect.SYNCHRONISES
    assert effects_of(ir.Call(INT32, "unheard_of", ())) is Effect.UNKNOWN


def test_divisibility_follows_variables_and_loops():
    def number(value):
        return ir.Const(INT32, value)

    free, scaled, counter = (ir.Var(INT32, name) for name in "fsc")
    definitions = Definitions(
        [
            ir.Bind(scaled, ir.Call(INT32, "mul", (free, number(24)))),
            ir.For(counter, scaled, free, number(4), []),
        ]
    )
    shifted = ir.Call(INT32, "rshift", (scaled, number(2)))
    found = [power_of_two_factor(definitions, each) for each in (free, scaled, counter, shifted)]
    assert found == [1, 8, 4, 2]


@pytest.mark.parametrize("seed", range(5))
def test_dominators_are_the_blocks_on_every_path(seed):
    chance, blocks = random.Random(seed), [Block(str(number)) for number in range(80)]
    tree, on_every_path = Dominators(blocks[0]), {blocks[0]: {blocks[0]}}
    for number, block in enumerate(blocks[1:], 1):
        sources = chance.choices(blocks[max(number - 3, 0) : number], k=chance.randint(1, 2))
        for source in sources:
            tree.branch(source, block)
        on_every_path[block] = set.intersection(*map(on_every_path.get, sources)) | {block}
    for block in blocks:
        assert {other for other in blocks if tree.dominates(other, block)} == on_every_path[block]


@pytest.mark.parametrize("collecting", [True, False])
def test_a_compilation_leaves_the_collector_as_it_was(collecting):
    gc.enable() if collecting else gc.disable()
    try:
        assert not deep.run(gc.isenabled)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
