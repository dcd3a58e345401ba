"""Writes TIRx source: blocks, typed variables and random expressions of them.

Most programs nest their expressions, which TIRx's simplifier must leave as they are. The others
hold each step in a variable, so that stock, whose simplifier changes values, can run them too.
"""

import contextlib
import math

from fuzz.calls import special_values
from fuzz.reference import dtype_of

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS, "float8_e4m3fn", "float8_e5m2"]
# NVRTC's flags. The first stands for no BackendConfig, which means fast math.
FLAGS = [None, ["--use_fast_math", "--fmad=false"], ["--fmad=false"], []]


def bits_of(dtype):
    return 8 * dtype_of(dtype).itemsize


class Writer:
    def __init__(self, rng, dtypes):
        self.rng = rng
        self.dtypes = list(dict.fromkeys(dtypes))
        self.lines = []
        self.features = set()  # for the campaign's counts
        self.recompilation = None
        self.helpers = []  # the lines of the functions before the program
        self.nests = self.chance(0.7)
        if self.nests:
            self.features.add("nested expressions")
        self._depth = 0
        self._in_helper = False
        self.unread = {}  # the type of each variable whose latest value nothing has used
        self.mutable = set()
        self._scopes = [{}]
        self._count = 0

    def pick(self, *options):
        return self.rng.choice(options)

    def chance(self, probability):
        return self.rng.random() < probability

    def source(self, parameters, grid, block, flags, attributes=""):
        entry = f"launch=T.cuda.LaunchConfig(grid={grid}, block={block}){attributes}"
        if flags is not None:
            entry += f", backend_config={ {'cuda': {'nvrtc': flags}} }"
        head = [
            *self.helpers,
            "@T.function",
            "def program(",
            *(f"    {text}," for text in parameters),
            "):",
        ]
        return "\n".join([*head, f"    T.device_entry({entry})", *self.lines, ""])

    # Statements

    def line(self, text):
        self.lines.append("    " * len(self._scopes) + text)

    @contextlib.contextmanager
    def block(self, header):
        self.line(f"{header}:")
        self._scopes.append({})
        yield
        for name in self._scopes.pop():
            self.unread.pop(name, None)

    @contextlib.contextmanager
    def inline_function(self, header, params):
        """Write a helper, which sees only its parameters."""
        outer = self.lines, self._scopes, self.unread
        self.lines, self._scopes, self.unread = ["@T.inline", f"{header}:"], [dict(params)], {}
        self._in_helper = True
        yield
        self._in_helper = False
        self.helpers += self.lines
        self.lines, self._scopes, self.unread = outer

    def name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"

    def define(self, dtype, value, *, mutable=True):
        name = self.name("v")
        self.line(f"{name}: T.{dtype} = {value}" if mutable else f"{name} = {value}")
        self._scopes[-1][name] = self.unread[name] = dtype
        if mutable:
            self.mutable.add(name)
        return name

    def assign(self, dtype, value):
        """Change a variable, which in a branch or a loop makes a join of values."""
        if names := [name for name in self.variables(dtype) if name in self.mutable]:
            name = self.pick(*names)
            self.line(f"{name} = {value}")
            self.unread[name] = dtype
        else:
            self.define(dtype, value)

    def unread_here(self):
        """The name and type of each variable of this block whose value would be lost."""
        return [(name, self.unread.pop(name)) for name in self._scopes[-1] if name in self.unread]

    # Operands

    def variables(self, dtype):
        return [name for scope in self._scopes for name in scope if scope[name] == dtype]

    def variable(self, dtype):
        names = self.variables(dtype)
        name = self.pick(*names, *names[-2:])
        if name in self._scopes[-1] and self.chance(0.7):
            self.unread.pop(name, None)
        return name

    def literal(self, dtype, *, ordinary=False):
        if ordinary and "float" in dtype:
            return f"T.{dtype}({self.pick(0.5, 2.0, -1.5, 3.0, 0.1, -7.0)})"
        if ordinary and "int" in dtype:
            return f"T.{dtype}({self.pick(1, 2, 3, 5, 7, 8, 10, 16, 97)})"
        number = self.pick(*special_values(dtype))
        if "float" in dtype:
            number = float(number)
            return f"T.{dtype}({number if math.isfinite(number) else repr(str(number))})"
        return f"T.{dtype}({number})"

    def hidden(self, dtype):
        """Any constant, or a choice of two, where LLVM sees it and TIRx does not."""
        value = self.literal(dtype)
        if dtype == "float64" and self.nests and self.chance(0.3):
            value = self.python_float()
        elif self.chance(0.6):
            other = self.literal(dtype) if self.chance(0.7) else self.variable(dtype)
            if not self.nests and {value, other} == {f"T.{dtype}(0.0)", f"T.{dtype}(-0.0)"}:
                other = self.define(dtype, other)
            if "float" in dtype and self.nests and self.chance(0.2):
                value, other = self.rng.sample([f"T.{dtype}(0.0)", f"T.{dtype}(-0.0)"], 2)
            value = f"T.Select({self.comparison()}, {value}, {other})"
        name = self.define(dtype, value)
        del self.unread[name]
        return name

    def python_float(self):
        self.features.add("Python float")
        return repr(self.pick(0.1, math.pi, 1 / 3, -1e-7, 1 + 2.0**-30, 16777217.0, 1e-30))

    def constant(self, dtype):
        """For arithmetic. TIRx's parser folds a zero or an infinity away before we see it."""
        if self.nests and dtype in ("float32", "float64") and self.chance(0.5):
            return self.python_float()
        text = self.literal(dtype, ordinary=not self.nests or self.chance(0.5))
        number = text.partition("(")[2][:-1]
        return self.constant(dtype) if number in ("0", "0.0", "-0.0") or "'" in number else text

    def operand(self, dtype):
        if self.nests and self._depth < 2 and self.chance(0.35):
            return self.nested(dtype)
        return self.hidden(dtype) if self._depth < 3 and self.chance(0.2) else self.variable(dtype)

    def nested(self, dtype):
        """C computes on narrow integers as int32, so their arithmetic is stored at each step."""
        self._depth += 1
        if dtype in INTEGERS and not self._in_helper and self.chance(0.15):
            text = f'T.cast(T.cuda.thread_idx("x"), "{dtype}")'  # whose range TIRx knows
        elif dtype in INTEGERS and bits_of(dtype) < 32:
            text = self.pick(self._cast, self._cast, self._selection)(dtype)
        else:
            text = f"({self.value(dtype)})"
        self._depth -= 1
        return text

    def operands(self, dtype):
        """Two operands, of which one may be a literal."""
        pair = [self.operand(dtype), self.operand(dtype)]
        if self.chance(0.2) or (pair[0] == pair[1] and not self.nests):
            pair[self.pick(0, 1, 1)] = self.constant(dtype)
        return pair

    # Expressions

    def comparison(self):
        dtype = self.pick(*self.dtypes)
        if dtype == "bool":
            return self.variable(dtype)
        left, right = self.variable(dtype), self.variable(dtype)
        if self.nests and self._depth < 2 and self.chance(0.4):
            left = self.nested(dtype)
        if (left == right and not self.nests) or self.chance(0.3):
            right = self.literal(dtype, ordinary=not self.nests or self.chance(0.3))
            right = f"T.{dtype}(0)" if self.nests and self.chance(0.3) else right
        return f"{left} {self.pick('<', '<=', '>', '>=', '==', '!=')} {right}"

    def value(self, dtype):
        kinds = [self._cast, self._cast, self._reinterpretation, self._selection]
        if dtype == "bool":
            kinds += [self._logic] * 4
        elif dtype in INTEGERS:
            kinds += [self._integer] * 6
        elif dtype in FLOATS:
            kinds += [self._masked_float, *[self._float] * 5]
        return self.pick(*kinds)(dtype)

    def _cast(self, dtype):
        sources = [source for source in self.dtypes if source != dtype] or [dtype]
        value = self.operand(self.pick(*sources))
        if self.nests and dtype in INTEGERS and self.chance(0.4):
            value = self._through_another_integer(dtype, value)
        return f'T.cast({value}, "{dtype}")'

    def _through_another_integer(self, dtype, value):
        """One of the other sign, or a word whose sum may wrap before it is extended."""
        if self.chance(0.5):
            return f'T.cast({value}, "{dtype[1:] if dtype[0] == "u" else "u" + dtype}")'
        word = self.pick("int32", "int32", "uint32")
        return f'T.cast({value}, "{word}") {self.pick(*"+-*")} {self.constant(word)}'

    def _reinterpretation(self, dtype):
        sources = [other for other in self.dtypes if bits_of(other) == bits_of(dtype)]
        sources = [source for source in sources if source not in (dtype, "bool")]
        if dtype == "bool" or not sources:
            return self._cast(dtype)
        return f'T.reinterpret({self.variable(self.pick(*sources))}, ty="{dtype}")'

    def _selection(self, dtype):
        return f"T.Select({self.comparison()}, {self.operand(dtype)}, {self.operand(dtype)})"

    def _logic(self, dtype):
        if self.chance(0.3):
            return f"not ({self.comparison() if self.nests else self.variable(dtype)})"
        form = self.pick("{}", "{}", "({}) and ({})", "({}) or ({})")
        return form.format(self.comparison(), self.comparison())

    def _integer(self, dtype):
        if self.chance(0.15):
            count = self.operand(dtype)
            count = self.pick(
                count, f"({count} & T.{dtype}(7))", f"T.{dtype}({self.pick(1, 3, 7)})"
            )
            return f"{self.operand(dtype)} {self.pick('<<', '>>')} {count}"
        if self.chance(0.1):
            return self.pick("~{}", "T.abs({})").format(self.operand(dtype))
        if self.chance(0.15):
            first, second = (self.pick(*"+-*^|&") for _ in range(2))
            inner = f"{self.variable(dtype)} {first} {self.operand(dtype)}"
            return f"({inner}) {second} {self.operand(dtype)}"
        forms = [f"{{}} {sign} {{}}" for sign in "+ - * + * & | ^ // %".split()]
        forms += [f"T.{name}({{}}, {{}})" for name in ("min", "max", "truncdiv", "truncmod")]
        form, (left, right) = self.pick(*forms), self.operands(dtype)
        if any(sign in form for sign in ("//", "%", "trunc")) and right.endswith(")"):
            right = self.pick(self.variable, self.constant)(dtype)  # TIRx refuses a known zero
            left = self.variable(dtype) if left.startswith(f"T.{dtype}(") else left
        return form.format(left, right)

    def _float(self, dtype):
        if self.chance(0.2):
            name = self.pick("abs", "abs", "floor", "ceil", "sqrt")
            return f"T.{name}({self.operand(dtype)})"
        if self.nests and self.chance(0.1):
            return f"-{self.operand(dtype)}"
        if self.chance(0.25):
            product = " * ".join([self.variable(dtype), self.operand(dtype)])
            return f"{product} {self.pick('+', '-')} {self.operand(dtype)}"
        forms = [f"{{}} {sign} {{}}" for sign in "++--**/"] + ["T.min({}, {})", "T.max({}, {})"]
        return self.pick(*forms).format(*self.operands(dtype))

    def sign_mask(self, word, operand):
        """An operation on a word that LLVM knows as one on the sign of a float."""
        sign = 1 << bits_of(word) - 1
        return self.pick(
            f"{operand} & T.{word}({sign - 1})",
            f"{operand} ^ T.{word}({sign})",
            f"{operand} | T.{word}({sign})",
            f"{operand} & T.{word}({sign})",
            f"{operand} + T.{word}({sign})",
            f"({operand} ^ T.{word}({sign + 1})) ^ T.{word}(1)",
            *[f"({operand} << T.{word}(1)) >> T.{word}(1)"] * (bits_of(word) >= 32),
        )

    def _masked_float(self, dtype):
        word = f"uint{bits_of(dtype)}"
        bits = f'T.reinterpret({self.variable(dtype)}, ty="{word}")'
        return f'T.reinterpret({self.sign_mask(word, bits)}, ty="{dtype}")'
