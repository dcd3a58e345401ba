"""Runs the suite's tests with a stand-in for its package, which notes what they ask and assert.

The stand-in's reports know nothing. A test that compares a report's verdict with "error" thereby
says that the kernel is faulty, and no assertion ever fails.
"""

import ast
import contextlib
import gc
import hashlib
import importlib.abc
import importlib.machinery
import multiprocessing
import os
import pickle
import re
import sys
import types
import warnings
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
import tvm
import tvm.script

import tirx_triton

from . import tensor_maps
from .cases import Case, capture

_EXAMPLE = """
@T.prim_func
def example(x: T.Buffer((32,), "int32")):
    T.device_entry()
    cluster = T.cluster_id([1])
    block = T.cta_id_in_cluster([1])
    warp = T.warp_id([1])
    lane = T.lane_id([32])
    x[lane] = 0
"""
# The public kernels, which have a benchmark of their own; and lists of kernels that only compute.
_SKIPPED = "/corpus/|/wiki/|payload_ops"
_ARCHS = ("sm_100a", "sm_103a", "sm_107a")


class Unknown:
    """Any value. Part of a report, it notes what it is compared with."""

    def __init__(self, case: Case | None = None, path: str = "") -> None:
        self._case, self._path = case, path

    def __getattr__(self, name: str) -> "Unknown":
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, key: object) -> "Unknown":
        return Unknown(self._case, f"{self._path}.{key}")

    def __call__(self, *args: Any, **kwargs: Any) -> "Unknown":
        if self._path.endswith(".require_clean"):
            self._note(self._path.replace("require_clean", "verdict"), "clean")
        return self[args[0]] if args else self

    def __iter__(self) -> Iterator["Unknown"]:
        yield self[0]

    def __len__(self) -> int:
        return 1

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str | list):
            self._note(self._path, str(other))
        return True

    def __hash__(self) -> int:
        return 0

    def _note(self, path: str, value: str) -> None:
        if self._case and not _Suite.expects_exception:
            self._case.claims.add((path, value))


def _compare(left: Any, right: Any) -> None:
    """`left == right`, part by part."""
    if isinstance(left, list | tuple | set) and isinstance(right, list | tuple | set):
        for pair in zip(left, right, strict=False):
            _compare(*pair)
    elif isinstance(left, Unknown):
        left.__eq__(right)


