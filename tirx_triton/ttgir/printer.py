"""Prints a module as MLIR text."""

from __future__ import annotations

from collections.abc import Iterator

from tirx_triton.errors import Location
from tirx_triton.ttgir.module import Declaration, Func, Global, Module, Op, Parameter
from tirx_triton.ttgir.op_formats import quote, text_of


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
        f'ttg.target = "cuda:{module.target.capability}"',
        '"ttg.threads-per-warp" = 32 : i32',
    )
    lines = [
        f'{alias} = !llvm.struct<"{alias[1:]}", ({", ".join(members)})>'
        for alias, members in module.structs.items()
    ]
    lines.append(f"module attributes {{{', '.join(attributes)}}} {{")
    # An op without a location would be placed in the temporary file that Triton parses.
    home = _Locations(None, aliases)[module.functions[0].loc]
    lines += (f"  {_symbol(name, symbol)}{home}" for name, symbol in module.symbols.items())
    for function in module.functions:
        lines += _function(function, _Locations(function.loc, aliases))
    lines += ("}", *aliases, "")
    return "\n".join(lines)


def _symbol(name: str, symbol: Global | Declaration) -> str:
    if isinstance(symbol, Declaration):
        # The barrier analysis of Triton 3.7 and 3.8 crashes on a callee with no body, so it gets a
        # placeholder, which the backend removes.
        params = ", ".join(f"%{number}: {param}" for number, param in enumerate(symbol.params))
        type = symbol.result
        body = f"-> {type} {{ %x = llvm.mlir.undef : {type} llvm.return %x : {type} }}"
        return f"llvm.func weak @{name}({params}) {body if type else '{ llvm.return }'}"
    linkage = ("external" if symbol.external else "internal") + " constant" * symbol.constant
    attributes = f"addr_space = {symbol.address_space} : i32"
    if symbol.alignment:
        attributes += f", alignment = {symbol.alignment} : i64"
    data, suffix = ("", f" : {symbol.type}") if symbol.data is None else (quote(symbol.data), "")
    return f"llvm.mlir.global {linkage} @{name}({data}) {{{attributes}}}{suffix}"


def _parameter(param: Parameter) -> str:
    facts = {
        "tt.nv_tma_desc = 1 : i32": param.is_tensor_map,
        f"llvm.align = {param.alignment} : i64": param.alignment,
        "llvm.noalias": param.noalias,
    }
    attributes = ", ".join(text for text, holds in facts.items() if holds)
    return f"{param.value}: {param.value.type}" + (f" {{{attributes}}}" if attributes else "")


def _bound(name: str, value: int | tuple[int, ...]) -> str:
    if isinstance(value, int):
        return f"nvvm.{name} = {value} : i32"
    return f"nvvm.{name} = array<i32: {', '.join(map(str, value))}>"


def _function(function: Func, locations: _Locations) -> Iterator[str]:
    def line(op: Op) -> str:
        return f"    {text_of(op)}{locations[op.loc]}"

    keyword = "tt.func public" if function.is_kernel else "llvm.func internal"
    signature = ", ".join(map(_parameter, function.params))
    result = f" -> {function.result}" if function.result else ""
    first = "noinline = false" if function.is_kernel else "convergent"
    attributes = ", ".join([first, *(_bound(*bound) for bound in function.bounds.items())])
    yield f"  {keyword} @{function.name}({signature}){result} attributes {{{attributes}}} {{"
    yield from map(line, function.prologue)
    for number, block in enumerate(function.blocks):
        if number:
            args = ", ".join(f"{arg}: {arg.type}" for arg in block.args)
            yield f"  {block.label}({args}):" if args else f"  {block.label}:"
        yield from map(line, block.ops)
    yield f"  }}{locations[function.loc]}"
