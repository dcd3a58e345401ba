"""What has been registered with TIRx, where that changes what its passes give.

A user's own Python code has no digest. With any of it registered, only the passes can tell.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator
from types import ModuleType
from typing import Any

from tirx_triton.frontend import private
from tirx_triton.frontend.distributions import is_standalone, module_in

_LOWERINGS = [
    f"{target}.{step}"
    for target in ("cuda", "cuda.fastmath", "default")
    for step in ("FLowerIntrinsic", "FLegalize")
]
_PROPERTIES = ("TCallEffectKind", "TVectorizable", "TGlobalSymbol")


def describe(package: ModuleType, ops: Collection[str]) -> str | None:
    """For a function that calls `ops`. It is None if the user's code may take part."""
    pipelines = package.tirx.compilation_pipeline
    factories = [*pipelines.PIPELINE_MAP.values()]
    factories += private.pipeline_selectors(pipelines) if is_standalone(package) else []
    called = [package.ir.Op.get(name) for name in sorted(ops)]
    rules = list(_lowering_rules(package, called))
    if not (
        all(_belongs_to(package, factory) for factory in factories)
        and all(private.is_native(rule) for _, _, rule in rules)
        and all(_has_stock_expansion(package, op) for op in called)
        and _has_stock_instructions(package, ops)
    ):
        return None
    # One of TIRx's own rules may have been registered for another op or target.
    numbers: dict[int, int] = {}
    shared = [
        (*key, numbers.setdefault(private.handle(rule), len(numbers))) for *key, rule in rules
    ]
    names = sorted((name, item.__qualname__) for name, item in pipelines.PIPELINE_MAP.items())
    properties = [str(_attribute(op, name)) for op in called for name in _PROPERTIES]
    return f"{shared} {names} {properties}"


def _attribute(op: Any, name: str) -> Any:
    return op.get_attr(name) if op.has_attr(name) else None


def _belongs_to(package: ModuleType, function: object) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] == package.__name__


def _lowering_rules(package: ModuleType, called: list[Any]) -> Iterator[tuple[str, int, Any]]:
    """Also those of ops that the function does not call, since passes and rules add calls."""
    for name in _LOWERINGS:
        rules: Iterable[Any]
        if is_standalone(package):
            rules = private.attribute_of_each_op(package, name)
        else:
            rules = (_attribute(op, name) for op in (*_builtin_ops(package), *called))
        yield from ((name, index, rule) for index, rule in enumerate(rules) if rule is not None)


@functools.cache
def _builtin_ops(package: ModuleType) -> list[Any]:
    names = sorted(map(str, package.ir.Op.list_op_names()))
    return [package.ir.Op.get(name) for name in names if name.rpartition(".")[0] == "tirx"]


def _has_stock_expansion(package: ModuleType, op: Any) -> bool:
    """apache-tvm's tile primitives are no ops of calls, and `fingerprint` looks for those."""
    if _attribute(op, "FTileOpDispatch") is None:
        return True
    instruction = package.tirx.tile.instruction.SPECS.get(op.name)
    return instruction is not None and _belongs_to(package, instruction.lower)


def _has_stock_instructions(package: ModuleType, ops: Iterable[str]) -> bool:
    table = module_in(package, "backend.cuda.ptx.table")
    entries = (table.TABLE.get(op.removeprefix("tirx.ptx.")) for op in ops if ".ptx." in op)
    stock = set(map(id, private.stock_instructions(table)))
    return all(entry is None or id(entry) in stock for entry in entries)
