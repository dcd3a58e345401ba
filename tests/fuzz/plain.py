"""Kernels with run-time sizes and independent threads, which the optimiser may coarsen."""

import contextlib

from fuzz.integers import Chain
from fuzz.placement import Placement
from fuzz.writer import FLOATS, bits_of


class Plain(Placement):
    def kernel(self):
        with contextlib.ExitStack() as self.nest:
            self.place_threads()
            self.body()

    def body(self):
        self.elements = []  # the type and text of each element that only this thread touches
        for dtype in [*self.dtypes, *self.dtypes[: self.pick(0, 1)]]:
            self.define(dtype, self.load(dtype), mutable=self.chance(0.3))
        kinds = [self.compute, self.compute, self.chain, self.integers, self.integers, self.branch]
        kinds += [self.divide, self.accumulate, self.write_and_read, self.own_row, self.own_row]
        for _ in range(self.pick(0, 1, 1, 2, 2, 3)):
            self.pick(*kinds, *kinds, self.local_array, self.scatter, self.assume_loaded)()
        for kind in self.extras:
            kind()
            self.store_unread()
        dtype = self.pick(*self.dtypes)
        self.define(dtype, self.value(dtype))
        self.store_unread()

    def element(self, dtype):
        """This thread's own element of a new tensor."""
        kind = self.pick(*["same"] * 4, "flat", "permuted", "plane")
        shape, at = list(self.shape), list(self.at)
        if kind == "flat":
            shape, at = [" * ".join(shape)], [self.flat]
        elif kind == "permuted":
            self.features.add("permutation")
            order = self.rng.sample(range(len(shape)), len(shape))
            shape, at = [shape[axis] for axis in order], [at[axis] for axis in order]
        elif kind == "plane":
            shape, at = ["2", *shape], [self.pick("0", "1"), *at]
        self.elements.append((dtype, f"{self.tensor(dtype, shape)}[{', '.join(at)}]"))
        return self.elements[-1][1]

    def own(self, dtype):
        return self.element(dtype)

    def load(self, dtype):
        if self.chance(0.55):
            return self.element(dtype)
        shape, at = list(self.shape), list(self.at)
        axis = self.pick(-1, -1, self.rng.randrange(len(shape)))
        index, extent, form = at[axis], shape[axis], "{}"
        kind = self.pick("broadcast", "broadcast", "neighbour", "neighbour", "gather", "remap")
        self.features.add(kind)
        if kind == "broadcast":
            del shape[axis], at[axis]
            shape, at = shape or ["1"], at or ["0"]
        elif kind == "gather":
            others = self.pick(slice(None), slice(0, 1))
            table = self.tensor(self.index_dtype, shape[others], below=extent)
            at[axis] = f"{table}[{', '.join(at[others])}]"
        elif kind == "neighbour":
            zero = self.literal(dtype, ordinary=True)
            shape[axis], at[axis], form = self.pick(
                (extent, f"T.min({index} + 1, {extent} - 1)", form),
                (extent, f"T.max({index} - 1, 0)", form),
                (extent, f"{index} - 1", f"T.if_then_else({index} > 0, {{}}, {zero})"),
                (extent, f"{index} + 1", f"T.if_then_else({index} + 1 < {extent}, {{}}, {zero})"),
                (f"{extent} + 2", f"{index} + {self.pick(0, 1, 2)}", form),
            )
        else:
            shape[axis], at[axis] = self.pick(
                (extent, f"({index} + p) % {extent}"),
                (extent, f"{extent} - 1 - {index}"),
                (extent, f"{index} // {self.pick(2, 4, 3, 'd')}"),
                (f"2 * {extent}", f"2 * {index} + {self.pick(0, 1)}"),
                ("d", f"{index} % d"),
            )
        return form.format(f"{self.tensor(dtype, shape)}[{', '.join(at)}]")

    def store_unread(self):
        for name, dtype in self.unread_here()[-3:]:
            own = [text for other, text in self.elements if other == dtype]
            target = self.pick(*own) if own and self.chance(0.15) else self.element(dtype)
            self.line(f"{target} = {name}")

    def compute(self):
        dtype = self.pick(*self.dtypes)
        self.pick(self.define, self.define, self.assign)(dtype, self.value(dtype))

    def chain(self):
        """Products and sums in which either product could be the one that is fused."""
        dtype = self.pick(*self.dtypes)
        if dtype not in FLOATS:
            return self.compute()
        self.features.add("multiply-add")
        first, second = self.variable(dtype), self.load(dtype)
        product = self.define(dtype, f"{first} * {second}", mutable=self.chance(0.5))
        form = self.pick("{0} + {1}", "{1} - {0}", "{0} + {1} * {2}", "T.exp({0}) * {1} + {2}")
        self.define(dtype, form.format(product, self.load(dtype), self.load(dtype)))

    def divide(self):
        self.features.add("run-time division")
        index = self.pick(self.flat, *self.at)
        dividend = self.pick(index, f"({index} + p)", f"(p - {index})", f"({index} * 3 - p)")
        form = self.pick("{} // {}", "{} % {}", "T.truncdiv({}, {})", "T.truncmod({}, {})")
        if self.chance(0.3):
            dividend = self.load(self.index_dtype)
        quotient = form.format(dividend, self.pick("q", "q", "d", self.shape[-1], "(p + d)"))
        self.line(f"{self.element(self.index_dtype)} = {quotient}")

    def accumulate(self):
        self.features.add("accumulator")
        dtype, counter = self.dtypes[0], self.name("k")
        total = self.define(dtype, self.variable(dtype))
        shape, at = self.pick(
            (["d", self.shape[-1]], [counter, self.at[-1]]),
            ([self.shape[0], "d"], [self.at[0], counter]),
            (["d"], [counter]),
        )
        term = f"{self.tensor(dtype, shape)}[{', '.join(at)}]"
        bounds = self.pick("d", "d", "1, d", "0, d, 2", f"{self.at[-1]} % d", "d - 1, -1, -1")
        with self.block(f"for {counter} in range({bounds})"):
            if self.chance(0.2):
                with self.block(f"if {term} > T.{dtype}(4)"):
                    self.line(self.pick("break", "continue"))
            form = self.pick("{} + {}", "{} + {} * {}", "T.max({}, {})")
            self.line(f"{total} = {form.format(total, term, self.variable(dtype))}")
        self.unread[total] = dtype

    def branch(self):
        self.features.add("branch")
        index = self.pick(*self.at)
        conditions = [
            f"{index} % 2 == 0",
            f"{index} < d",
            f"{index} >= p",
            f"{index} != 5",
            "p > 2",
        ]
        with self.block(f"if {self.pick(*conditions, self.comparison())}"):
            dtype = self.pick(*self.dtypes)
            self.pick(self.define, self.assign)(dtype, self.load(dtype))
            self.store_unread()
            if self.chance(0.5):
                return
            target = self.element(dtype)
            self.line(f"{target} = {self.value(dtype)}")
        with self.block("else"):
            self.line(f"{target} = {self.load(dtype)}")

    def write_and_read(self):
        """If the call makes the two tensors one, the read must see the write."""
        dtype = self.dtypes[0]
        earlier = [text for other, text in self.elements if other == dtype]
        self.line(f"{self.element(dtype)} = {self.value(dtype)}")
        self.define(dtype, self.pick(*earlier) if earlier else self.element(dtype))

    def integers(self):
        """The result is stored, or decides a branch, or is an index."""
        self.features.add("integer chain")
        loaded = [self.load(self.index_dtype)] if self.chance(0.15) else []
        dtype, use = self.dtypes[0], self.pick("value", "value", "branch", "index")
        indices, sizes = [self.flat, *self.at, *loaded], ["p", "q", "d", *self.shape]
        chain = Chain(self, indices, sizes, is_index=use == "index")
        if use == "value":
            self.line(f"{self.element(chain.dtype)} = {chain.value}")
        elif use == "branch":
            with self.block(f"if {chain.condition()}"):
                self.line(f"{self.element(dtype)} = {self.load(dtype)}")
        else:
            index, extent = self.name("x"), self.shape[-1]
            self.line(
                f'{index}: T.{self.index_dtype} = T.cast({chain.value}, "{self.index_dtype}")'
            )
            with self.block(f"if 0 <= {index} and {index} < {extent}"):
                self.line(f"{self.element(dtype)} = {self.tensor(dtype, [extent])}[{index}]")

    def row(self, dtype, length):
        """A form that names each of the `length` elements that this thread has in a new tensor."""
        *outer, (extent, index) = zip(self.shape, self.at, strict=True)
        shape, at = [extent for extent, _ in outer], [index for _, index in outer]
        shape, at = self.pick(
            ([*shape, f"{extent} * {length}"], [*at, f"{index} * {length} + {{}}"]),
            ([*shape, extent, length], [*at, index, "{}"]),
            ([length, *shape, extent], ["{}", *at, index]),
        )
        return f"{self.tensor(dtype, shape)}[{', '.join(at)}]"

    def own_row(self):
        """Loads and stores that depend on each other through memory."""
        self.features.add("row of its own")
        dtype, length = self.dtypes[0], self.pick("2", "4", "4", "8", "d")
        rows = [self.row(dtype, length) for _ in range(self.pick(1, 2))]
        if length != "d" and self.chance(0.15) and self.is_compact(rows[0]):
            view, type = self.name("w"), f'T.Tensor(({length},), "{dtype}", align=1)'
            first = f"T.address_of({rows[0].format(0)})"
            self.line(f"{view} = T.decl_tensor({first}, ty_args=[{type}])")
            rows.append(f"{view}[{{}}]")

        def update(*places):
            target, source = (self.pick(*rows).format(self.pick(*places)) for _ in range(2))
            other = self.variable(dtype)
            loaded = self.define(dtype, source, mutable=self.chance(0.5))
            self.line(f"{target} = {loaded} {self.pick(*'+-*')} {other}")

        places = ["0", f"1 % {length}", f"{length} - 1", f"p % {length}", f"{self.flat} % {length}"]
        for _ in range(self.pick(1, 2, 3)):
            if self.chance(0.5):
                update(*places)
                continue
            counter = self.name("k")
            bounds = self.pick(f"1, {length}", f"1, {length}, 2", f"{length} - 1, 0, -1")
            with self.block(f"for {counter} in range({bounds})"):
                update(counter, counter, f"{counter} - 1", "0")

    def is_compact(self, row):
        tensor = self.tensors[row.partition("[")[0]]
        return not tensor.strides and row.endswith("{}]")

    def local_array(self):
        self.features.add("local array")
        source, target = self.dtypes[0], self.pick(*self.dtypes)
        name, counter, length = self.name("r"), self.name("k"), self.pick("2", "4")
        loops = ["range", "T.unroll", *["T.vectorized"] * (bits_of(target) > 8)]
        self.line(f'{name} = T.alloc_local(({length},), "{source}")')
        with self.block(f"for {counter} in {self.pick(*loops)}({length})"):
            self.line(f"{name}[{counter}] = {self.row(source, length).format(counter)}")
        place = self.pick("1", f"p % {length}", f"{self.flat} % {length}")
        self.line(f"{name}[{place}] = {self.value(source)}")
        with self.block(f"for {counter} in {self.pick(*loops)}({length})"):
            element = self.row(target, length).format(counter)
            self.line(f'{element} = T.cast({name}[{counter}], "{target}")')

    def scatter(self):
        self.features.add("atomic")
        counter = f"{self.tensor('uint32', ['d'], is_counter=True)}[{self.flat} % d]"
        self.line(f'T.cuda.atomic_add(T.address_of({counter}), T.cast({self.at[-1]}, "uint32"))')

    def assume_loaded(self):
        """An offset from memory, of which the kernel promises a factor."""
        self.features.add("assumption")
        dtype, offset, factor = self.dtypes[0], self.name("x"), self.pick(2, 4, 8)
        table = self.tensor(self.index_dtype, ["2"], below="16", factor=factor)
        self.line(f"{offset} = {table}[{self.pick(0, 1)}]")
        self.line(f"T.assume({offset} % {factor} == 0)")
        source = self.tensor(dtype, [f"{self.shape[-1]} + 16"])
        self.define(dtype, f"{source}[{offset} + {self.at[-1]}]")
