"""Everything that differs between Triton 3.6, 3.7, 3.8 and 3.9."""

from __future__ import annotations

import hashlib
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from tirx_triton.backend.triton_private import VERSION as VERSION
from tirx_triton.backend.triton_private import (
    build,
    caches,
    cuda_driver,
    gpu_passes,
    llvm,
    nvidia,
    nvidia_passes,
)

# The compiler

TRIPLE = "nvptx64-nvidia-cuda"
# Triton also sets nvptx-mad-wide-opt, after which ptxas needs two instructions for an address.
_SHORT_POINTERS = ["nvptx-short-ptr"]

# For float32. The LLVM of Triton 3.8 and later ignores the older spelling in silence.
if VERSION >= (3, 8):
    FLUSH_DENORMALS = "denormal_fpenv(float: preservesign)"
else:
    FLUSH_DENORMALS = '"denormal-fp-math-f32"="preserve-sign,preserve-sign"'

# Against a fault in the register allocation of ptxas 13. These Tritons give it to every ptxas.
PTXAS_FLAGS = ["--regAllocOptLevel=2"] if VERSION >= (3, 7) else []


def add_to_llvm(manager: Any, capability: int, ptx_version: int) -> None:
    """Add the passes from TTGIR to MLIR's llvm dialect."""
    sanitizer = [False]
    gpu_passes.add_allocate_warp_groups(manager, *sanitizer * (VERSION >= (3, 8)))
    nvidia_passes.add_to_llvmir(manager, capability, ptx_version, *sanitizer * (VERSION == (3, 8)))


def attach_layout(module: Any, processor: str, features: str) -> None:
    """Give an LLVM module the data layout in which shared pointers have 32 bits."""
    if VERSION >= (3, 9):
        llvm.attach_datalayout(module, TRIPLE, processor, features, _SHORT_POINTERS)
    else:
        nvidia.set_short_ptr()  # for the whole process
        llvm.attach_datalayout(module, TRIPLE, processor, features)


def to_ptx(llvm_ir: str, processor: str, features: str, fmad: bool) -> str:
    """Run LLVM's backend, which ends the process if it cannot parse the text."""
    flags = _SHORT_POINTERS if VERSION >= (3, 9) else []
    as_object, canonicalize_gep = False, [False] * (VERSION >= (3, 8))
    target = (TRIPLE, processor, features)
    return str(llvm.translate_to_asm(llvm_ir, *target, flags, fmad, as_object, *canonicalize_gep))


# The launcher

# 3.6 compiles a launcher for each signature. Later ones share a launcher that is given it.
COMPILES_LAUNCHERS = "make_launcher" in cuda_driver
# Where (num_warps, num_ctas, shared bytes) stands in `launch_arguments`.
SHAPE_POSITION = 9 if COMPILES_LAUNCHERS else 7
# Of a PyCUtensorMap: the object's header, padded to the map's alignment, and then the map.
SLOT_SIZES = (64 + 128, 128 + 128)
_FEWEST_SLOTS = 8


def slot_count(params: int) -> int:
    """How many parameters the launcher gets. For 3.6, few counts mean few runs of a C compiler."""
    if COMPILES_LAUNCHERS:
        return max(_FEWEST_SLOTS, 1 << (params - 1).bit_length())
    return params


def launch_arguments(launcher: Any, function: int, slots: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of the C launcher, before the core fills in a call's own."""
    leading = (0, 0, 0, 0, function, 0, 0)
    scratch = (None, None)
    shape_and_hooks = (None, None, None, None)  # we call the hooks ourselves
    if COMPILES_LAUNCHERS:
        return (*leading, *scratch, *shape_and_hooks, *slots)
    signature = (launcher.arg_annotations, launcher.kernel_signature)
    return (*leading, *shape_and_hooks, *scratch, *signature, slots)


def precompile_launcher(signature: dict[str, str]) -> None:
    """Put 3.6's launcher in Triton's cache. Only loading it must wait for the driver."""
    source = cuda_driver.make_launcher({}, signature, None)
    cache = caches.get_cache_manager(
        hashlib.sha256((source + build.platform_key()).encode()).hexdigest()
    )
    name = "__triton_launcher"
    file = name + sysconfig.get_config_var("EXT_SUFFIX")
    if cache.get_file(file) is None:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"{name}.c")
            path.write_text(source)
            paths = (cuda_driver.library_dirs(), cuda_driver.include_dirs)
            built = build._build(name, str(path), directory, *paths, cuda_driver.libraries, [])
            cache.put(Path(built).read_bytes(), file, binary=True)
