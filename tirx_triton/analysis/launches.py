"""Tells each kernel what all of its launches have in common."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.errors import CompileError
from tirx_triton.ir import ops
from tirx_triton.ir.arch import MOST_THREADS
from tirx_triton.ir.types import TENSOR_MAP

SHARED_FIELD = "dynamic_smem_bytes"


class Site:
    """A launch, with what its function knows about the arguments."""

    def __init__(
        self, node: ir.Launch, checked: Sequence[ir.Var], function: Sequence[ir.Node]
    ) -> None:
        self.node = node
        self.checked = checked  # the parameters, unless another function passes them
        definitions = Definitions(function)
        self.origin, self._base = definitions.origin, definitions.base
        self._encodings = [each for each in function if isinstance(each, ir.EncodeTensorMap)]
        self._allocated = [each.tensor for each in function if isinstance(each, ir.Allocate)]

    def shape(self, name: str) -> ir.Dim3 | None:
        if f"{name}.x" not in self.node.fields:
            return None
        x, y, z = (self.origin(self.node.fields[f"{name}.{axis}"]) for axis in "xyz")
        if isinstance(x, ir.Const) and isinstance(y, ir.Const) and isinstance(z, ir.Const):
            return (x.value, y.value, z.value) if min(x.value, y.value, z.value) > 0 else None
        return None

    def widest_block(self) -> int | None:
        """The constant in a block such as `min(n, 1024)`, which all large problems get."""
        x, *others = (self.origin(self.node.fields[f"block.{axis}"]) for axis in "xyz")
        while isinstance(x, ir.Call) and x.op == "cast":
            x = self.origin(x.args[0])
        if not all(isinstance(each, ir.Const) and each.value == 1 for each in others):
            return None
        operands = map(self.origin, x.args) if isinstance(x, ir.Call) and x.op == "min" else ()
        limits = [each.value for each in operands if isinstance(each, ir.Const)]
        return limits[0] if limits and 0 < limits[0] <= MOST_THREADS else None

    def alignment(self, index: int) -> int:
        origin = self.origin(self.node.args[index])
        return origin.alignment if isinstance(origin, ir.Tensor) and origin in self.checked else 1

    def owner(self, address: ir.Expr) -> ir.Expr | None:
        """The tensor argument or the workspace that an address points into, if that is known."""
        base = self._base(address)
        is_workspace = isinstance(base, ir.Call) and base.op == "alloc_workspace"
        is_tensor = isinstance(base, ir.Tensor) and base in (*self.checked, *self._allocated)
        return base if is_workspace or is_tensor else None

    def encodings(self, index: int) -> list[ir.EncodeTensorMap | None]:
        origin = self.origin(self.node.args[index])
        return [e for e in self._encodings if self.origin(e.descriptor) is origin] or [None]


def sites_of(program: ir.Program) -> Iterable[Site]:
    bodies = {name: list(ir.walk(function.body)) for name, function in program.functions.items()}
    calls = (node for nodes in bodies.values() for node in nodes if isinstance(node, ir.Call))
    called = set(map(ops.callee, calls))
    for name, nodes in bodies.items():
        checked = () if name in called else program.functions[name].params
        relevant = [node for node in nodes if isinstance(node, ir.Stmt | ir.Let)]
        for node in nodes:
            if isinstance(node, ir.Launch):
                yield Site(node, checked, relevant)


def dynamic_shared_bytes(launches: Iterable[ir.Launch]) -> int | None:
    """The most that these ask for. None unless each asks for a constant."""
    sizes = [launch.fields[SHARED_FIELD] for launch in launches if SHARED_FIELD in launch.fields]
    constants = [size.value for size in sizes if isinstance(size, ir.Const)]
    return max(constants, default=0) if len(constants) == len(sizes) else None


def describe_kernels(program: ir.Program) -> None:
    """Fill in what all launches of each kernel agree on, and drop kernels that have none."""
    launches = defaultdict(list)
    for site in sites_of(program):
        node = site.node
        kernel = program.kernels.get(node.kernel)
        if kernel is None:
            raise CompileError(f"the module has no kernel named {node.kernel!r}", node.loc)
        if len(node.args) != len(kernel.params):
            message = f"{kernel.name} takes {len(kernel.params)} arguments, got {len(node.args)}"
            raise CompileError(message, node.loc)
        node.loc = node.loc or kernel.loc
        launches[node.kernel].append(site)
    program.kernels = {name: program.kernels[name] for name in launches}
    for name, sites in launches.items():
        _describe(program.kernels[name], sites)


def _describe(kernel: ir.Kernel, sites: Sequence[Site]) -> None:
    def agreed(name: str) -> ir.Dim3 | None:
        shapes = {site.shape(name) for site in sites}
        return shapes.pop() if len(shapes) == 1 else None

    kernel.block = agreed("block")
    if not any("preferred_cluster.x" in site.node.fields for site in sites):
        kernel.cluster = agreed("cluster")
    alignments, tensor_maps = {}, {}
    for index, param in enumerate(kernel.params):
        if param.type is TENSOR_MAP:
            found = {encoding for site in sites for encoding in site.encodings(index)}
            if len(found) == 1 and (encoding := found.pop()) is not None:
                tensor_maps[param] = encoding
        elif param.type.is_address:
            alignments[param] = min(site.alignment(index) for site in sites)
    kernel.alignments, kernel.tensor_maps = alignments, tensor_maps
