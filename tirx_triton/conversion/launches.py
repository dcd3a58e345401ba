"""Writes one launch of a Triton kernel: as it runs, and as PyTorch records it."""

from __future__ import annotations

from collections.abc import Iterator

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.conversion import arithmetic, descriptors, dtypes
from tirx_triton.conversion.kernels import DeviceKernel, launched_as
from tirx_triton.conversion.scope import MapStorage, Pointer, Scope
from tirx_triton.errors import CompileError
from tirx_triton.ir.ops import Effect
from tirx_triton.ir.types import TENSOR_MAP, UINT8, Kind

_DEPENDENT = "programmatic_stream_serialization"
_SHARED_BYTES = "dynamic_smem_bytes"
_SHAPES = ("grid", "block", "cluster")
_CLUSTERS = [(size, 1, 1) for size in (1, 2, 4, 8)]


def launch(
    scope: Scope,
    node: ir.Launch,
    kernel: DeviceKernel,
    function: ir.Function,
    definitions: Definitions,
) -> None:
    if kernel.general:  # it is offered to users even where a variant always takes its place
        _arguments(scope, node, kernel.general, function, definitions)
    arguments = _arguments(scope, node, kernel, function, definitions)
    maps = {
        kernel.params[param]: (found.box, "nan" if found.fills_with_nan else "zero")
        for param, found in kernel.descriptors.items()
    }
    written = [n for p, n in kernel.params.items() if p.type.is_address and kernel.writes(p)]
    scope.emit(f"grid = ({', '.join(scope.exact(node.fields[f'grid.{axis}']) for axis in 'xyz')})")
    with scope.block("if _has_blocks(grid)"):
        with scope.block("if traced"):
            scope.emit(f"wrap_triton({kernel.name})", "a triton_op looks for this spelling")
            obstacle, values = next(_untraceable(kernel), ""), ", ".join(arguments.values())
            scope.emit(f"_record('{kernel.name}', grid, {written}, {maps}, {obstacle!r}, {values})")
        targets = ", ".join(arguments[name] for name in written)
        for name, (box, padding) in maps.items():
            arguments[name] = f"_described({arguments[name]}, {box}, '{padding}')"
        passed = list(arguments.values())
        if _DEPENDENT in node.fields:
            passed.append(f"launch_pdl=bool({scope.exact(node.fields[_DEPENDENT])})")
        with scope.block("else"):
            scope.emit(f"_launch({kernel.name}, grid, device, {', '.join(passed)})")
            if written:
                scope.emit(f"_mark_written({targets})")


def _arguments(
    scope: Scope,
    node: ir.Launch,
    kernel: DeviceKernel,
    function: ir.Function,
    definitions: Definitions,
) -> dict[str, str]:
    """Tell `kernel` of the launch. Gives the Python for each parameter."""
    _check_fields(node, kernel, definitions)
    given = dict(zip(kernel.source.params, node.args, strict=False))
    if not kernel.is_launched:
        kernel.is_launched = True
        _order_as_arguments(kernel, given, function, definitions)
    params = kernel.params.items()
    return {name: _argument(scope, kernel, p, given[p], definitions) for p, name in params}


def _order_as_arguments(
    kernel: DeviceKernel,
    given: dict[ir.Var, ir.Expr],
    function: ir.Function,
    definitions: Definitions,
) -> None:
    """TIRx sorts a kernel's parameters by name. Follow the function's; then workspaces, extents."""
    tensors = [param for param in function.params if isinstance(param, ir.Tensor)]
    layouts = (node for tensor in tensors for node in (*tensor.shape, *(tensor.strides or ())))
    order = [*function.params, *(part for node in layouts for part in ir.walk(node))]

    def position(param: ir.Var) -> tuple[int, bool]:
        encoding = kernel.source.tensor_maps.get(param)
        origin = definitions.origin(encoding.data if encoding else given[param])
        if origin in order:
            return order.index(origin), True
        return (len(function.params), False) if param.type.is_address else (len(order), True)

    kernel.params = {param: kernel.params[param] for param in sorted(given, key=position)}


def _check_fields(node: ir.Launch, kernel: DeviceKernel, definitions: Definitions) -> None:
    source = kernel.source
    if source.block is None:
        raise CompileError(
            "Triton compiles a kernel for one block, so its shape must be a constant"
        )
    for field, value in node.fields.items():
        origin = definitions.origin(value)
        constant = origin.value if isinstance(origin, ir.Const) else None
        if field == _SHARED_BYTES:
            if constant is None:
                raise CompileError(
                    "Triton's launcher needs the size of shared memory as a constant"
                )
            kernel.shared_bytes = max(kernel.shared_bytes, constant)
        elif field.partition(".")[0] not in (*_SHAPES, _DEPENDENT) and (field, constant) != (
            "cooperative",
            0,
        ):
            raise CompileError(f"a Triton kernel has no way to carry the launch's {field}")
    if "cluster.x" in node.fields and source.cluster not in _CLUSTERS:
        raise CompileError("Triton's clusters are constant, and have 2, 4 or 8 blocks along x")


def _argument(
    scope: Scope, kernel: DeviceKernel, param: ir.Var, arg: ir.Expr, definitions: Definitions
) -> str:
    if param.type is TENSOR_MAP:
        storage, encoding = scope.value(arg), kernel.source.tensor_maps.get(param)
        if encoding is None or not isinstance(storage, MapStorage):
            raise CompileError(
                f"the tensor map {param.name} must be encoded by one statement, "
                "in the function that launches the kernel"
            )
        kernel.descriptors[param] = descriptors.describe(encoding, definitions)
        return storage.text
    if param.type.is_address:
        pointer = _for_triton(scope.pointer(arg), kernel)
        agrees = kernel.dtypes.setdefault(param, pointer.dtype) is pointer.dtype
        kernel.dtypes[param] = pointer.dtype if agrees else None
        return pointer.text
    number = arithmetic.cast(scope.number(arg), param.type)
    if param.type.kind is Kind.FLOAT:  # the launch rounds a parameter, which may stay symbolic
        is_parameter = arg.type is param.type and isinstance(definitions.origin(arg), ir.Var)
        return (number if is_parameter else arithmetic.settled(number)).text
    carried = arithmetic.cast(arithmetic.settled(number), launched_as(param.type))
    return arithmetic.settled(carried).text


def _for_triton(pointer: Pointer, kernel: DeviceKernel) -> Pointer:
    if pointer.dtype is None or dtypes.triton_has(pointer.dtype, kernel.source.options.capability):
        return pointer
    return Pointer(f"{pointer.text}.view(torch.uint8)", UINT8)


def _untraceable(kernel: DeviceKernel) -> Iterator[str]:
    """Why a graph that holds this launch would give wrong results."""
    for descriptor in kernel.descriptors.values():
        if descriptor.untraceable:
            yield descriptor.untraceable
    if kernel.descriptors and "cp.reduce.async.bulk.tensor" in kernel.ptx:
        yield "AOTInductor would give a tensor map an integer type, and the kernel reduces into it"
    if Effect.AWAITS_PEERS in kernel.effects.of_ops:
        yield "it communicates with other GPUs, and a graph may give it copies of its tensors"
    if kernel.effects.hidden_writes:
        yield "it writes through addresses that are not simply its arguments'"
