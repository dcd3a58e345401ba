"""Small kernels with no loops, at the odd sizes that get a tail or merged blocks."""

import contextlib

from fuzz.plain import Plain


class AnySize(Plain):
    def kernel(self):
        self.shape = self.pick(("n",), ("n",), ("m", "n"))
        self.may_skip, self.elements = None, []
        count, self.threads = " * ".join(self.shape), self.pick(8, 32, 48, 64)
        self.launch["x"] = f"T.ceildiv({count}, {self.threads})", self.threads
        position = f'T.cuda.block_idx("x") * {self.threads} + T.cuda.thread_idx("x")'
        self.line(f'i = T.cast({position}, "{self.index_dtype}")')
        self.flat, self.at = "i", ["i"] if len(self.shape) == 1 else ["(i // n)", "(i % n)"]
        inside = self.pick(*[f"i < {count}"] * 3, f"i < {count} and i >= p")
        with contextlib.ExitStack() as self.nest:
            if self.chance(0.3):
                with self.block(f"if not ({inside})"):
                    self.line("T.gpu_thread_return()")
            else:
                self.nest.enter_context(self.block(f"if {inside}"))
            dtype = self.dtypes[0]
            self.define(dtype, self.element(dtype), mutable=False)
            kinds = [self.compute, self.chain, self.write_and_read, self.branch, self.divide]
            for _ in range(self.pick(0, 1, 1)):
                self.pick(*kinds)()
            self.define(dtype, self.value(dtype))
            self.store_unread()

    def draw_sizes(self, is_broken):
        rows = self.pick(1, 3, 7) if len(self.shape) > 1 else 1
        columns = self.pick(8, 9, 17) * self.threads // rows + self.pick(-9, -3, -1, 0, 1, 4, 7)
        columns = self.pick(1, 5, 20) if is_broken else columns
        return {"m": rows, "h": 2, "d": self.pick(3, 4), "n": columns}
