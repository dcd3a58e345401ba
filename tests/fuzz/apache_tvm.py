"""Respells a program for the TIRx in apache-tvm 0.27."""

import ast

_RENAMED = {
    "function": "prim_func",
    "gpu_thread_return": "thread_return",
    **{f"gpu_warp_shuffle{way}": f"tvm_warp_shuffle{way}" for way in ("", "_up", "_down", "_xor")},
}
_LARGEST = {"uint64": 2**63 - 1, "float64": 3e38}  # that its `T.uint64` and `T.float64` take


def environment(flags):
    """This distribution takes NVRTC's flags from there, and puts fast math before them."""
    exact = [] if "--use_fast_math" in flags else ["--ftz=false --prec-div=true --prec-sqrt=true"]
    return {"TVM_CUDA_NVRTC_EXTRA_OPTS": " ".join(flags + exact)}


def respelt(source):
    *before, function = ast.parse(source).body
    helpers = [node for node in before if isinstance(node, ast.FunctionDef)]
    dynamic = {n.targets[0].id: n.value.args[1].value for n in before if n not in helpers}
    entry, *body = function.body
    grid, block = (
        getattr(field.value, "elts", [field.value])
        for field in entry.value.keywords[0].value.keywords
    )
    lines = _parameters(function, dynamic)
    lines.append("T.device_entry()")
    for kind, scope, sizes in (("block", "cta", grid), ("thread", "thread", block)):
        names = ", ".join(f"{kind}_{axis}" for axis in "xyz"[: len(sizes)])
        extents = ", ".join(f"T.cast({ast.unparse(size)}, 'int32')" for size in sizes)
        lines.append(f"{names} = T.{scope}_id([{extents}])")
    function.body = ast.parse("\n".join(lines)).body + body
    module = _Respeller(grid, block).visit(ast.Module([*helpers, function], []))
    return f"import tvm\n\n{ast.unparse(module)}\n"


def _parameters(function, dynamic):
    """Make handles of the tensors. Returns the lines that declare the sizes and match them."""
    unpassed, matches = dict(dynamic), []
    for param in function.args.args:
        match param.annotation:
            case ast.Name(id=name):
                param.annotation = _expression(f"T.{unpassed.pop(name)}")
            case ast.Call(args=args, keywords=keywords):
                fields = [*map(ast.unparse, [*args, *keywords])]
                for layout in (keyword.value for keyword in keywords if keyword.arg == "layout"):
                    fields.append(f"strides={ast.unparse(layout.args[0].slice.upper)}")
                matches.append(f"{param.arg} = T.match_buffer({param.arg}_, {', '.join(fields)})")
                param.arg, param.annotation = f"{param.arg}_", _expression("T.handle")
    return [*(f"{name} = T.{dtype}()" for name, dtype in unpassed.items()), *matches]


def _expression(text):
    return ast.parse(text, mode="eval").body


class _Respeller(ast.NodeTransformer):
    def __init__(self, grid, block):
        self._sizes = {"grid_dim": grid, "block_dim": block, "block_idx": grid, "thread_idx": block}

    def visit_Attribute(self, node):
        node.attr = _RENAMED.get(node.attr, node.attr)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node):
        """A helper cannot return a value, so it stores that in one more parameter."""
        self.generic_visit(node)
        if isinstance(last := node.body[-1], ast.Return):
            node.args.args.append(ast.arg("returned"))
            node.body[-1:] = ast.parse(f"returned[0] = {ast.unparse(last.value)}").body
        return node

    def visit_AnnAssign(self, node):
        self.generic_visit(node)
        if not ast.unparse(node.value).startswith("helper"):
            return node
        call, result = node.value, f"{node.target.id}_returned"
        call.args.append(ast.Name(result))
        node.value = _expression(f"{result}[0]")
        lines = [f"{result} = T.alloc_local((1,), {node.annotation.attr!r})", ast.unparse(call)]
        return [*ast.parse("\n".join(lines)).body, node]

    def visit_Assign(self, node):
        """Its parser refuses a tuple of variables or elements as a target."""
        self.generic_visit(node)
        if not isinstance(node.value, ast.Tuple):
            return node
        pairs = list(enumerate(zip(node.targets[0].elts, node.value.elts, strict=True)))
        lines = [f"held{node.lineno}_{n} = {ast.unparse(value)}" for n, (_, value) in pairs]
        lines += [f"{ast.unparse(target)} = held{node.lineno}_{n}" for n, (target, _) in pairs]
        return ast.parse("\n".join(lines)).body

    def visit_Call(self, node):
        self.generic_visit(node)
        name, args = getattr(node.func, "attr", None), node.args
        if name in self._sizes:
            axis, sizes = "xyz".index(args[0].value), self._sizes[name]
            if axis >= len(sizes):
                return _expression(f"T.int32({int(name.endswith('dim'))})")
            text = ast.unparse(sizes[axis]) if name.endswith("dim") else name[:-3] + args[0].value
            return _expression(f'T.cast({text}, "int32")')
        if name in _LARGEST and isinstance(number := ast.literal_eval(args[0]), int | float):
            if abs(number) > _LARGEST[name]:
                return _expression(f"tvm.tirx.const({number}, {name!r})")
        if name == "reinterpret":
            return ast.Call(node.func, [node.keywords[0].value, *args], [])
        if name == "decl_tensor":
            (type,) = node.keywords[0].value.elts
            scope = "local" if isinstance(args[0], ast.Attribute) else "global"
            fields = [*map(ast.unparse, [*type.args, *type.keywords]), f"scope={scope!r}"]
            return _expression(f"T.decl_buffer({', '.join(fields)}, data={ast.unparse(args[0])})")
        return node
