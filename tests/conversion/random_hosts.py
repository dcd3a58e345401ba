"""Writes host programs at random, straight in our IR, and arguments that often fit them."""

import math
import random

import torch

from tirx_triton import _core, ir
from tirx_triton.errors import Location
from tirx_triton.ir.types import BOOL, FLOAT32, FLOAT64, HANDLE, INT32, INT64, dtype

PLACE = Location("random.py", 1)  # a binding with none is taken for one that TIRx hoisted
INTEGERS = [dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [dtype(name) for name in ("float16", "bfloat16", "float32", "float64")]
TYPES = [*INTEGERS, *FLOATS, INT32, INT32, INT64, BOOL]
ARITHMETIC = "add sub mul div mod floordiv floormod min max".split()
BITWISE = "bitwiseand bitwiseor bitwisexor".split()
MATH = (
    "exp exp2 exp10 erf log log2 log10 log1p sqrt rsqrt sigmoid fabs sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh floor ceil trunc round nearbyint pow fmod atan2 hypot "
    "copysign logaddexp ldexp nextafter fma"
).split()
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 3e9, -3e9, 65520.0, 1e-42, 1e300, math.inf, math.nan]


class Author:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.functions = {}
        self.symbols = [ir.Var(self.pick([INT32, INT32, INT64]), name) for name in "mns"]

    def program(self):
        """`main` folds all that it computes into its result."""
        helper = (ir.Var(self.pick(TYPES), "a"), ir.Var(INT32, "b"))
        self.add_function("helper", helper, helper, self.pick(TYPES))
        scalars = (ir.Var(INT32, "k"), *(ir.Var(self.pick(TYPES), name) for name in "pqr"))
        params = (*scalars, *self.tensors(scalars[0]))
        self.add_function("main", params, (*scalars, *self.symbols), self.pick([INT64, FLOAT64]))
        return ir.Program(self.functions, ("main",), "main", {})

    def tensors(self, k):
        m, n, s = self.symbols

        def sized(var):
            def number(*choices):
                return ir.Const(var.type, self.pick(choices))

            scaled = ir.Call(var.type, "mul", (var, number(2, 3)))
            return self.pick([var, var, scaled, ir.Call(var.type, "add", (scaled, number(-1, 1)))])

        product = ir.Call(m.type, self.pick(["mul", "max"]), (m, ir.cast(k, m.type)))
        layouts = {
            "x": ((sized(m), sized(n)), (s, ir.Const(s.type, 1))),
            "y": ((self.pick([sized(n), product, ir.Const(INT32, 3)]),), None),
            "z": ((sized(m),), (self.pick([s, ir.Const(INT32, 1)]),)),
        }
        for name, (shape, strides) in layouts.items():
            yield ir.Tensor(HANDLE, name, FLOAT32, shape, "global", 4, strides)

    def add_function(self, name, params, numbers, result):
        self.result, self.numbers = result, list(numbers)
        self.total = ir.Tensor(HANDLE, "total", result, (ir.Const(INT32, 1),), "local", 8)
        self.table = ir.Tensor(HANDLE, "table", INT32, (ir.Const(INT32, 4),), "local", 8)
        body = [ir.Allocate(self.total), ir.Allocate(self.table)]
        for array, count in ((self.total, 1), (self.table, 4)):
            body += [
                ir.Store(array, ir.Const(INT32, i), ir.Const(array.dtype, i)) for i in range(count)
            ]
        body += [*self.block(2, in_loop=False), ir.Return(self.so_far())]
        self.functions[name] = ir.Function(name, params, result, body)

    def so_far(self):
        return ir.Load(self.result, self.total, ir.Const(INT32, 0))

    def small(self, type, count):
        return ir.Call(type, "floormod", (self.value(type, 1), ir.Const(type, count)))

    def block(self, depth, in_loop):
        known = len(self.numbers)
        block = [
            n for _ in range(self.random.randint(1, 3)) for n in self.statements(depth, in_loop)
        ]
        del self.numbers[known:]
        return block

    def statements(self, depth, in_loop):
        kinds = ["bind", "bind", "store", "leave"] + ["if", "for", "while"] * bool(depth)
        match self.pick(kinds):
            case "bind":
                value = self.value(self.pick(TYPES), 3)
                self.numbers.append(var := ir.Var(value.type, "v"))
                fold = "bitwisexor" if self.result is BOOL else "add"
                total = ir.Call(self.result, fold, (self.so_far(), ir.cast(var, self.result)))
                return [
                    ir.Bind(var, value, loc=self.pick([None, PLACE])),
                    ir.Store(self.total, ir.Const(INT32, 0), total),
                ]
            case "store":
                return [
                    ir.Store(self.table, self.small(INT32, self.pick([4, 5])), self.value(INT32, 2))
                ]
            case "leave":
                ways = [ir.Return(self.value(self.result, 2)), ir.Return(None)]
                ways.append(
                    ir.Assert(self.value(BOOL, 2), self.pick(["KeyError", "Odd"]), "{it}'s")
                )
                ways += [ir.Break(), ir.Continue()] * 2 * in_loop
                return [ir.If(self.value(BOOL, 2), [self.pick(ways)], [])]
            case "if":
                return [ir.If(self.value(BOOL, 2), *(self.block(depth - 1, in_loop) for _ in "ab"))]
            case "for":
                one, back = ir.Const(INT32, self.pick([1, 2])), ir.Const(INT32, -1)
                either = ir.Call(INT32, "select", (self.value(BOOL, 1), one, back))
                bounds = self.small(INT32, 4), self.small(INT32, 6), self.pick([one, back, either])
                named = [ir.Bind(ir.Var(INT32, "bound"), each) for each in bounds]
                begin, end, step = (each.var for each in named)
                self.numbers.append(counter := ir.Var(INT32, "i"))
                body = self.block(depth - 1, in_loop=True)
                self.numbers.remove(counter)
                return [*named, ir.For(counter, begin, end, self.pick([step, one, back]), body)]
        left = ir.Tensor(HANDLE, "left", INT32, (ir.Const(INT32, 1),), "local", 4)
        count, first = ir.Load(INT32, left, zero := ir.Const(INT32, 0)), self.small(INT32, 3)
        fewer = ir.Store(left, zero, ir.Call(INT32, "sub", (count, ir.Const(INT32, 1))))
        loop = ir.While(ir.Call(BOOL, "gt", (count, zero)), [fewer, *self.block(depth - 1, True)])
        return [ir.Allocate(left), ir.Store(left, zero, first), loop]

    def value(self, type, depth):
        def call(op, *types):
            return ir.Call(type, op, tuple(self.value(each, depth - 1) for each in types))

        if depth == 0:
            if self.random.random() < 0.25:
                return ir.Const(type, self.number(type))
            return ir.cast(self.pick(self.numbers), type)
        other = self.pick([each for each in TYPES if each is not BOOL])
        match self.random.randrange(12):
            case 0:
                return call("select", BOOL, type, type)
            case 1 | 2:
                return ir.cast(self.value(other, depth - 1), type)
            case 3:
                return ir.cast(ir.Load(INT32, self.table, self.small(INT32, 4)), type)
            case 4 if helper := self.functions.get("helper"):
                args = tuple(self.value(param.type, depth - 1) for param in helper.params)
                return ir.cast(
                    ir.Call(helper.return_type, "call", args, {"callee": "helper"}), type
                )
            case 5:
                var = ir.Var(other, "let")
                twice = ir.cast(ir.Call(other, "add", (var, var)), type)
                return ir.Let(type, var, self.value(other, depth - 1), twice)
            case 6 | 7 | 8 if type is BOOL:
                return call(self.pick("eq ne lt le gt ge".split()), other, other)
            case _ if type is BOOL:
                forms = [(op, BOOL, BOOL) for op in ("and", "or", *BITWISE)]
                return call(*self.pick([*forms, ("not", BOOL), ("isnan", self.pick(FLOATS))]))
            case 6 | 7 | 8 if type in FLOATS:
                return call(name := self.pick(MATH), *[type] * _core.math_arity(name))
            case 6:
                return call(self.pick(["bitwisenot", "popcount", "clz"]), type)
            case 7:
                return call(self.pick([*BITWISE, "lshift", "rshift"]), type, type)
        result = call(self.pick(ARITHMETIC), type, type)
        if type.is_integer and self.random.random() < 0.8:  # or too many would divide by zero
            odd = ir.Call(type, "bitwiseor", (result.args[1], ir.Const(type, 1)))
            result.args = (result.args[0], odd)
        return result

    def number(self, type):
        if type in FLOATS:
            return self.pick([self.pick(EDGES), self.random.uniform(-9, 9), self.random.random()])
        low, high = type.limits
        near = self.random.randint(max(low, -9), min(high, 9))
        return self.pick([near, near, near, low, high, self.random.randint(low, high)])

    def arguments(self, function):
        """At most one of them is wrong in itself, since the order of such checks is open."""
        values = {var: self.random.randint(1, 3) for var in (*self.symbols, function.params[0])}
        values[self.symbols[2]] += 10

        def size(node):
            if isinstance(node, ir.Call):
                sizes = [size(arg) for arg in node.args]
                return {"add": sum, "mul": math.prod}.get(node.op, max)(sizes)
            return values[node] if isinstance(node, ir.Var) else node.value

        def blurred(node):
            return size(node) if self.random.random() < 0.96 else self.pick([0, 1, 4, 5])

        arguments = []
        for var in function.params:
            if isinstance(var, ir.Tensor):
                shape, strides = map(blurred, var.shape), map(blurred, var.strides or ())
                tensor = torch.zeros(256).as_strided([*shape], [*strides] or [1])
                arguments.append(tensor)
            else:
                arguments.append(values.get(var) or self.number(var.type))
        if self.random.random() < 0.1:
            wrong = [None, 1.5, "1", 2**40, torch.zeros(2, 2, 2), torch.zeros(4)[::2]]
            wrong += [torch.zeros(3).half(), torch.empty(2**31, 0), torch.zeros(1).expand(3)]
            at = self.random.randrange(len(arguments))
            is_tensor = isinstance(arguments[at], torch.Tensor)
            arguments[at] = self.pick(wrong if is_tensor else wrong[:4])
        return arguments
