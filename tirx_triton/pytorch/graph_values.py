"""What a tensor is in the graph that PyTorch is tracing. Generated modules copy these helpers, as
they do those of conversion/support.py, and our own operators import them.
"""

import operator
from typing import Any

import torch

from tirx_triton.pytorch.private import (
    FunctionalTensor,
    HigherOrderOperator,
    _pytorch_internals,
    _storage,
    get_proxy_mode,
    get_proxy_slot,
    statically_known_true,
)

# What Inductor may replace by an operand: always, and given a neutral number.
_COPIES = "clone copy _to_copy device_put repeat constant_pad_nd ceil floor round trunc".split()
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


@_pytorch_internals()
def _value(tensor: Any) -> Any:
    """What the graph holds for it now. A write may have given that another offset."""
    return tensor.from_functional() if isinstance(tensor, FunctionalTensor) else tensor


def _op_name(node: Any) -> str:
    return str(getattr(getattr(node.target, "overloadpacket", None), "__name__", ""))


def _reuses_memory(node: Any) -> bool:
    """Whether it is a view of its first operand, or may update that in place."""
    updates = "scatter" in _op_name(node) or _op_name(node) in ("index_put", "_unsafe_view")
    return updates or getattr(node.target, "is_view", False) or _copies_itself(node)


def _copies_itself(node: Any) -> bool:
    return _op_name(node) == "copy" and node.args[0] is node.args[1]


@_pytorch_internals()
def _allocator(tensor: Any) -> Any:
    """The node whose memory the tensor would have, were all done in place. None with no graph."""
    if (mode := get_proxy_mode()) is None:
        return None
    slot = get_proxy_slot(_value(tensor), mode.tracer, None)
    node = slot and slot.proxy.node
    while node is not None and not _may_vanish(node):
        source = node.args[0] if node.target is operator.getitem else node
        if not _reuses_memory(source):
            break
        node = source.args[0]
    return node


def _is_constant(node: Any, depth: int = 8) -> bool:
    """Whether it follows in a few steps from no input of the graph, as `ones_like(x) / 2` does."""
    if not _op_name(node) or depth == 0:
        return bool(node.op == "get_attr")
    tensors = (n for n in node.all_input_nodes if isinstance(n.meta.get("val"), torch.Tensor))
    return "_like" in _op_name(node) or all(_is_constant(each, depth - 1) for each in tensors)


def _may_vanish(node: Any) -> bool:
    name = _op_name(node)
    if name in _NEUTRAL:
        return any(
            _is_constant(arg) if isinstance(arg, torch.fx.Node) else arg == _NEUTRAL[name]
            for arg in node.args
        )
    if name == "convert_element_type":
        return _op_name(node.args[0]) == name
    if name == "cat":  # of one tensor, or of all its parts
        return len({_storage(part.meta["val"]) for part in node.args[0]}) == 1
    if name == "slice_scatter":
        part, whole = (each.meta["val"].numel() for each in (node.args[1], node))
        return bool(statically_known_true(part == whole))
    return name in _COPIES and not _copies_itself(node)


def _reach(tensor: torch.Tensor) -> Any:
    """How many elements lie from a tensor's first to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * step for size, step in steps)


def _on_its_own(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy to write in its place if the graph makes it a part of a larger one.

    Inductor would make that copy itself, but at an offset that may be stale.
    """
    node = _allocator(tensor)
    whole = node and node.meta.get("val")
    if whole is None or statically_known_true(whole.numel() == tensor.numel()):
        return tensor
    if tensor.is_contiguous():
        return tensor.detach().flip([])
    storage = tensor.new_empty(_reach(tensor) + 1)  # longer, or Inductor would remove the copy
    return storage.as_strided(tensor.shape, tensor.stride()).copy_(tensor.detach())


def _keep_memory(tensor: Any, is_written: bool) -> None:
    """Keep Inductor from giving the tensor the memory of another, or another the tensor's."""
    if (node := _allocator(tensor)) is None:
        return
    is_functional = isinstance(tensor, FunctionalTensor)
    _keep_copy(node, torch.ops.prims.rev if is_functional else torch.ops.aten.flip)
    graph = node.graph

    def create_node(op: str, *args: Any, **kwargs: Any) -> Any:
        if op == "output":  # only now are all of the copies known
            del graph.create_node
            _keep_copies_of_inputs(graph)
        return type(graph).create_node(graph, op, *args, **kwargs)

    if is_written and is_functional:
        graph.create_node = create_node


def _keep_copies_of_inputs(graph: Any) -> None:
    """A call writes an input in place, and a removed copy would then change along with it."""
    stores = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    in_inputs = {store.args[0] for store in stores}
    for node in list(graph.nodes):
        operands = node.all_input_nodes
        if node.target is operator.getitem or _reuses_memory(node):
            if operands[0] in in_inputs:
                in_inputs.add(node)
            operands = operands[1:]
        elif _op_name(node) == "copy":
            operands = [node.args[1]]
        if not in_inputs.isdisjoint(operands):
            if isinstance(node.target, HigherOrderOperator):  # such as one of our calls
                in_inputs.add(node)
            _keep_copy(node, torch.ops.prims.rev)


def _keep_copy(node: Any, flip: Any) -> None:
    """Follow a copy by a flip of no axes, which Inductor does not remove, and fuses with it.

    The copy's source may lie at another offset or alignment, or be another argument.
    """
    if not _may_vanish(node) or [user.args[1:] for user in node.users] == [([],)]:
        return
    value = node.meta["val"]
    if statically_known_true(_reach(value) == value.numel()):  # a flip would close any gaps
        with node.graph.inserting_before(node):
            copy = node.graph.node_copy(node)
        node.target, node.args, node.kwargs = flip.default, (copy, []), {}


def _is_new(tensor: Any) -> bool:
    """Whether its memory comes from `empty`, and so from no value; or there is no graph."""
    node = _allocator(tensor)
    return node is None or "empty" in _op_name(node)


def _nothing_of(tensor: Any) -> Any:
    """An empty view, for a node that must follow the tensor's. Inductor computes a tensor again for
    each call that is given it. And left free, it would put that off until after the node.
    """
    return tensor[:0] if tensor.ndim else tensor
