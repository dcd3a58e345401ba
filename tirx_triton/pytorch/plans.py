"""What an operator does once a call's constexprs are known: allocate, launch and return."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch

from tirx_triton.errors import ArgumentError
from tirx_triton.host import format
from tirx_triton.ptx.opcodes import Contact
from tirx_triton.pytorch import direct, private
from tirx_triton.pytorch.direct import Launcher
from tirx_triton.pytorch.layouts import Layouts
from tirx_triton.pytorch.views import Views

NEEDS_ITS_OWN_MEMORY = (
    "cannot be part of a graph: it communicates with other GPUs, and a graph may reorder such "
    "calls, or give them copies of their tensors"
)


def _is_read(output: format.Param) -> bool:
    """Code that the compiler cannot see into may add to what it is given."""
    return output.get("is_read", False) or output["writes"] == "maybe"


class Plan:
    def __init__(
        self,
        name: str,
        launcher: Launcher,
        names: Sequence[str],
        *,
        outputs: Sequence[str],
        mutated: Collection[str],
        emulate: bool,
    ) -> None:
        """`names` are those of the launcher's parameters. With `emulate`, CPU tensors are taken."""
        self._name, self._launcher, self._emulate = name, launcher, emulate
        self._candidates = launcher._candidates()
        self._functions = [candidate._function for candidate in self._candidates]
        params = self._functions[0]["params"]
        returned = [names.index(output) for output in outputs]
        mutated_at = [at for at in range(len(names)) if names[at] in mutated]
        written = {*returned, *mutated_at}
        self._results = operator.itemgetter(*returned) if returned else lambda arguments: None
        self._unmarked, self._unwritten = [], []
        for at, param in enumerate(params):
            # A kernel raises the version of each tensor that it may write.
            marks = [
                f["hidden_writes"] or f["params"][at]["writes"] != "no" for f in self._functions
            ]
            if at in mutated_at and not (all(marks) and param["kind"] != "tensor_map"):
                self._unmarked.append(at)
            if at not in written and any(marks) and param["kind"] in ("tensor", "pointer"):
                self._unwritten.append(at)
        read = [at for at in returned if any(_is_read(f["params"][at]) for f in self._functions)]
        try:
            self._layouts = Layouts(params, returned, zeroed=read)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        self._complete = self._layouts.complete
        self._views = Views(self._candidates, self._layouts, written)
        for at in returned:
            declared = (f["params"][at] for f in self._functions)
            if len({repr((p["dtype"], p["shape"], p["strides"])) for p in declared}) > 1:
                raise ValueError(f"{name}: the type of {names[at]!r} depends on the config")

    def run(self, *inputs: Any) -> Any:
        try:
            arguments = self._complete(*inputs)
        except (AttributeError, IndexError):
            self._layouts.check_ranks(self._name, inputs)
            raise
        for position in self._unwritten:  # an alias has a version of its own
            if (tensor := arguments[position]) is not None:
                arguments = (*arguments[:position], tensor.data, *arguments[position + 1 :])
        launch: Any = self._launcher
        if self._emulate and direct.gpu_of(inputs) is None:
            launch = launch.emulate
        try:
            launch(*arguments)
        except ArgumentError as refusal:
            self._views.launch_on_copies(launch, arguments, refusal)
        for position in self._unmarked:
            if arguments[position] is not None:
                torch.autograd.graph.increment_version(arguments[position])
        return self._results(arguments)

    def run_on_fakes(self, *inputs: Any) -> Any:
        self._layouts.check_ranks(self._name, inputs)
        is_compiled = private.TracingContext.try_get() is not None
        if is_compiled and any(each._contact is Contact.PEERS for each in self._candidates):
            # To torch.compile, this exception is a graph break.
            raise NotImplementedError(f"{self._name} {NEEDS_ITS_OWN_MEMORY}")
        return self._results(self._complete(*inputs))
