"""Kernels of fixed sizes whose threads diverge, and meet at barriers, shuffles and atomics."""

import functools

import numpy as np

from fuzz.calls import Arena, Call, numbers
from fuzz.foreign_reference import NEIGHBOUR
from fuzz.reference import dtype_of
from fuzz.statements import Statements
from fuzz.writer import DTYPES, FLAGS, FLOATS, bits_of

_ROWS = 4  # of each input
_ATOMIC = ["int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64"]
_ALL_LANES = "T.uint32(0xFFFFFFFF)"


class Cooperative(Statements):
    """A thread `i` writes only column `i` of a tensor, so that no two race."""

    calls = 2

    def __init__(self, rng):
        dtypes = rng.sample(DTYPES, 2)
        if dtypes[0] in FLOATS and rng.random() < 0.4:
            dtypes[1] = f"uint{bits_of(dtypes[0])}"
        super().__init__(rng, [*dtypes, rng.choice(["int32", "float32", *DTYPES])])
        self.blocks, self.threads = self.pick(1, 2, 3), self.pick(32, 64, 64, 96)
        self.total = self.blocks * self.threads
        self.pitch = -(-self.total // 64) * 64  # of rows that are aligned as tensors are
        self.tensors = {}  # the type and shape of each, by name
        self.uniform = ["p"]  # small integers that the threads of a block share
        self.varying = ["i", "t"]
        self.in_loop = False
        self.may_return = False

    def write(self):
        block = self.threads
        if self.chance(0.25):
            block = (8, self.threads // 8)
            self.line('t = T.cuda.thread_idx("y") * 8 + T.cuda.thread_idx("x")')
        else:
            self.line('t = T.cuda.thread_idx("x")')
        self.line(f'i = T.cuda.block_idx("x") * {self.threads} + t')
        self.line("u: T.int32 = i")
        for dtype in self.dtypes:
            self.define(dtype, self.load(dtype))
        attributes = ""
        if self.chance(0.12):
            self.assume_then_meet()
        if self.chance(0.06):
            attributes = ", kernel_attrs=T.cuda.KernelAttributes(max_registers_per_thread=24)"
            self.register_pressure()
        else:
            self.together(self.pick(2, 3, 4), depth=0)
        for kind in self.extras:
            kind()
            self.keep_unread()
        self.may_return = True
        self.apart(self.pick(1, 2), depth=0)
        self.keep("int32", "u")
        parameters = [
            f'{name}: T.Tensor({shape}, "{dtype}")' for name, (dtype, shape) in self.tensors.items()
        ]
        flags = self.pick(*FLAGS, *FLAGS[1:3])
        return self.source([*parameters, "p: T.int32"], self.blocks, block, flags, attributes)

    def call(self, rng, number):
        arena, arguments = Arena(rng), {}
        for name, (dtype, shape) in self.tensors.items():
            tame = name.startswith("sum") or rng.random() < 0.1
            values = functools.partial(numbers, rng, dtype, tame=tame)
            if name == "starts_int32":  # the first call keeps the assumption
                values = functools.partial(rng.choice, range(0, 13, 1 if number else 4))
            if name == "y" and number > 0:  # it is x, or x from its second row on
                shift = self.pick(0, 1) * self.pitch * dtype_of(dtype).itemsize
                view = arguments["x"]._replace(start=arguments["x"].start + shift)
                arguments[name] = arena.fill(view, values)
            else:
                arguments[name] = arena.tensor(dtype, shape, values)
        return Call(arena.memory(), arguments | {"p": np.int32(rng.integers(1, 6))}, {})

    # Pieces

    def tensor(self, role, dtype, shape):
        self.tensors[f"{role}_{dtype}"] = dtype, shape
        return f"{role}_{dtype}"

    def index(self, extent):
        term = self.pick("u", *self.varying, *self.uniform)
        return f"({term} * {self.pick(1, 3, 5)} + {self.pick(0, 1, *self.uniform)}) % {extent}"

    def load(self, dtype):
        row = self.pick(*range(_ROWS), self.index(_ROWS))
        column = "i" if self.chance(0.7) else self.index(self.total)
        return f"{self.tensor('a', dtype, (_ROWS, self.total))}[{row}, {column}]"

    def own(self, dtype):
        return f"{self.tensor('own', dtype, (self.total,))}[i]"

    def keep(self, dtype, value):
        _, (rows, _) = self.tensors.get(f"out_{dtype}", (dtype, (0, 0)))
        self.line(f"{self.tensor('out', dtype, (rows + 1, self.total))}[{rows}, i] = {value}")

    def keep_unread(self):
        for name, dtype in self.unread_here():
            self.keep(dtype, name)

    def condition(self, terms):
        form = self.pick("({} + {}) % {} < 2", "{} % 2 != {} % {}")
        return form.format(self.pick(*terms), self.pick(*terms), self.pick(3, 5, 7))

    def divergent_condition(self):
        if self.chance(0.25):
            return self.comparison()
        form = self.pick("{}", "{}", "{} and {}", "{} or {}")
        return form.format(*(self.condition(["u", *self.varying]) for _ in range(2)))

    def any_dtype(self, allowed=DTYPES):
        return self.pick(*([dtype for dtype in self.dtypes if dtype in allowed] or [None]))

    # Statements that any thread may run alone

    def apart(self, count, depth):
        kinds = [*[self.compute] * 5, self.step, self.overlap, self.atomic, self.local_array]
        kinds += [
            *self.extras,
            self.vector_loop,
            *[self.leave] * 3 * (self.in_loop or self.may_return),
        ]
        nested = [self.divergent_branch, self.divergent_loop] * (2 - depth)
        for _ in range(count):
            kind = self.pick(*kinds, *nested)
            kind(depth + 1) if kind in nested else kind()
        self.keep_unread()

    def compute(self):
        for _ in range(self.pick(1, 2)):
            dtype = self.any_dtype()
            value = self.load(dtype) if self.chance(0.15) else self.value(dtype)
            self.pick(self.define, self.assign)(dtype, value)

    def step(self):
        self.line(f"u = (u * {self.pick(3, 7)} + {self.pick(*self.varying, *self.uniform)}) % 97")

    def divergent_branch(self, depth):
        with self.block(f"if {self.divergent_condition()}"):
            self.step()
            self.apart(self.pick(1, 2), depth)
        if self.chance(0.5):
            with self.block("else"):
                self.compute()
                self.keep_unread()

    def divergent_loop(self, depth):
        self.features.add("divergent loop")
        counter, term = self.name("k"), self.pick(*self.varying, *self.uniform)
        header = self.pick(
            f"for {counter} in range({term} % 4)",
            f"for {counter} in range({term} % 3, 7, {self.pick(2, 3, 'p')})",
            f"for {counter} in T.unroll(2)",
            f"for {counter} in range(3)",
            f"for {counter} in range({term} % 7, 1, {self.pick(-1, -2, '0 - p')})",
            f"while {counter} < {term} % 5",
        )
        is_while = header.startswith("while")
        if is_while:
            self.line(f"{counter}: T.int32 = 0")
        outer, self.in_loop = self.in_loop, True
        with self.block(header):
            if is_while:
                self.line(f"{counter} = {counter} + 1")
            self.line(f"u = (u + {counter}) % 89")
            self.apart(self.pick(2, 3), depth)
        self.in_loop = outer

    def leave(self):
        ways = ["break", "continue"] * self.in_loop + ["T.gpu_thread_return()"] * self.may_return
        way = self.pick(*ways)
        self.features.add("return" if "return" in way else way)
        with self.block(f"if {self.divergent_condition()}"):
            self.keep("int32", "u")
            self.line(way)

    def overlapping_pair(self):
        self.features.add("overlap")
        for name in "xy":
            self.tensors[name] = self.dtypes[0], (2, self.pitch)
        return self.dtypes[0], *self.rng.sample("xy", 2)

    def overlap(self):
        dtype, written, read = self.overlapping_pair()
        row = self.pick(0, 1)
        self.define(dtype, f"{read}[{row}, i]")
        self.line(f"{written}[{self.pick(0, 1)}, i] = {self.value(dtype)}")
        self.define(dtype, f"{read}[{row}, i]")

    def atomic(self):
        self.features.add("atomic")
        dtype = self.any_dtype(_ATOMIC[:4])
        if dtype and self.chance(0.5):
            own = f"T.address_of({self.own(dtype)})"
            first, second = self.variable(dtype), self.operand(dtype)
            if self.chance(0.5):
                self.define(dtype, f"T.cuda.atomic_add({own}, {second})")
            else:
                expected = self.pick(first, f"own_{dtype}[i]")
                self.define(dtype, f"T.cuda.atomic_cas({own}, {expected}, {second})")
            return
        # So many counters that bfloat16 counts exactly.
        dtype, count = self.pick(*_ATOMIC), self.total // 4
        counter = f"{self.tensor('sum', dtype, (count,))}[i % {count}]"
        term = self.pick("1", f"T.{dtype}(1)", "u % 2", "-1")
        self.line(f"T.cuda.atomic_add(T.address_of({counter}), {term})")

    def local_array(self):
        self.features.add("local array")
        dtype, name, counter = self.any_dtype(), self.name("r"), self.name("k")
        self.line(f'{name} = T.alloc_local(({_ROWS},), "{dtype}")')
        with self.block(f"for {counter} in {self.pick('range', 'T.unroll')}({_ROWS})"):
            source = self.tensor("a", dtype, (_ROWS, self.total))
            self.line(f"{name}[{counter}] = {source}[{counter}, i]")
        places = [self.pick(1, 2, self.index(_ROWS)) for _ in range(3)]
        self.line(f"{name}[{places[0]}] = {self.value(dtype)}")
        if dtype in FLOATS and self.chance(0.6):
            words, word = self.name("w"), f"uint{bits_of(dtype)}"
            type = f'T.Tensor(({_ROWS},), "{word}")'
            self.line(f"{words} = T.decl_tensor({name}.data, ty_args=[{type}])")
            self.line(f"{words}[{places[1]}] = {self.sign_mask(word, f'{words}[{places[1]}]')}")
        self.define(dtype, f"{name}[{places[2]}]")

    def vector_loop(self):
        self.features.add("vector loop")
        source, target = (self.any_dtype(DTYPES[1:-2]) for _ in range(2))
        if source is None:
            return self.compute()
        lanes, lane, name = self.pick(2, 4), self.name("k"), self.name("wide")
        self.tensors[name] = target, (self.total, lanes)
        value = f"{self.tensor('lanes', source, (self.total, 4))}[i, {lane}]"
        if bits_of(source) >= 32 or source in FLOATS:
            form = self.pick("{} + {}", "{} * {}", "{} - {}", "T.max({}, {})")
            if self.nests or not ("int32" in source and "int64" in target):  # stock would not wrap
                value = form.format(value, self.variable(source))
        with self.block(f"for {lane} in T.vectorized({lanes})"):
            self.line(f'{name}[i, {lane}] = T.cast({value}, "{target}")')

    # Statements that a block's threads run together

    def together(self, count, depth):
        for _ in range(count):
            kinds = [self.exchange, self.shuffle, self.vote, self.tally, self.exchange_globally]
            if depth < 2 and self.chance(0.2):
                self.uniform_flow(depth + 1)
            elif self.chance(0.5):
                self.pick(*kinds, *kinds[:2])()
            else:
                self.apart(self.pick(1, 2), depth)
        self.keep_unread()

    def uniform_flow(self, depth):
        counter, terms = self.name("k"), [*self.uniform, 'T.cuda.block_idx("x")']
        if self.chance(0.4):
            with self.block(f"if {self.condition(terms)}"):
                self.step()
                self.together(2, depth)
            return
        with self.block(f"for {counter} in range({self.pick('2', 'p', 'p % 3')})"):
            self.uniform.append(counter)
            self.step()
            if self.chance(0.3):
                with self.block(f"if {self.condition([*terms, counter])}"):
                    self.line(self.pick("break", "continue"))
            self.together(2, depth)
            self.uniform.pop()

    def exchange(self):
        self.features.add("shared memory")
        dtype, name = self.any_dtype(), self.name("s")
        self.line(f'{name} = T.alloc_shared(({self.threads},), "{dtype}")')
        self.line(f"{name}[t] = {self.value(dtype)}")
        self.line("T.cuda.cta_sync()")
        self.pick(self.define, self.assign)(dtype, f"{name}[{self.index(self.threads)}]")
        self.line("T.cuda.cta_sync()")

    def exchange_globally(self):
        dtype, written, read = self.overlapping_pair()
        partner = f"{read}[0, i ^ {self.pick(1, 5, 31)}]"
        self.define(dtype, partner)
        self.line("T.cuda.cta_sync()")
        self.line(f"{self.pick(written, read)}[0, i] = {self.variable(dtype)}")
        self.line("T.cuda.cta_sync()")
        self.define(dtype, partner)
        self.line("T.cuda.cta_sync()")

    def tally(self):
        self.features.add("atomic")
        name = self.name("s")
        self.line(f'{name} = T.alloc_shared(({self.threads},), "int32")')
        self.line(f"{name}[t] = t")
        self.line("T.cuda.cta_sync()")
        with self.block(f"if {self.divergent_condition()}"):
            self.line(f"T.cuda.atomic_add(T.address_of({name}[{self.index(8)}]), u)")
        self.line("T.cuda.cta_sync()")
        self.line(f"u = {name}[t % 8] % 97")
        self.line("T.cuda.cta_sync()")

    def assume_then_meet(self):
        start = f"{self.tensor('starts', 'int32', (self.total,))}[i]"
        total = self.assumed_sum("int32", start, self.tensor("table", "int32", (16,)))
        self.line(f"u = {total} % 97")
        self.pick(self.exchange, self.shuffle, self.vote, self.tally)()

    def shuffle(self):
        if self.callee in self.extras:
            return self.inline_ptx(NEIGHBOUR)
        self.features.add("shuffle")
        dtype, way = self.any_dtype(_ATOMIC), self.pick("", "_up", "_down", "_xor")
        width = self.pick(32, 32, 8)
        lane = self.index(32) if way == "" else self.pick(1, 2, 7, "p")
        value = self.variable(dtype) if dtype else "u"
        shuffled = f"T.gpu_warp_shuffle{way}({_ALL_LANES}, {value}, {lane}, {width}, 32)"
        self.define(dtype, shuffled) if dtype else self.line(f"u = {shuffled}")

    def vote(self):
        self.features.add("vote")
        if self.chance(0.5):
            votes = f"T.cuda.ballot_sync({_ALL_LANES}, {self.divergent_condition()}) % T.uint32(97)"
        else:
            votes = f"T.cuda.syncthreads_or(u == {self.pick(1, 40, 90)})"
        self.line(f'u = u + T.cast({votes}, "int32")')

    def register_pressure(self):
        """More live values than registers, across barriers, with addresses that LLVM hoists."""
        self.recompilation = self.pick(0, 1, 2)
        self.features.add(f"recompilation {self.recompilation + 1}")
        count, dtype = self.pick(20, 28), self.pick("uint32", "float32")
        live = self.tensor("live", dtype, (count, self.total))
        self.line(f'r = T.alloc_local(({count},), "{dtype}")')
        self.line(f's = T.alloc_shared(({self.threads},), "{dtype}")')
        with self.block(f"for k in {self.pick('range', 'T.unroll')}({count})"):
            self.line(f"r[k] = {live}[k, i]")
        with self.block(f"for trip in T.serial({self.pick('p', '2')}, unroll=False)"):
            self.line(f"s[t] = r[{self.pick(0, 3)}]")
            self.line("T.cuda.cta_sync()")
            with self.block(f"for k in T.unroll({count})"):
                partner = self.pick("t ^ (k + 1)", f"(t * 3 + k) % {self.threads}", "k")
                self.line(f"r[k] = r[k] {self.pick('+', '-')} s[{partner}]")
            self.line("T.cuda.cta_sync()")
            self.together(1, depth=1)
        with self.block(f"for k in T.unroll({count})"):
            self.line(f"{live}[k, i] = r[k]")
