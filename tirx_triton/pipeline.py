"""The way from a program's kernels to their cubins."""

from __future__ import annotations

import functools
import re

from tirx_triton import deep, dialect, lowering, ttgir
from tirx_triton.backend import spills
from tirx_triton.backend.binary import Binary
from tirx_triton.backend.compiler import compiler_for
from tirx_triton.errors import CompileError
from tirx_triton.frontend import ir

_FILE_NAME = re.compile(r"(?m)^\t\.file\s.*")
_ESCAPE = re.compile(r"\\(.)")


def compile_kernels(program: ir.Program) -> dict[str, Binary]:
    return deep.run(lambda: {name: _compile(kernel) for name, kernel in program.kernels.items()})


def to_ptx(kernel: ir.Kernel) -> tuple[ttgir.Module, dict[str, str]]:
    """The lowered module, and the text of each stage before the cubin."""
    module = lowering.lower(kernel)
    stages = {"ttgirx": ttgir.to_mlir(module)}
    dialect.lower(module)
    stages["ttgir"] = ttgir.to_mlir(module)
    try:
        compiler = compiler_for(kernel.options)
        stages["llir"] = compiler.llvm_ir(stages["ttgir"], kernel.block)
        stages["ptx"] = _finished(compiler.ptx(stages["llir"]), module.prelude)
    except RuntimeError as error:
        raise CompileError(
            f"Triton could not compile {kernel.name}: {error}", kernel.loc
        ) from error
    return module, stages


def _compile(kernel: ir.Kernel) -> Binary:
    module, stages = to_ptx(kernel)
    compiler = compiler_for(kernel.options)
    finish = functools.partial(_finished, prelude=module.prelude)
    cubin, resources, warnings = spills.assemble(compiler, kernel, stages, finish)
    name = module.functions[0].name
    return Binary(
        name=name,
        arch=kernel.options.arch,
        params=tuple(lowering.parameter_kind(param.type) for param in kernel.params),
        block=kernel.block,
        cluster=kernel.cluster,
        stages=stages,
        cubin=cubin,
        resources=resources,
        diagnostics=(*module.diagnostics, *warnings),
        metadata=compiler.metadata(name, module.num_warps),
    )


def _in_octal(escape: re.Match[str]) -> str:
    return {'"': r"\042", "\\": r"\134"}.get(escape[1], escape[0])


def _finished(ptx: str, prelude: str) -> str:
    """Add the module's own declarations. ptxas also needs a quote in a path written in octal."""
    ptx = _FILE_NAME.sub(lambda name: _ESCAPE.sub(_in_octal, name[0]), ptx)
    header, last_line, code = ptx.partition(".address_size 64\n")
    return header + last_line + prelude + code
