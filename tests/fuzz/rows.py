"""Kernels with run-time sizes in which a block reduces a row, and then uses the result."""

import contextlib

from fuzz.plain import Plain

_ALL_LANES = "T.uint32(0xFFFFFFFF)"


class Rows(Plain):
    def kernel(self):
        self.shape, self.may_skip = ("m", "n"), None
        dtype, threads = self.dtypes[0], self.pick(32, 64)
        self.launch["x"] = "m", threads
        self.line(f'r = T.cast(T.cuda.block_idx("x"), "{self.index_dtype}")')
        self.line('t = T.cuda.thread_idx("x")')
        combine = self.pick("{} + {}", "T.max({}, {})")
        total = self.define(dtype, self.literal(dtype, ordinary=True))
        if self.chance(0.5):
            starts = self.tensor(self.index_dtype, [str(threads)], below="13", factor=4)
            total = self.assumed_sum(dtype, f"{starts}[t]", self.tensor(dtype, ["16"]))
        with self.along_the_row(threads):
            self.elements = []
            term = self.define(dtype, self.load(dtype), mutable=False)
            if self.chance(0.4):
                term = self.define(dtype, f"{term} * {self.load(dtype)}")
            self.line(f"{total} = {combine.format(total, term)}")
            if self.chance(0.3):
                self.line(f"{self.element(dtype)} = {total}")
        self.reduce(total, combine, threads)
        if self.chance(0.5):
            with self.block("if t == 0"):
                self.line(f"{self.tensor(dtype, ['m'])}[r] = {total}")
        self.mutable.clear()
        earlier = [text for _, text in self.elements if text.endswith("[r, c]")]
        with self.along_the_row(threads):
            self.line(f"{self.element(dtype)} = {self.pick(*earlier, self.load(dtype))} - {total}")
            if self.chance(0.2):
                self.body()

    @contextlib.contextmanager
    def along_the_row(self, threads):
        self.at, self.flat = ["r", "c"], "(r * n + c)"
        trip, lane, each = self.name("j"), self.name("j"), self.pick(1, 1, 2, 4)
        with contextlib.ExitStack() as self.nest:
            if each == 1 and self.chance(0.5):
                self.loop(f'for c in range(T.cast(t, "{self.index_dtype}"), n, {threads})')
            else:
                self.loop(f"for {trip} in range(T.ceildiv(n, {threads * each}))")
                self.loop(f"for {lane} in T.unroll({each})")
                self.line(f"c = ({trip} * {threads} + t) * {each} + {lane}")
                self.nest.enter_context(self.block("if c < n"))
            yield

    def draw_sizes(self, is_broken):
        sizes = super().draw_sizes(is_broken)
        return sizes | {"m": sizes["m"] // 8 + 1, "n": sizes["n"] + self.pick(0, 128, 576)}

    def reduce(self, total, combine, threads):
        dtype, shared = self.dtypes[0], self.name("s")
        with self.block(f"for step in {self.pick('range', 'T.unroll')}({self.pick(2, 5)})"):
            shuffled = f"T.gpu_warp_shuffle_xor({_ALL_LANES}, {total}, 1 << step, 32, 32)"
            self.line(f"{total} = {combine.format(total, self.define(dtype, shuffled))}")
        if self.chance(0.7):
            self.line(f'{shared} = T.alloc_shared(({threads},), "{dtype}")')
            self.line(f"{shared}[t] = {total}")
            self.line("T.cuda.cta_sync()")
            other = self.define(dtype, f"{shared}[{threads - 1} - t]")
            self.line(f"{total} = {combine.format(total, other)}")
