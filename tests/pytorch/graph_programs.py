"""Writes small PyTorch programs round our calls, and compares eager and compiled with a reference.

    cd tests
    PYTHONPATH=. python pytorch/graph_programs.py 0 1000       # these seeds; --show prints each

With no GPU, Inductor only rewrites the graph, unless `--inductor` has it generate code too.
"""

import argparse
import collections
import linecache
import random
import sys
import warnings
from typing import NamedTuple

import graph_calls
import inductor
import torch
from shipped_kernels import DEVICE

LENGTH = 64
# Those that Inductor takes for their operand come first.
COPIES = (
    "{x}.clone() {x}.clone() {x}.clone() {x}*1 {x}+0 torch.cat([{x}]) {x}.repeat(1) "
    "torch.empty_like({x}).copy_({x}) {x}+1 {x}+1 {x}+{y} {x}.flip(0) torch.zeros_like({x}) "
    "torch.cat([{x}[:3],{y}])"
).split()
VIEWS = (
    "{x}[{start}:{stop}] {x}[{start}:{stop}] {x}[:16] {x}[16:32] {x}[-16:] {x}[:32] {x}[-32:] "
    "{x}[:] {x}.detach() {x}.view(-1,16)[-1] {x}.view(-1,2)[:,0] {x}.view(-1,2)[:,1] "
    "{x}.chunk(2)[1]"
).split()
WRITES = "{x}.add_(1) {x}.copy_({y}.clone()) {x}[:5].zero_() {x}.neg_()".split()
CALLS = "shift({x},{y}) shift({x},{y}) mix({x},{y},{z}) mirror({x},{y}) histogram({x},{y})".split()
RESULTS = "counted({x}) doubled({x})".split()
GRADIENTS = "{x}*w[:len({x})] {x}*{y}".split()


class Program(NamedTuple):
    source: str
    mode: str  # "grad", "no_grad" or "inference_mode"
    dynamic: bool
    inputs_overlap: bool

    def __str__(self):
        settings = f"{self.mode}, dynamic={self.dynamic}, inputs_overlap={self.inputs_overlap}"
        return f"# {settings}\n{self.source}"

    def inputs(self, device):
        generator = torch.Generator().manual_seed(0)
        a, b, w = (torch.randint(16, (LENGTH,), generator=generator).float() for _ in range(3))
        a, b, w = a.to(device), b.to(device), w.to(device)
        return a, a[16:] if self.inputs_overlap else b, w.requires_grad_(self.mode == "grad")

    def scope(self):
        return torch.enable_grad() if self.mode == "grad" else getattr(torch, self.mode)()

    def run(self, kind, backend=None):
        """The results, the inputs afterwards, and the gradient if there is one."""
        file = f"<program {hash(self.source)}>"
        linecache.cache[file] = (len(self.source), None, self.source.splitlines(True), file)
        scope = {"torch": torch, "__name__": __name__, **graph_calls.names(kind)}
        exec(compile(self.source, file, "exec"), scope)
        model = scope["model"]
        if backend:
            torch.compiler.reset()
            fullgraph = "converted" not in self.source  # which breaks it for a partial overlap
            model = torch.compile(model, backend=backend, dynamic=self.dynamic, fullgraph=fullgraph)
        a, b, w = self.inputs("cpu" if kind == "reference" else DEVICE)
        with self.scope():
            results = model(a, b, w)
        values = [tensor.tolist() for tensor in (*results, a, b)]
        if losses := [result.sum() for result in results if result.requires_grad]:
            sum(losses).backward()
            values.append(w.grad.tolist())
        return values


def _statement(chance, tensors, with_gradients):
    """A line, and whether it gives a value. It may be one that PyTorch or our call refuses."""
    recent = [*tensors, *list(tensors)[-3:] * 3]
    x = chance.choice(recent)
    alike = [name for name in recent if len(tensors[name]) == len(tensors[x])]
    length = chance.choice([16, 16, 32, 48])
    start = chance.choice([1, 3, 4, 16, chance.randrange(LENGTH)])
    fields = {"x": x, "y": chance.choice(alike), "z": chance.choice(alike)}
    forms = chance.choices(
        [COPIES, VIEWS, WRITES, CALLS, RESULTS, GRADIENTS], [5, 5, 1, 7, 2, 2 * with_gradients]
    )[0]
    text = chance.choice(forms).format(**fields, start=start, stop=start + length)
    if forms in (CALLS, RESULTS):
        text = f"{chance.choice(graph_calls.ROUTES)}_{text}"
    return text, forms not in (WRITES, CALLS)


def _draft(chance):
    mode = chance.choice(["grad", "grad", "no_grad", "inference_mode"])
    program = Program("", mode, chance.random() < 0.25, chance.random() < 0.1)
    a, b, w = program.inputs(DEVICE)
    tensors, lines, count = {"a": a, "b": b}, [], chance.randint(4, 12)
    while len(lines) < count:
        text, gives = _statement(chance, tensors, mode == "grad")
        try:
            with program.scope():
                value = eval(text, {"torch": torch, "w": w, **graph_calls.names("ours"), **tensors})
        except (RuntimeError, ValueError):
            continue
        if gives and len(value) < 2:
            continue
        lines.append(f"v{len(tensors)} = {text}" if gives else text)
        if gives:
            tensors[f"v{len(tensors)}"] = value
    made = list(tensors)[2:]
    # A result that is a tensor of the program keeps Inductor from removing it.
    chosen = chance.sample(made, chance.randint(min(1, len(made)), min(4, len(made))))
    results = "".join(
        chance.choice([f"{name}, ", f"{name} + 1, ", f"-{name}, "]) for name in chosen
    )
    body = "".join(f"    {line}\n" for line in [*lines, f"return ({results})"])
    return program._replace(source=f"def model(a, b, w):\n{body}")


def write(seed):
    """A program that calls us and that autograd accepts, and its values."""
    chance = random.Random(seed)
    while True:
        program = _draft(chance)
        if any(route in program.source for route in graph_calls.ROUTES):
            try:
                return program, program.run("reference")
            except RuntimeError:  # it changes a tensor that a gradient needs
                continue


def _difference(program, kind, backend, expected):
    try:
        actual = program.run(kind, backend)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    pairs = enumerate(zip(actual, expected, strict=True))
    return "\n".join(f"value {i}: {ours}\nexpected {e}" for i, (ours, e) in pairs if ours != e)


def judge(seed, backend=inductor.BACKEND):
    """A verdict and its grounds. A fault is PyTorch's own if it also shows without our calls."""
    program, expected = write(seed)
    if difference := _difference(program, "ours", None, expected):
        return "wrong", f"{program}eager: {difference}"
    if not (difference := _difference(program, "ours", backend, expected)):
        return "right", str(program)
    control = _difference(program, "control", backend, program.run("control"))
    are_alike = control and control.split()[0] == difference.split()[0]  # "value", or the error
    text = f"{program}compiled: {difference}\nwithout our calls: {control or 'right'}"
    return "PyTorch's own" if are_alike else "wrong", text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--inductor", action="store_true")
    parser.add_argument("--show", action="store_true")
    options, counts = parser.parse_args(), collections.Counter()
    warnings.simplefilter("ignore")
    with inductor.anywhere():
        for seed in range(options.first, options.end):
            verdict, text = judge(seed, "inductor" if options.inductor else inductor.BACKEND)
            counts[verdict] += 1
            if options.show or verdict != "right":
                print(f"seed {seed}: {verdict}\n{text}\n", flush=True)
    print(dict(counts))
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
