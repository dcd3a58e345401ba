"""PyTorch's private names stand in one module, and a missing one is a clear error."""

import ast
import re
from pathlib import Path

import pytest
import torch

import tirx_triton
from tirx_triton.pytorch import private

SUPPORTED = r"supports PyTorch 2\.10 to 2\.\d+, and .* lacks"


def test_this_pytorch_has_them_all():
    for name in private.PATHS:
        if torch.version.cuda or not name.startswith("_cuda"):
            assert getattr(private, name) is not None


def test_no_other_module_names_one():
    named = re.compile(r"torch(\.\w+)*\.(_[A-Za-z]|experimental)")
    found = [
        f"{path.name}:{node.lineno}"
        for path in Path(tirx_triton.__file__).parent.rglob("*.py")
        if path != Path(private.__file__)
        for node in ast.walk(ast.parse(path.read_text()))
        if (isinstance(node, ast.Attribute | ast.Import) and named.search(ast.unparse(node)))
        or (
            isinstance(node, ast.ImportFrom)
            and any(named.match(f"{node.module}.{alias.name}") for alias in node.names)
        )
    ]
    assert not found


@pytest.mark.parametrize("path", ["torch._C:_gone", "torch._gone:name"])
def test_a_missing_name_says_what_we_support(path, monkeypatch):
    monkeypatch.setitem(private.PATHS, "gone", path)
    with pytest.raises(RuntimeError, match=f"{SUPPORTED}.*_gone"):
        from tirx_triton.pytorch.private import gone  # noqa: F401


def test_so_does_a_missing_member():
    with pytest.raises(RuntimeError, match=f"{SUPPORTED}.*_opoverload"):
        private.parts_of(object())


def test_the_memory_of_an_unknown_release_is_not_read(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "3.0.0")
    assert private.pytorch_functions.__wrapped__() is None
