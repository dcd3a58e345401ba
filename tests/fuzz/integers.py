"""Chains of integer arithmetic on what an optimiser knows most about: indices, sizes and constants.

A step is held in a scalar if it may form an index, where overflow is undefined, or if stock must be
able to run the program.
"""

from fuzz.writer import bits_of

_WORDS = ["int32", "int64", "uint32", "uint64"]
_REGISTERS = [
    f'T.cuda.{name}("{axis}")'
    for name in ("thread_idx", "block_idx", "block_dim", "grid_dim")
    for axis in "xxy"
]
_COMPARISONS = ["<", "<", "<=", ">", ">=", "==", "!="]


class Chain:
    """`value` names the latest step, which is a `dtype`."""

    def __init__(self, writer, indices, sizes, *, is_index):
        self._is_held = is_index or not writer.nests
        self._writer, self._pick = writer, writer.pick
        self._indices, self._sizes = indices, sizes
        self.dtype = writer.index_dtype
        self._steps = []
        self._hold(self._pick(*indices))
        for _ in range(self._pick(1, 2, 3, 4, 6)):
            self._step()

    def _hold(self, text):
        self.value = self._writer.name("x")
        text, kind = f'T.cast({text}, "{self.dtype}")', self._pick("held", "bound", "nested")
        if self._is_held or kind == "held":
            self._writer.line(f"{self.value}: T.{self.dtype} = {text}")
        elif kind == "bound":
            self._writer.line(f"{self.value} = {text}")
        else:
            self.value = text
        self._steps.append(self.value)

    def _constant(self):
        top = 2 ** (bits_of(self.dtype) - 1)
        number = self._pick(*[1, 2, 3, 4, 4, 5, 7, 8, 8, 12, 16, 31, 64, 100] * 2, 65536, top // 4)
        if self._writer.chance(0.1):
            number = top - number
        if self._writer.chance(0.15):
            number = -number if self.dtype[0] == "i" else 2 * top - number
        return f"T.{self.dtype}({number})"

    def _operand(self):
        if self._writer.chance(0.5):
            return self._constant()
        terms = self._pick(self._sizes, self._sizes, self._indices, _REGISTERS, self._steps)
        return self._scalar(self._pick(*terms))

    def _scalar(self, term):
        """TIRx refuses a divisor that it can tell is zero."""
        name = self._writer.name("x")
        self._writer.line(f'{name}: T.{self.dtype} = T.cast({term}, "{self.dtype}")')
        return name

    def condition(self):
        return f"{self.value} {self._pick(*_COMPARISONS)} {self._operand()}"

    def _step(self):
        x, y, kind = self.value, self._operand(), self._writer.rng.random()
        if kind < 0.12:
            self.dtype = self._pick(*_WORDS)
            self._hold(x)
        elif kind < 0.2:
            self._hold(f"T.Select({self.condition()}, {x}, {y})")
        elif kind < 0.35:
            count = self._pick(1, 2, 3, 4, 5, 8, 20, 30)
            forms = [f"<< T.{{}}({count})", f">> T.{{}}({count})", f"& T.{{}}({2**count - 1})"]
            self._hold(f"{x} {self._pick(*forms).format(self.dtype)}")
        else:
            forms = [f"{{}} {sign} {{}}" for sign in "+ + + - - * * // // % % ^ | &".split()]
            forms += [f"T.{name}({{}}, {{}})" for name in ("min", "max", "truncdiv", "truncmod")]
            form, operands = self._pick(*forms), [x, y]
            if self._writer.chance(0.25):
                operands = [
                    y,
                    self._scalar(x) if any(s in form for s in ("//", "%", "trunc")) else x,
                ]
            self._hold(form.format(*operands))
