"""Puts a generated module together."""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources

from tirx_triton import ir
from tirx_triton.analysis.effects import Analysis
from tirx_triton.backend import triton_private
from tirx_triton.conversion import kernels, launchers
from tirx_triton.errors import errors_at
from tirx_triton.host import format
from tirx_triton.host.python import Identifiers
from tirx_triton.pytorch import private

_SUPPORT_FILES = (
    "conversion/support.py",
    "pytorch/python_support.py",
    "pytorch/graph_values.py",
    "conversion/graph_support.py",
)
_REMARK = re.compile(r"  # (?:type: ignore|noqa).*")
# Built-ins that the generated functions use, besides those that the helpers do.
_BUILTINS = "bool float int len range round type".split()


@dataclass(frozen=True)
class Element:
    """A function that runs on each element, compiled as the helper of `caller`."""

    function: ir.Function
    caller: ir.Kernel
    ptx: str


def source(
    analysis: Analysis,
    host: format.HostProgram,
    ptx: Mapping[str, str],
    elements: Mapping[str, Element],
) -> str:
    """`host` has the functions that launch, and `ptx` each of their kernels."""
    program = analysis.program
    names = Identifiers(_reserved())
    public = {name: names.new(name) for name in (*host["functions"], *elements)}
    devices = _device_kernels(analysis, ptx, names)
    definitions = [
        launchers.Launcher(analysis, names, devices).public(public[name], program.functions[name])
        for name in host["functions"]
    ]
    for device in (device for device in devices.values() if device.is_launched):
        with errors_at(device.source.loc):
            definitions += [kernels.of_kernel(device), *kernels.on_views(device)]
    for name, each in elements.items():
        with errors_at(each.function.loc):
            definitions.append(
                kernels.of_element(public[name], each.function, each.caller, each.ptx)
            )
    sources = (*program.kernels.values(), *(element.caller for element in elements.values()))
    archs = ", ".join(sorted({kernel.options.arch for kernel in sources})) or "the host"
    title = f'"""{", ".join(public.values())}: generated from TIRx, for {archs}."""'
    imports, helpers = _support_of("\n".join(definitions))
    text = "\n\n\n".join([f"{title}\n\n{imports}".rstrip(), *helpers, *definitions]) + "\n"
    # PyTorch's caches see the source of kernels alone.
    return text.replace("MODULE_DIGEST", hashlib.sha256(text.encode()).hexdigest()[:12], 1)


def _device_kernels(
    analysis: Analysis, ptx: Mapping[str, str], names: Identifiers
) -> dict[str, kernels.DeviceKernel]:
    """The program has each general kernel before its variants."""
    devices: dict[str, kernels.DeviceKernel] = {}
    generals: dict[ir.Kernel, kernels.DeviceKernel] = {}
    for name, kernel in analysis.program.kernels.items():
        general = generals.get(kernel)
        effects = general.effects if general else analysis.of(kernel, kernel)
        devices[name] = kernels.DeviceKernel(kernel, names.new(name), ptx[name], effects, general)
        names.taken.add(devices[name].name + kernels.ON_VIEWS)
        generals |= {variant.kernel: devices[name] for variant in kernel.variants}
    return devices


@functools.cache
def _support() -> dict[str, tuple[ast.stmt, str]]:
    """Each name of the helpers -> its statement, and its text less what is for mypy."""
    folder = resources.files("tirx_triton")
    text = "".join(folder.joinpath(name).read_text("utf-8") for name in _SUPPORT_FILES)
    used = sorted(private.PATHS.keys() & _names_in(ast.parse(text)))
    lookups = "".join(f'{name} = _from_pytorch("{private.PATHS[name]}")\n' for name in used)
    text = folder.joinpath("pytorch/private.py").read_text("utf-8") + lookups + text
    text = text.replace("TRITON_SUPPORTED", triton_private.SUPPORTED)
    text = re.sub(r"\bAny\b", "object", text.replace("from typing import Any", ""))
    lines = _REMARK.sub("", text).split("\n")
    found: dict[str, tuple[ast.stmt, str]] = {}
    for node in ast.parse(text).body:
        match node:
            case ast.ImportFrom(module=str(module)) if module.startswith("tirx_triton."):
                continue
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                for alias in aliases:
                    alone = copy.copy(node)
                    alone.names = [alias]
                    found[alias.asname or alias.name] = alone, ast.unparse(alone)
                continue
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(ast.Name(id=name)):
                pass
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                pass
            case _:
                continue
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        found[name] = node, "\n".join(lines[first - 1 : node.end_lineno])
    return found


@functools.cache
def _uses(name: str) -> set[str]:
    return _names_in(_support()[name][0])


def _names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _reserved() -> set[str]:
    """What a module's own functions would hide from the helpers."""
    support = _support()
    used = set().union(*map(_uses, support))
    return {*support, *_BUILTINS, *(used & vars(builtins).keys())}


def _support_of(code: str) -> tuple[str, list[str]]:
    """The imports and the helpers that `code` needs."""
    support = _support()
    needed, pending = set(), list(_names_in(ast.parse(code)))
    while pending:
        if (name := pending.pop()) in support and name not in needed:
            needed.add(name)
            pending += _uses(name)
    chosen = [entry for name, entry in support.items() if name in needed]
    imports = [text for node, text in chosen if isinstance(node, ast.Import | ast.ImportFrom)]
    return "\n".join(imports), [text for _, text in chosen if text not in imports]
