"""Compile the tutorials', plain and public kernels at two commits, and compare their PTX.

    python -m benchmarks.ptx_diff OLD [NEW] [--families plain] [--only PATTERN] [--lines 20]

NEW is the working tree by default. The kernels' source is the working tree's for both, so only the
compiler differs. This needs no GPU, and the public kernels need apache-tvm and tirx-kernels. Each
commit's build and code stay in build/ptx_diff, which you must delete when you change a kernel or a
tool. The exit status is 1 if any PTX differs.
"""

from __future__ import annotations

import argparse
import difflib
import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.ptx_diff.dump import FAMILIES

ROOT = Path(__file__).parents[2]


def dumped(commit: str | None, families: list[str], pattern: str, store: Path) -> Path:
    """The folder that holds the code from this commit's compiler."""
    if commit is None:
        folder, build = store / "working-tree", []
        shutil.rmtree(folder, ignore_errors=True)
    else:
        command = ["git", "rev-parse", "--verify", f"{commit}^{{commit}}"]
        commit = subprocess.check_output(command, cwd=ROOT, text=True).strip()
        folder, build = store / commit, [store / commit / "package"]
        if not build[0].exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
            subprocess.run([*pip, *build, f"git+{ROOT.as_uri()}@{commit}"], check=True)
    folder.mkdir(parents=True, exist_ok=True)
    for family in families:  # A process holds only one distribution of TIRx.
        dump = [sys.executable, "-m", "benchmarks.ptx_diff.dump", family, pattern, folder, *build]
        subprocess.run(dump, cwd=ROOT, check=True)
    return folder


def differs(old: Path, new: Path, lines: int) -> bool:
    """Say how two files of PTX differ, if they do."""
    before, after = (path.read_text().splitlines() for path in (old, new))
    if before == after:
        return False
    sass = [path.with_suffix(".sass").read_text() for path in (old, new)]
    counts = " and then ".join(str(text.count(";")) for text in sass)
    verdict = "the same SASS" if sass[0] == sass[1] else f"{counts} SASS instructions"
    verdict = verdict if all(sass) else "no SASS to compare"
    print(f"{new.stem}: {len(before)} and then {len(after)} lines of PTX, {verdict}")
    changes = difflib.unified_diff(before, after, str(old), str(new), n=1, lineterm="")
    for line in itertools.islice(changes, lines):
        print(f"    {line}")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("old")
    parser.add_argument("new", nargs="?")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--only", default="", help="a regular expression for the kernels' names")
    parser.add_argument("--lines", type=int, default=12, help="of each difference to show")
    parser.add_argument("--store", type=Path, default=ROOT / "build" / "ptx_diff")
    options = parser.parse_args()
    old, new = (
        dumped(commit, options.families, options.only, options.store.resolve())
        for commit in (options.old, options.new)
    )
    paths = [path for family in options.families for path in sorted(new.glob(f"{family}-*.ptx"))]
    names = [path.name for path in paths if re.search(options.only, path.stem)]
    changed = sum(differs(old / name, new / name, options.lines) for name in names)
    print(f"The PTX of {changed} of {len(names)} kernels differs.")
    sys.exit(bool(changed) or not names)


if __name__ == "__main__":
    main()
