"""Traces of single ops: what torch decomposes one into, and what its derivative is traced from."""

import functools
from collections.abc import Callable
from typing import Any

from interop.bridges.core.locks import locked
from interop.modules.translate.backward import Trace
from interop.modules.translate.errors import Unsupported
from interop.modules.translate.graph import Node, Value, as_list, nodes_behind
from interop.modules.translate.private import decomposition_table, is_composite
from interop.modules.translate.recorder import Recorder


def trace_of(node: Node) -> Trace:
    """The op alone, with autograd's graph of it."""
    return locked(_traced, node, node.op)


def decomposition_of(node: Node) -> Trace:
    if node.op not in decomposition_table and not is_composite(node.op):
        raise Unsupported("there is no translation of this op")
    return locked(_traced, node, decomposition_table.get(node.op, node.op.decompose))


def _traced(node: Node, function: Callable[..., Any]) -> Trace:
    """The layers of a model repeat the same few calls, so each is traced once."""
    is_whole = function is node.op
    arguments = node.arguments(lambda x: (x.shape, x.dtype, is_whole and x.is_active))
    slot = _slot_for(node.op, is_whole, repr((arguments, [value and value.dtype for value in node.outputs])))
    if not slot:
        try:
            slot.append(_trace(node, function, is_whole))
        except NotImplementedError as error:
            raise Unsupported(str(error).partition("\n")[0].replace("cannot translate", "it needs", 1)) from None
    return slot[0]


@functools.lru_cache(1024)
def _slot_for(*key: Any) -> list[Trace]:
    return []


def _trace(node: Node, function: Callable[..., Any], is_whole: bool) -> Trace:
    recorder = Recorder()
    inputs: list[Value] = []
    leaves: list[Any] = []

    def new_input(operand: Value) -> Any:
        is_key = operand.dtype is None
        inputs.append(recorder.draws.key if is_key else Value(operand.shape, operand.dtype))
        inputs[-1].is_active = is_whole and operand.is_active
        leaves.append(None if is_key else recorder.tensor_for(inputs[-1], is_input=True))
        return leaves[-1]

    args, kwargs = node.arguments(new_input)
    kwargs.pop("key", None)
    with recorder.recording():
        result = function(*args, **kwargs)
        if result is NotImplemented:
            raise NotImplementedError("torch's decomposition of it does not cover these arguments")
        tensors = [each for each, value in zip(as_list(result), node.outputs, strict=True) if value is not None]
        outputs = [recorder.read(tensor) for tensor in tensors]
    for part in nodes_behind(outputs):
        if not is_whole and part.op is node.op and [x.shape for x in part.operands] == [x.shape for x in inputs]:
            raise NotImplementedError("there is no translation of this op")
        part.line = None
    return Trace(recorder, inputs, leaves, outputs, tensors if is_whole else [])
