"""Prints a module as MLIR text."""

from __future__ import annotations

from collections.abc import Iterator

from tirx_triton.errors import Location
from tirx_triton.ttgir.module import Function, Module, Op, Value, quote


class _Locations(dict[Location | None, str]):
    """Location -> the text that refers to it in one function. Each place is written out once."""

    def __init__(self, home: Location | None, aliases: list[str]) -> None:
        self._home = home
        self._aliases = aliases

    def __missing__(self, loc: Location | None) -> str:
        text = ""
        if loc is not None:
            place = _place(loc)
            if self._home and loc.file != self._home.file:
                # Triton keeps another file's name only for code that it sees was inlined.
                place = f"callsite({place} at {_place(self._home)})"
            text = f" loc(#loc{len(self._aliases)})"
            self._aliases.append(f"#loc{len(self._aliases)} = loc({place})")
        self[loc] = text
        return text


def _place(loc: Location) -> str:
    return f"{quote(loc.file)}:{loc.line}:{loc.column}"


def to_mlir(module: Module) -> str:
    aliases: list[str] = []
    attributes = (
        'llvm.target_triple = "nvptx64-nvidia-cuda"',
        '"ttg.num-ctas" = 1 : i32',
        f'"ttg.num-warps" = {module.num_warps} : i32',
        f'ttg.target = "cuda:{module.capability}"',
        '"ttg.threads-per-warp" = 32 : i32',
    )
    lines = [
        f'{alias} = !llvm.struct<"{alias[1:]}", ({", ".join(members)})>'
        for alias, members in module.structs.items()
    ]
    lines.append(f"module attributes {{{', '.join(attributes)}}} {{")
    # An op without a location would be placed in the temporary file that Triton parses.
    home = _Locations(None, aliases)[module.functions[0].loc]
    lines += (f"  {symbol}{home}" for symbol in module.symbols.values())
    for function in module.functions:
        lines += _function(function, _Locations(function.loc, aliases))
    lines += ("}", *aliases, "")
    return "\n".join(lines)


def _function(function: Function, locations: _Locations) -> Iterator[str]:
    def parameter(value: Value) -> str:
        attributes = function.param_attributes.get(value)
        return f"{value}: {value.type}" + (f" {{{', '.join(attributes)}}}" if attributes else "")

    def line(op: Op) -> str:
        result = f"{op.result.name} = " if op.result else ""
        return f"    {result}{op.name}{op.text}{locations[op.loc]}"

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