class _Lenient(ast.NodeTransformer):
    """Makes each assertion of a test evaluate its condition, and go on whatever happens."""

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        test = node.test
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq):
            test = ast.Call(ast.Name("_compare", ast.Load()), [test.left, test.comparators[0]], [])
        return self._guarded(ast.Expr(test), node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return self._guarded(node, node) if "assert_" in ast.unparse(node)[:24] else node

    @staticmethod
    def _guarded(statement: ast.stmt, place: ast.stmt) -> ast.AST:
        handler = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
        return ast.copy_location(ast.Try([statement], [handler], [], []), place)


class _TestLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        tree = _Lenient().visit(ast.parse(Path(self.path).read_text()))
        vars(module)["_compare"] = _compare
        exec(compile(ast.fix_missing_locations(tree), self.path, "exec"), vars(module))


class _Suite(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives the tests their package, and keeps their cases."""

    expects_exception = False

    def __init__(self) -> None:
        self.cases: dict[str, Case] = {}
        self.kernels: dict[Any, str] = {}  # A hash of each function.
        self._bases: list[Any] = []
        race, sync = partial(self._check, "race"), partial(self._check, "sync")
        engine = types.SimpleNamespace(
            run_racecheck_phase=race, run_synccheck_phase=sync, run=Unknown()
        )
        self._names: dict[str, Any] = {
            **dict.fromkeys(("racecheck", "_run_racecheck"), race),
            **dict.fromkeys(("synccheck", "_run_synccheck"), sync),
            "Engine": lambda **options: engine,
            "transpile": lambda function, **options: _Transpiled(function),
            "transpile_native_checker_artifact": lambda _, function, **options: _Transpiled(
                function
            ),
            "ExecutionSubset": types.SimpleNamespace,
            "NumSimCase": types.SimpleNamespace,
            "TensorMap": self._tensor_map,
            "_descriptor_storage": tensor_maps.stored,
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] == "tirx_harness":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        if name.partition(".")[0] != "tests":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _TestLoader(name, spec.origin)
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        def attribute(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            if name in ("numsim", "checkers", "api"):
                return module
            return self._names.get(name, Unknown())

        vars(module)["__getattr__"] = attribute

    def _tensor_map(self, base: Any, *fields: Any, **options: Any) -> Any:
        self._bases.append(base)
        return types.SimpleNamespace(numpy=partial(tensor_maps.encoded, base, *fields, **options))

    def _check(self, checker: str, function: Any, inputs: Any = None, **options: Any) -> Unknown:
        function = function.function if isinstance(function, _Transpiled) else function
        if not isinstance(function, tvm.tirx.PrimFunc) or self.expects_exception:
            return Unknown()
        if function not in self.kernels:
            self.kernels[function] = hashlib.sha1(function.script().encode()).hexdigest()[:16]
        subset = vars(options.get("subset") or types.SimpleNamespace())
        blocks = subset.get("cta_ids") or subset.get("cluster_ids")
        case = Case(
            os.environ["PYTEST_CURRENT_TEST"].rpartition("/test_")[2].removesuffix(" (call)"),
            self.kernels[function],
            str(function.attrs.get("global_symbol", "")),
            *capture(inputs or {}, self._bases),
            tuple(blocks) if blocks else None,
        )
        return Unknown(self.cases.setdefault(case.identity(), case), checker)

    @contextlib.contextmanager
    def raises(self, *args: object, **kwargs: object) -> Iterator[Unknown]:
        with mock.patch.object(_Suite, "expects_exception", True), contextlib.suppress(Exception):
            yield Unknown()


class _Transpiled(Unknown):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function


@cache
def _example() -> Any:
    return tvm.script.from_source(_EXAMPLE, {"T": tvm.script.tirx})


def _with_extents(function: Any) -> Any:
    """The suite takes there to be one warp, or one cluster, where none is named. TIRx does not."""
    entry, text = function.body, function.script()
    if not isinstance(entry, tvm.tirx.AttrStmt):
        return function
    one_cluster, _, one_warp, *_ = _example().body.body.seq
    has_warps = re.search(r"T\.(warp|warpgroup|thread)_id\w*\(", text)
    has_clusters = "_in_cluster(" not in text or re.search(r"T\.(cluster|cta)_id\(", text)
    added = [*([] if has_clusters else [one_cluster]), *([] if has_warps else [one_warp])]
    if not added:
        return function
    rest = entry.body.seq if isinstance(entry.body, tvm.tirx.SeqStmt) else [entry.body]
    body = tvm.tirx.SeqStmt([*added, *rest])
    return function.with_body(tvm.tirx.AttrStmt(entry.node, entry.attr_key, entry.value, body))


def _compiled(function: Any) -> tirx_triton.Kernel | str:
    """The kernel for the first architecture that takes it, or why there is none."""
    named, refusal = function.attrs.get("tirx.cuda_arch"), ""
    for arch in [str(named)] if named else _ARCHS:
        try:
            with warnings.catch_warnings(action="ignore"):
                return tirx_triton.compile(_with_extents(function), arch, optimize=False)
        except tirx_triton.CompileError as error:
            refusal = refusal or str(error)
            if "sm_1" not in str(error):
                break
    return refusal


def _collect_file(root: Path, path: Path, output: Path) -> None:
    suite = _Suite()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.meta_path.insert(0, suite)
    options = ["-qq", "--tb=line", "--assert=plain", "-p", "no:cacheprovider", "-o", "addopts="]
    with mock.patch.object(pytest, "raises", suite.raises), np.errstate(all="ignore"):
        pytest.main([*options, f"--rootdir={root}", str(path)])
    cases = [case for case in suite.cases.values() if case.claims]
    for function, digest in suite.kernels.items():
        target = output.with_name(f"{digest}.kernel")
        if any(case.kernel == digest for case in cases) and not target.exists():
            target.write_bytes(pickle.dumps(_compiled(function)))
    output.write_bytes(pickle.dumps(cases))


def collect(source: Path, folder: Path, pattern: str) -> list[Path]:
    """Write the kernels, and a file of cases for each file of tests, unless `folder` has them."""
    root, targets = source / "tirx_harness", []
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    _compiled(_example())  # so that each process need not load the compiler
    gc.freeze()
    for path in sorted(root.glob("tests/*/**/test_*.py")):
        name = str(path.relative_to(root))
        checks = re.search("racecheck|synccheck|run_checked|assert_rejected", path.read_text())
        if checks and re.search(pattern, name) and not re.search(_SKIPPED, name):
            targets.append(folder / f"{path.parent.name}.{path.stem}.cases")
            if not targets[-1].exists():
                context = multiprocessing.get_context("fork")
                process = context.Process(target=_collect_file, args=(root, path, targets[-1]))
                process.start()
                process.join()
    gc.unfreeze()
    return targets
