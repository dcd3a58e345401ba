"""Dumps a kernel's stages, and replaces them by the user's files, in Triton's folders for that."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

from tirx_triton import ir
from tirx_triton.backend import knobs, ptxas, spills
from tirx_triton.backend.compiler import Compiler
from tirx_triton.backend.triton_private import caches, using_objects
from tirx_triton.errors import CompileError

_REPLACEABLE = ("ttgir", "llir", "ptx", "cubin")
_LONGEST_NAME = 150


def assemble(
    compiler: Compiler, kernel: ir.Kernel, stages: dict[str, str], prelude: str, symbol: str
) -> ptxas.Assembled:
    """`spills.assemble`, as the knobs have it."""
    if not knobs.any_is_on():
        return spills.assemble(compiler, kernel, stages, prelude)
    source = ascii([stages["ttgir"], kernel.options, kernel.libraries, prelude])
    folder, name = hashlib.sha256(source.encode()).hexdigest(), symbol[:_LONGEST_NAME]
    files = _overrides(folder, name) if knobs.OVERRIDE.is_on() else {}
    assembled = None
    try:
        assembled = _with_overrides(compiler, kernel, stages, prelude, files)
        return assembled
    finally:  # what ptxas refuses is worth seeing too
        if knobs.PRINT_PTX.is_on():
            print(f"// -----// NVPTX Dump //----- //\n{stages['ptx']}")
        if knobs.DUMP.is_on():
            _dump(folder, name, stages, assembled and assembled.cubin)


@using_objects()
def _overrides(folder: str, name: str) -> dict[str, Path]:
    manager, files = caches.get_override_manager(folder), {}
    for stage in _REPLACEABLE:
        if path := manager.get_file(f"{name}.{stage}"):
            print(f"\nOverriding kernel with file {path}")
            files[stage] = Path(path)
    return files


def _with_overrides(
    compiler: Compiler,
    kernel: ir.Kernel,
    stages: dict[str, str],
    prelude: str,
    files: Mapping[str, Path],
) -> ptxas.Assembled:
    """Replace some stages, and make the later ones from them."""
    for stage, path in files.items():
        try:
            if stage != "cubin":
                stages[stage] = path.read_text()
            if stage == "ttgir":
                stages["llir"] = compiler.llvm_ir(stages["ttgir"], kernel.block, kernel.libraries)
            elif stage == "llir":
                compiler.check_syntax(stages["llir"])
            if stage in ("ttgir", "llir"):
                stages["ptx"] = compiler.ptx(stages["llir"], prelude)
        except (RuntimeError, UnicodeError) as error:
            raise CompileError(f"the override {path} does not compile", kernel.loc) from error
    if "llir" in files or "ptx" in files:  # a second try would start from an earlier stage
        options = spills.options_for(stages["ptx"], kernel.options)
        assembled = ptxas.assemble(compiler.ptxas, stages["ptx"], options, kernel.loc)
    else:
        assembled = spills.assemble(compiler, kernel, stages, prelude)
    return assembled._replace(cubin=files["cubin"].read_bytes()) if "cubin" in files else assembled


@using_objects()
def _dump(folder: str, name: str, stages: Mapping[str, str], cubin: bytes | None) -> None:
    from tirx_triton.backend.launcher import Stages

    manager = caches.get_dump_manager(folder)
    for stage, text in stages.items():
        manager.put(text, f"{name}.{stage}")
    if cubin:
        manager.put(cubin, f"{name}.cubin")
        manager.put(Stages(cubin=cubin)["sass"], f"{name}.sass")
