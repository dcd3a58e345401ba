"""Statements that every family has: tuples, `T.inline` helpers, `T.ptx` and Triton calls."""

from fuzz import foreign_reference
from fuzz.writer import FLOATS, INTEGERS, Writer, bits_of

_WORDS = [dtype for dtype in INTEGERS + FLOATS if bits_of(dtype) >= 32]
_ATOMIC = ["int32", "uint32", "int64", "uint64"]
# Ways to write an instruction that a careless reader of PTX would miss.
_DISGUISES = [
    "{}",
    "/* first */ {}",
    "{{ L0: {} }}",
    "{{ .reg .pred %P; setp.eq.u32 %P, $1, $1; @%P {} }}",
]


class Statements(Writer):
    """A family adds `own`, which names an element of a tensor that only this thread touches."""

    def __init__(self, rng, dtypes):
        super().__init__(rng, dtypes)
        # PTX and most callees keep the optimiser away, and a callee is slow to compile.
        shares = {self.tuples: 0.25, self.helper: 0.25, self.ptx: 0.12, self.callee: 0.14}
        self.extras = [kind for kind, share in shares.items() if self.chance(share)]

    def dtype_among(self, allowed):
        """One of the program's types if any is allowed."""
        return self.pick(*([dtype for dtype in self.dtypes if dtype in allowed] or allowed))

    def operand_as(self, dtype):
        if dtype in self.dtypes:
            return self.operand(dtype)
        return f'T.cast({self.operand(self.pick(*self.dtypes))}, "{dtype}")'

    def deliver(self, dtype, value):
        """Make a value of any type count in what the program stores."""
        target = dtype if dtype in self.dtypes else self.pick(*self.dtypes)
        self.define(target, f'T.cast({value}, "{target}")')

    def pair_in_registers(self, dtype):
        name = self.name("r")
        self.line(f'{name} = T.alloc_local((2,), "{dtype}")')
        for index in range(2):
            self.line(f"{name}[{index}] = {self.value(dtype)}")
        return name

    def tuples(self):
        self.features.add("tuple assignment")
        dtype = self.pick(*self.dtypes)
        places = [self.define(dtype, self.value(dtype)) for _ in range(2)]
        if self.chance(0.5):
            pair = self.pair_in_registers(dtype)
            places += [f"{pair}[0]", f"{pair}[1]", self.own(dtype)]
        targets = self.rng.sample(places, min(self.pick(2, 3), len(places)))
        values = [self.value(dtype) if self.chance(0.3) else place for place in targets]
        self.line(f"{', '.join(targets)} = {', '.join([*values[1:], values[0]])}")
        for target in targets:
            self.define(dtype, target)

    def helper(self):
        """Its body changes what its arguments were read from."""
        self.features.add("T.inline")
        dtype, name, held = self.pick(*self.dtypes), self.name("helper"), self.name("r")
        params = {self.name("p"): each for each in [*self.dtypes, dtype]}
        is_atomic = dtype in _ATOMIC and self.chance(0.3)  # an argument that must happen once
        with self.inline_function(f"def {name}({held}, {', '.join(params)})", params):
            self.line(f"{held}[{self.pick(0, 1)}] = {self.value(dtype)}")
            first = [*params][-1] if is_atomic else self.value(dtype)  # an unused one is refused
            result = self.define(dtype, first)
            loop = f"for {self.name('k')} in {self.pick('range', 'T.unroll')}({self.pick(1, 2)})"
            with self.block(loop if self.chance(0.4) else f"if {self.comparison()}"):
                self.line(f"{self.pick(result, result, f'{held}[0]')} = {self.value(dtype)}")
            self.line(f"{held}[{self.pick(0, 1)}] = {self.value(dtype)}")
            self.line(f"return {self.pick(result, [*params][-1], self.value(dtype))}")
        pair = self.pair_in_registers(dtype)
        arguments = [self.operand(each) for each in params.values()]
        arguments[self.dtypes.index(dtype)], arguments[-1] = f"{pair}[0]", f"{pair}[1]"
        if is_atomic:
            arguments[-1] = f"T.cuda.atomic_add(T.address_of({self.own(dtype)}), {pair}[1])"
        elif dtype in _WORDS and self.chance(0.5):
            arguments[-1] = f"{pair}[1] - {self.variable(dtype)}"
        self.define(dtype, f"{name}({pair}, {', '.join(arguments)})")
        self.define(dtype, f"{pair}[{self.pick(0, 1)}]")

    def ptx(self):
        self.features.add("T.ptx")
        opcode, (dtype, count, _) = self.pick(*foreign_reference.INSTRUCTIONS.items())
        if touches_memory := self.chance(0.4):
            dtype = self.dtype_among(_WORDS)
        result, guard = self.name("x"), ""
        self.line(f"{result}: T.{dtype} = {self.operand_as(dtype)}")
        if self.chance(0.4):
            guard = f", pred={self.comparison()}"
        keep = ", preserve_dst=True" * bool(guard)
        if touches_memory:
            element, suffix = self.own(dtype), f"{dtype[0].replace('i', 's')}{bits_of(dtype)}"
            address = f"T.address_of({element})"
            self.line(f'T.ptx["ld.global.{suffix}"]({result}, {address}{guard}{keep})')
            self.line(f'T.ptx["st.global.{suffix}"]({address}, {self.operand_as(dtype)}{guard})')
            self.deliver(dtype, element)
        else:
            operands = [self.pick(result, self.operand_as(dtype)) for _ in range(count)]
            self.line(f'T.ptx["{opcode}"]({result}, {", ".join(operands)}{guard}{keep})')
        self.deliver(dtype, result)

    def callee(self):
        self.features.add("Triton call")
        formulas = [("blend", INTEGERS), ("larger", INTEGERS + FLOATS), ("multiply_add", FLOATS)]
        name, allowed = self.pick(
            *formulas,
            *[(name, INTEGERS + FLOATS) for name in ("butterfly", "add_often", "exchange")],
            ("fetch_add", _ATOMIC),
            *[("inline_ptx", ["uint32"])] * 2,
        )
        dtype = self.dtype_among(allowed)
        if name == "inline_ptx":
            return self.inline_ptx(self.pick(foreign_reference.XOR, foreign_reference.LANE))
        arguments = [self.operand_as(dtype) for _ in range(2 + (name == "multiply_add"))]
        element = self.own(dtype) if name in ("exchange", "fetch_add") else None
        if element:
            arguments[0] = f"T.address_of({element})"
        if name == "add_often":
            arguments.append('T.cuda.thread_idx("x") % 3')
        results = [self.name("x") for _ in range(1 + (name == "butterfly"))]
        self.line(f"{', '.join(results)} = thread_call(callees.{name}, {', '.join(arguments)})")
        for result in filter(None, [*results, element]):
            self.deliver(dtype, result)

    def inline_ptx(self, text, first=None):
        self.features.update(["Triton call", "callee with inline PTX"])
        operands = f"{first or self.operand_as('uint32')}, {self.operand_as('uint32')}"
        text = self.pick(*_DISGUISES[: 3 if text[0] == "{" else None]).format(text)
        is_pure = self.chance(0.8)  # as people say even of a shuffle
        self.deliver("uint32", f'thread_call(callees.inline_ptx, {operands}, "{text}", {is_pure})')

    def assumed_sum(self, dtype, start, table):
        """Four neighbours from an offset in memory, which is a multiple of 4 in some calls."""
        self.features.add("assumption before a collective")
        offset = self.name("x")
        self.line(f"{offset} = {start}")
        self.line(f"T.assume({offset} % 4 == 0)")
        parts = [self.define(dtype, f"{table}[{offset} + {n}]", mutable=False) for n in range(4)]
        return self.define(dtype, "T.max({} + {}, {} - {})".format(*parts))
