"""Which indices are in range whatever the arguments, and so need no check."""

import math

import torch

from interop.modules.translate import graph, private
from interop.modules.translate.graph import Node, Value
from interop.modules.translate.schemas import by_name

# The last result of each is a position along `dim`.
_SEARCHES = frozenset({"argmax", "argmin", "max", "min", "sort", "topk", "kthvalue", "cummax", "cummin"})
# Each element of the result is one of the first operand's.
_REARRANGEMENTS = frozenset(
    {"alias", "as_strided", "clone", "detach", "expand", "permute", "repeat", "select", "slice", "squeeze", "t"}
    | {"transpose", "unsqueeze", "view", "_unsafe_view", "reshape", "flip", graph.IDENTITY}
)


def is_surely_between(index: Value, start: int, stop: int) -> bool:
    if index.is_constant and all(map(_name_of, graph.nodes_behind([index]))):
        with private.without_dispatch_modes(), private.without_function_modes():
            numbers = graph.fold([index])[0].long()
            return bool(((start <= numbers) & (numbers < stop)).all())
    while (
        index.node is not None and _name_of(index.node) in _REARRANGEMENTS and index.dtype is index.node.args[0].dtype
    ):
        index = index.node.args[0]
    node = index.node
    if node is not None and _name_of(node) == "clamp":
        limits = by_name(node.op, node.args, node.kwargs)
        return all(type(limits[end]) is int and start <= limits[end] < stop for end in ("min", "max"))
    if node is None or _name_of(node) not in _SEARCHES or index is not node.outputs[-1] or index.dtype != torch.int64:
        return False
    shape, axis = node.args[0].shape, by_name(node.op, node.args, node.kwargs).get("dim")
    if axis is None and _name_of(node) in ("max", "min"):  # these give a value, and no position
        return False
    return start <= 0 and (math.prod(shape) if axis is None or not shape else shape[axis]) <= stop


def _name_of(node: Node) -> str | None:
    """None for a function written in JAX, which torch cannot run."""
    if isinstance(node.op, private.OpOverload):
        return node.op.overloadpacket.__name__
    return node.op if isinstance(node.op, str) else None
