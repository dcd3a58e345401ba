"""Derives an operator from a Kernel, or from a `jit` or `autotune` function."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tirx_triton.api.binding import MISSES, Arguments, Binder, Selection, Values
from tirx_triton.api.jit_base import Specialising, on_device
from tirx_triton.errors import ArgumentError, CompileError
from tirx_triton.frontend.constexprs import exact_values
from tirx_triton.frontend.templates import python_names
from tirx_triton.pytorch import constants, direct, schemas
from tirx_triton.pytorch.definition import Operator
from tirx_triton.pytorch.plans import Plan
from tirx_triton.pytorch.schemas import Variant, Writes
from tirx_triton.runtime import mode
from tirx_triton.runtime.kernel import Kernel

# Stand-ins for what only a call will tell, with which a function is compiled to see what it writes.
_SAMPLE_DTYPES = ("float32", "bfloat16", "float16", "int32")
_SAMPLE_SHAPES = ((256,), (256, 256), (2048, 2048, 2048), (32,) * 4)
# The schema's type for a constexpr, by the part of an output's type that it stands in.
_CONSTEXPR_TYPES = {"dtype": "ScalarType", "extent": "int"}


@dataclass(frozen=True)
class Options:
    name: str
    outputs: Sequence[str]
    mutates_args: Sequence[str] | None
    emulate: bool

    def require_outputs_among(self, names: Sequence[str]) -> None:
        if unknown := [output for output in self.outputs if output not in names]:
            raise ValueError(f"{self.name}: outputs names {unknown[0]!r}, which is not in {names}")

    def mutated(self, types: Mapping[str, str], variants: Sequence[Variant]) -> frozenset[str]:
        """The arguments that the operator writes: those stated, or those that `variants` write."""
        if self.mutates_args is None:
            mutated = Writes.of(variants).certain.difference(self.outputs)
        else:
            mutated = frozenset(self.mutates_args)
            tensors = [name for name, type in types.items() if type.startswith("Tensor")]
            if unknown := sorted(mutated.difference(tensors)):
                raise ValueError(
                    f"{self.name}: mutates_args names {unknown[0]!r}, which is not in {tensors}"
                )
        if variants:
            self.check(variants, mutated)
        if not mutated and not self.outputs:
            raise ValueError(
                f"{self.name}: the function writes no tensor, so torch.compile would drop it"
            )
        return mutated

    def check(self, variants: Sequence[Variant], mutated: frozenset[str]) -> None:
        if any(function["result"] != "void" for _, function in variants):
            raise ValueError(f"{self.name}: an operator's function cannot return a value")
        Writes.of(variants).check(self.name, self.outputs, mutated, self.mutates_args is not None)

    def plan(
        self, launcher: direct.Launcher, names: Sequence[str], mutated: frozenset[str]
    ) -> Plan:
        return Plan(
            self.name, launcher, names, outputs=self.outputs, mutated=mutated, emulate=self.emulate
        )


def register_kernel(kernel: Kernel, options: Options) -> Operator:
    if kernel._name is None:
        raise ValueError("the module has several functions; choose one with kernel[name]")
    params = kernel._function["params"]
    names = python_names([param["name"] for param in params])
    options.require_outputs_among(names)
    types = {
        name: schemas.type_of(param)
        for name, param in zip(names, params, strict=True)
        if name not in options.outputs
    }
    mutated = options.mutated(types, [(names, kernel._function)])
    plan = options.plan(kernel, names, mutated)
    schema = schemas.text(types, mutated, len(options.outputs))
    return Operator(options.name, schema, plan.run, plan.run_on_fakes)


class FunctionOperator:
    """One operator for all the specialisations that its arguments select."""

    def __init__(self, function: Specialising[Any], fixed: Values, options: Options) -> None:
        self._function, self._fixed, self._options = function, fixed, options
        self._template = template = function.template
        options.require_outputs_among([n for n in template.runtime_names if n not in fixed])
        self._roles = {m.constexpr: m.part for m in template.mentions}
        self._binder = self._bind()
        self._split = self._binder.split
        self._by_call: dict[Hashable, Plan] = {}
        self._by_values: dict[Hashable, Plan] = {}
        self._types, self._mutated = self._signature()

    def _bind(self) -> Binder:
        """The operator's arguments by position, and what the function needs besides by keyword."""
        declared = {p.name: p for p in self._template.parameters}
        passed = [declared[name] for name in self._function.binder.signature.parameters]
        inputs = {p.name for p in passed}.difference(self._options.outputs, self._fixed)
        inferred = {m.constexpr for m in self._template.mentions if m.parameter in inputs}
        positional, keywords = [], []
        for p in passed:
            if p.name in self._fixed:
                keywords.append(p.replace(kind=p.KEYWORD_ONLY, default=self._fixed[p.name]))
            elif p.name in self._template.constexprs and not self._is_argument(p, inferred):
                keywords.append(p.replace(kind=p.KEYWORD_ONLY))
            elif p.name in inputs:
                positional.append(p.replace(kind=p.POSITIONAL_OR_KEYWORD))
        # This refuses constexprs that are unknown, and those that nothing would give a value.
        stand_ins = {p.name: 0 for p in passed if p.name in self._roles}
        self._function.binder.complete(stand_ins | dict(self._fixed))
        self._arguments = positional
        return Binder(self._template, [*positional, *keywords], fixed=self._fixed)

    def _is_argument(self, constexpr: inspect.Parameter, inferred: set[str]) -> bool:
        """Whether only the caller can give it, as with an output's dtype."""
        is_open = constexpr.name not in inferred and constexpr.default is constexpr.empty
        return is_open and self._roles.get(constexpr.name) in _CONSTEXPR_TYPES

    def _signature(self) -> tuple[dict[str, str], frozenset[str]]:
        constexprs = [p.name for p in self._arguments if p.name in self._template.constexprs]
        open_names = [*self._binder.inferred, *constexprs]
        variants: list[Variant] = []
        if not open_names:
            variants = list(self._variants({}))
        elif self._options.mutates_args is None and not self._options.outputs:
            variants = self._sampled_variants(open_names)
        params = (
            dict(zip(variants[0][0], variants[0][1]["params"], strict=True)) if variants else {}
        )
        types = {}
        for name in (p.name for p in self._arguments):
            if name in constexprs:
                type = _CONSTEXPR_TYPES[self._roles[name]]
            elif name in params:
                type = schemas.type_of(params[name])
            else:
                type = schemas.type_named(self._template.parameter_type(name))
            types[name] = f"{type.rstrip('?')}?" if name in self._template.optionals else type
        return types, self._options.mutated(types, variants)

    def _variants(self, samples: Values) -> Iterator[Variant]:
        """Each config, with each choice of absent arguments. The first has all of its arguments."""
        optionals = sorted(self._template.optionals.difference(self._fixed, self._options.outputs))
        for count in range(len(optionals) + 1):
            for absent in itertools.combinations(optionals, count):
                values = {**samples, **self._fixed, **dict.fromkeys(absent)}
                names = self._binder.names(values)
                for kernel in self._function.candidates(values):
                    yield names, kernel._function

    def _sampled_variants(self, names: Sequence[str]) -> list[Variant]:
        """What they write is only a guess at the schema, to which `_plan` holds each true one."""
        defaults = {
            p.name: p.default for p in self._template.parameters if p.default is not p.empty
        }
        for shape, dtype in itertools.product(_SAMPLE_SHAPES, _SAMPLE_DTYPES):
            samples = {"dtype": dtype, "shape": shape, "extent": shape[0]}
            values = {name: defaults.get(name, samples[self._roles[name]]) for name in names}
            with contextlib.suppress(CompileError):
                return list(self._variants(values))
        raise ValueError(
            f"{self._options.name}: {self._template.name} cannot be compiled before a call gives "
            f"{', '.join(sorted(names))}; name what it writes in outputs or mutates_args"
        )

    def register(self) -> Operator:
        outputs = self._options.outputs
        trailing = itertools.takewhile(_has_simple_default, reversed(self._arguments))
        defaults = {p.name: p.default for p in trailing} if outputs else {}
        schema = schemas.text(self._types, self._mutated, len(outputs), defaults)
        return Operator(self._options.name, schema, self._run, self._run_on_fakes)

    def _run(self, *args: object) -> Any:
        try:
            key, inputs = self._split(*args)
            plan = self._by_call[key]
        except MISSES:
            pass
        else:
            try:
                return plan.run(*inputs)
            except ArgumentError:
                self._binder.explain(args, {})
                raise
        plan, inputs = self._plan(args)
        results = plan.run(*inputs)
        self._by_call[self._split(*args)[0]] = plan
        return results

    def _run_on_fakes(self, *args: object) -> Any:
        plan, inputs = self._plan(args)
        return plan.run_on_fakes(*inputs)

    def _plan(self, args: Arguments) -> tuple[Plan, Arguments]:
        facts, inputs = self._binder.facts(args, {})
        values = self._binder.values(Selection(*constants.concrete((*facts,))))
        key = exact_values(values), mode.arch
        if key not in self._by_values:
            with on_device(direct.gpu_of(inputs)):
                launcher = self._function._launcher(values)
                names = self._binder.names(values)
                self._options.check(
                    [(names, k._function) for k in launcher._candidates()], self._mutated
                )
            self._by_values[key] = self._options.plan(launcher, names, self._mutated)
        return self._by_values[key], inputs


def _has_simple_default(parameter: inspect.Parameter) -> bool:
    """Whether a schema can spell it."""
    default = parameter.default
    return default is None or (type(default) in (bool, int, float) and math.isfinite(default))
