"""What a kernel's BackendConfig asks of the device compiler."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tirx_triton.ir.arch import Arch

_FLAG_AND_VALUE = re.compile(r"^(--?[a-z_-]+)\s+")
# NVRTC and nvcc flag -> the Options field that it sets.
_SWITCHES = {"ftz": "ftz", "prec-div": "precise_div", "prec-sqrt": "precise_sqrt", "fmad": "fmad"}
_WITHOUT_EFFECT = {"lineinfo", "generate-line-info"}  # line info is always on
_PREPROCESSOR = (
    "-D",
    "-U",
    "-I",
    "--define-macro",
    "--undefine-macro",
    "--include-path",
    "--std",
    "-std",
)


def _joined(words: Iterable[str]) -> list[str]:
    """Each flag as one word, though its value stood apart: `--fmad false`, `-D NAME`."""
    flags: list[str] = []
    for word in (part for each in words for part in _FLAG_AND_VALUE.split(each, 1) if part):
        if word.startswith("-") or not flags:
            flags.append(word)
        else:
            flags[-1] += word if flags[-1] in ("-D", "-U", "-I") else f"={word}"
    return flags


@dataclass(frozen=True, slots=True)
class Options:
    arch: str
    fast_math: bool = False  # approximate float32 exp, log, sin and the like
    ftz: bool = False
    precise_div: bool = True
    precise_sqrt: bool = True
    fmad: bool = True
    ptxas: tuple[str, ...] = ()
    cuda_flags: tuple[str, ...] = ()  # for NVRTC, when it compiles the user's own CUDA C++
    ignored: tuple[str, ...] = ()  # settings that we cannot honour, to be reported

    @property
    def target(self) -> Arch:
        return Arch.named(self.arch)

    @property
    def capability(self) -> int:
        return self.target.capability

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Options:
        """Read a resolved CUDA BackendConfig."""
        Arch.named(config["arch"])
        ptxas = list(config["ptxas"])
        ignored, cuda_flags = [], []
        switches: dict[str, bool] = {}
        fast = False
        for flag in _joined(config[config["compiler"]]):
            name, _, value = flag.lstrip("-").partition("=")
            if name == "use_fast_math":
                fast = True
                cuda_flags.append(flag)
            elif name in _SWITCHES and value in ("true", "false"):
                switches[_SWITCHES[name]] = value == "true"
                cuda_flags.append(flag)
            elif name == "maxrregcount" and value:
                ptxas.append(f"--maxrregcount={value}")
            elif flag.startswith(_PREPROCESSOR):
                cuda_flags.append(flag)
            elif name not in _WITHOUT_EFFECT:
                ignored.append(f"{config['compiler']} flag {flag}")
        if config.get("target_format", "cubin") != "cubin":
            ignored.append(f"target_format={config['target_format']!r}")
        return cls(
            arch=config["arch"],
            fast_math=fast,
            ftz=switches.get("ftz", fast),
            precise_div=switches.get("precise_div", not fast),
            precise_sqrt=switches.get("precise_sqrt", not fast),
            fmad=switches.get("fmad", True),
            ptxas=tuple(ptxas),
            cuda_flags=tuple(cuda_flags),
            ignored=tuple(ignored),
        )
