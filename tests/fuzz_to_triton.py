"""Converts the fuzzer's programs to plain Triton, and checks that against the NumPy reference.

    cd tests
    python -m fuzz_to_triton --programs 3000    # on the GPU, or else in Triton's interpreter
    python -m fuzz_to_triton --on emulator      # Triton compiles them, and our emulator runs that
    python -m fuzz_to_triton --show 4711

A program that has an obstacle to plain Triton is counted by its reason, and another is drawn.
"""

import argparse
import collections
import itertools
import math
import multiprocessing
import os
import re
import sys
import tempfile
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from fuzz import programs, reference
from fuzz.workers import Outcome, Worker

FAMILIES = ("plain", "rows")  # about one cooperative program in seven also converts
_FAILURES = ("differed", "raised", "aborted", "hung")


def prepare(place):
    """Before this process imports Triton."""
    os.environ["TRITON_INTERPRET"] = str(int(place == "interpreter"))
    import harness  # noqa: F401  (it chooses the GPU's architecture)
    import torch

    torch.set_num_threads(1)
    if place == "interpreter":
        mend_interpreter()
    elif place == "emulator":
        import triton

        sys.path.append(str(Path(__file__).with_name("conversion")))
        import emulated_triton

        triton.runtime.driver._active = emulated_triton.Driver()


def mend_interpreter():
    """It truncates to bfloat16 and misrounds fp8. With NumPy 2.4, 3.6 also runs no `range(n)`."""
    from triton.runtime import interpreter

    names = {"bf16": "bfloat16", "fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2"}

    def convert(data, source, target, rounding):
        source, target = (
            names.get(t.name, t.name.replace("fp", "float")) for t in (source, target)
        )
        return reference.cast(data.view(reference.dtype_of(source)), target)

    def patch_tensor(tensor, scope, patch=interpreter._patch_lang_tensor):
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._convert_float, interpreter._patch_lang_tensor = convert, patch_tensor


def check(program, place):
    """Raise if the conversion is wrong. Returns the obstacle, if there is one."""
    import harness
    import torch
    from fuzz import judge

    import tirx_triton

    if place == "interpreter" and "Triton call" in program.features:
        return "thread_call takes no function of Triton's interpreter"
    style = "minimal" if len(program.source) % 2 else "triton"
    with judge._parsed(program) as function:
        try:
            module = tirx_triton.to_triton(function, harness.ARCH, style=style)
        except tirx_triton.CompileError as error:
            if "plain Triton: " not in error.message:
                raise
            return re.sub(r"(instruction|has) [\w.:]+$", r"\1 ...", error.message.split(": ", 1)[1])
    if place == "interpreter" and "libdevice" in module.program_kernel.fn.__code__.co_names:
        return "Triton's interpreter has no libdevice"
    module._DEVICE_TYPE = device = "cuda" if place == "gpu" else "cpu"
    for call, expected in program.calls:
        memory = torch.from_numpy(call.memory).to(device, copy=True)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            module.program(*(_argument(memory, given) for given in call.arguments.values()))
        judge._compare(call, memory.cpu().numpy(), expected.data, expected.doubt, "NumPy")
    del sys.modules[module.__name__]
    return None


def _argument(memory, given):
    import torch

    if isinstance(given, np.generic):
        return given.item()
    elements = memory.view(getattr(torch, given.dtype))
    return elements.as_strided(given.shape, given.strides, given.start // elements.itemsize)


def examine(seed, place):
    from fuzz import judge

    try:
        program = programs.generate(seed)
        if obstacle := check(program, place):
            return Outcome("passed over", collections.Counter([f"passed over: {obstacle}"]))
    except judge.Difference as difference:
        return Outcome("differed", collections.Counter(), str(difference))
    except Exception:
        return Outcome("raised", collections.Counter(), traceback.format_exc(limit=-3)[-3000:])
    counts = [f"{program.family} programs", *(f"with {feature}" for feature in program.features)]
    return Outcome("passed", collections.Counter(counts + ["calls"] * len(program.calls)))


def _serve(connection, place, cache):
    os.environ["TRITON_CACHE_DIR"] = cache
    prepare(place)
    connection.send("ready")
    while True:
        connection.send(examine(connection.recv(), place))


class Converter(Worker):
    def __init__(self, place, cache):
        super().__init__()
        self._settings = place, cache

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._settings), daemon=True)
        self._process.start()
        theirs.close()
        self._connection.recv()


def campaign(place, count=math.inf, seconds=math.inf, first=0, jobs=1, families=FAMILIES):
    """Runs until `count` programs have converted. Gives the counts, and prints each failure."""
    start, totals, lock = time.monotonic(), collections.Counter(), threading.Lock()
    seeds = (seed for seed in itertools.count(first) if programs.family_of(seed) in families)

    def take():
        with lock:
            done = sum(totals[verdict] for verdict in ("passed", *_FAILURES))
            return next(seeds) if done < count and time.monotonic() - start < seconds else None

    def work(cache):
        worker = Converter(place, cache)
        for seed in iter(take, None):
            outcome = worker.examine(seed)
            with lock:
                totals.update(outcome.counts + collections.Counter([outcome.verdict]))
                if outcome.verdict in _FAILURES:
                    command = f"python -m fuzz_to_triton --on {place} --show {seed}"
                    print(
                        f"Seed {seed} {outcome.verdict}: {command}\n{outcome.details}\n", flush=True
                    )
        worker.stop()

    with tempfile.TemporaryDirectory(prefix="fuzz") as cache, ThreadPoolExecutor(jobs) as pool:
        try:
            list(pool.map(work, [cache] * jobs))
        finally:
            seconds = 0  # after an interrupt, let the threads end
    return totals


def show(seed, place):
    prepare(place)
    import harness
    from fuzz import judge

    from tirx_triton.api.conversion import source_of

    program = programs.generate(seed)
    print(judge.text_of(program))
    with judge._parsed(program) as function:
        text = source_of(function, harness.ARCH, {}, style="auto")
        print(text.partition("\ndef program(")[0], flush=True)
    print(f"# {check(program, place) or 'It passes'}.")


def main():
    import torch

    parser = argparse.ArgumentParser("python -m fuzz_to_triton", description=__doc__.split("\n")[0])
    add = parser.add_argument
    add("--on", choices=("gpu", "interpreter", "emulator"), help="by default the GPU, if any")
    add("--programs", type=int, help="stop after so many have converted")
    add("--seconds", type=float, help="stop after so long; 60 unless --programs is given")
    add("--first", type=int, default=0, metavar="SEED", help="the seed to start from")
    add("--family", choices=programs.FAMILIES, help="by default plain and rows")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="by default one a core")
    add("--show", type=int, metavar="SEED", help="print one program beside its Triton, and run it")
    options, start = parser.parse_args(), time.monotonic()
    place = options.on or ("gpu" if torch.cuda.is_available() else "interpreter")
    if options.show is not None:
        return show(options.show, place)
    seconds = options.seconds or (math.inf if options.programs else 60)
    count, families = options.programs or math.inf, [options.family] if options.family else FAMILIES
    totals = campaign(place, count, seconds, options.first, options.jobs, families)
    verdicts = {name: totals.pop(name, 0) for name in ("passed", *_FAILURES, "passed over")}
    for name, count in sorted(totals.items()):
        print(f"{count:8}  {name}")
    summary = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    print(f"On the {place}, in {time.monotonic() - start:.0f} s: {summary}")
    if any(map(verdicts.get, _FAILURES)) or not verdicts["passed"]:
        sys.exit(1)


if __name__ == "__main__":
    main()
