"""Prints a module as MLIR text."""

from __future__ import annotations

from collections.abc import Iterator

from tirx_triton.errors import Location
from tirx_triton.ttgir.module import Function, Module, Op, Value, quote


class _Locations(dict[Location | None, str]):
    """Location -> the text that refers to it, so that each path is written once per place."""

    def __missing__(self, loc: Location | None) -> str:
        self[loc] = text = "" if loc is None else f" loc(#loc{len(self)})"
        return text

    def aliases(self) -> Iterator[str]:
        for number, loc in enumerate(self):
            if loc is not None:
                yield f"#loc{number} = loc({quote(loc.file)}:{loc.line}:{loc.column})"


def to_mlir(module: Module) -> str:
    locations = _Locations()
    attributes = (
        'llvm.target_triple = "nvptx64-nvidia-cuda"',
        '"ttg.num-ctas" = 1 : i32',
        f'"ttg.num-warps" = {module.num_warps} : i32',
        f'ttg.target = "cuda:{module.capability}"',
        '"ttg.threads-per-warp" = 32 : i32',
    )
    lines = [f"module attributes {{{', '.join(attributes)}}} {{"]
    # An op without a location would be placed in the temporary file that Triton parses.
    home = locations[module.functions[0].loc]
    lines += (f"  {symbol}{home}" for symbol in module.symbols.values())
    for function in module.functions:
        lines += _function(function, locations)
    lines += ("}", *locations.aliases(), "")
    return "\n".join(lines)


def _function(function: Function, locations: _Locations) -> Iterator[str]:
    def parameter(value: Value) -> str:
        attributes = function.param_attributes.get(value)
        return f"{value}: {value.type}" + (f" {{{', '.join(attributes)}}}" if attributes else "")

    def line(op: Op) -> str:
        result = f"{op.result.name} = " if op.result else ""
        place = locations[op.loc]
        if op.loc and function.loc and op.loc.file != function.loc.file:
            # Triton keeps another file's name only for code that it sees was inlined.
            place = f" loc(callsite({place[5:-1]} at {locations[function.loc][5:-1]}))"
        return f"    {result}{op.name}{op.text}{place}"

    keyword = "tt.func public" if function.is_kernel else "llvm.func internal"
    signature = ", ".join(map(parameter, function.params))
    result = f" -> {function.result}" if function.result else ""
    attributes = ", ".join(function.attributes)
    yield f"  {keyword} @{function.name}({signature}){result} attributes {{{attributes}}} {{"
    yield from map(line, function.prologue)
    for number, block in enumerate(function.blocks):
        if number:
            args = ", ".join(f"{arg}: {arg.type}" for arg in block.args)
            yield f"  {block.label}({args}):" if args else f"  {block.label}:"
        yield from map(line, block.ops)
    yield f"  }}{locations[function.loc]}"
