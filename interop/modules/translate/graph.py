"""What a trace consists of: values, and the nodes that compute them. No node changes a value in place."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from autodiff.guards.fingerprints import fingerprint
from interop.modules.translate import private
from interop.modules.translate.errors import Line

# A node's op is one of ATen's, a function written in JAX, or one of these.
CONSTANT = "constant"  # (a real tensor)
IDENTITY = "identity"  # (value)
STOP_GRADIENT = "stop_gradient"  # (value)
STRAIGHT_THROUGH = "straight_through"  # (the value to give, the value whose gradient it takes)
NO_DERIVATIVE = "no_derivative"  # (value, why differentiating it raises)

SCATTER = torch.ops.prims.as_strided_scatter.default  # a write through a view; ATen's op has another derivative

_numbers = itertools.count()


@dataclass(eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: Any  # torch's, or None for a random key
    node: Node | None = field(default=None, repr=False)  # None for an input
    is_constant: bool = False  # it depends on no input
    is_active: bool = False  # a derivative can reach an input from it

    @property
    def is_inexact(self) -> bool:
        return self.dtype is not None and (self.dtype.is_floating_point or self.dtype.is_complex)


class Node:
    """`results` has the shape and dtype of each output, or None where the op returns no tensor."""

    def __init__(
        self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any], line: Line = None
    ) -> None:
        self.op, self.args, self.kwargs, self.line = op, tuple(args), kwargs, line
        self.number = next(_numbers)  # a node's operands come from nodes with lower numbers
        self.operands: list[Value] = instances_in((args, kwargs), Value)
        self.outputs = [None if each is None else Value(tuple(each.shape), each.dtype, self) for each in results]
        is_constant = all(operand.is_constant for operand in self.operands)
        is_active = op != STOP_GRADIENT and any(operand.is_active for operand in self.operands)
        for output in filter(None, self.outputs):
            output.is_constant, output.is_active = is_constant, is_active and output.is_inexact

    def arguments(self, replace: Callable[[Value], Any]) -> tuple[Any, Any]:
        """`args` and `kwargs`, with something else in place of each operand."""
        return mapped(replace, (self.args, self.kwargs), Value)


def computed(op: Any, *args: Any, shape: Sequence[int] | None = None, dtype: Any = None) -> Value:
    """The output of a new node. By default it is like the first argument."""
    like = Value(args[0].shape if shape is None else tuple(shape), dtype or args[0].dtype)
    (output,) = filter(None, Node(op, args, {}, [like]).outputs)
    return output


def filled(like: Any, number: Any) -> Value:
    node = Node(torch.ops.aten.full.default, (list(like.shape), number), {"dtype": like.dtype}, [like])
    (output,) = filter(None, node.outputs)
    return output


def stopped(value: Value) -> Value:
    return computed(STOP_GRADIENT, value) if value.is_active else value


def with_gradient_of(value: Value, other: Value) -> Value:
    return computed(STRAIGHT_THROUGH, stopped(value), other) if other.is_active else stopped(value)


def nodes_behind(values: Iterable[Value], known: Container[Value] = ()) -> list[Node]:
    """Those that have to run to get `values` from the inputs and what is `known`, in order."""
    found: set[Node] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.node is not None and value.node not in found and value not in known:
            found.add(value.node)
            pending += value.node.operands
    return sorted(found, key=lambda node: node.number)


def are_same(*functions: tuple[Sequence[Value], Sequence[Value]]) -> bool:
    """Whether each computes its outputs from its own inputs, and all do by the same ops."""
    numbers: dict[str, int] = {}

    def names_of(inputs: Sequence[Value], outputs: Sequence[Value]) -> tuple[Any, ...]:
        names: dict[Value | None, Any] = {value: ("input", place) for place, value in enumerate(inputs)}
        for node in nodes_behind(outputs):
            arguments = node.arguments(lambda operand: names.get(operand, id(operand)))
            text = repr((node.op, mapped(fingerprint, arguments, torch.Tensor)))
            number = numbers.setdefault(text, len(numbers))
            names.update({output: (number, place) for place, output in enumerate(node.outputs)})
        return tuple(map(names.get, outputs))

    return len({names_of(*function) for function in functions}) == 1


def fold(values: Sequence[Value]) -> list[torch.Tensor]:
    """Has torch compute constant values."""
    known: dict[Value | None, Any] = {}
    with private.without_dispatch_modes(), private.without_function_modes(), torch.autocast("cpu", enabled=False):
        for node in nodes_behind(values):
            args, kwargs = node.arguments(lambda operand: known[operand].resolve_conj().resolve_neg().contiguous())
            if node.op in (torch.ops.aten.as_strided.default, SCATTER):
                args = (args[0].clone(), *args[1:])  # their offsets count from the start of the storage
            result = args[0] if isinstance(node.op, str) else node.op(*args, **kwargs)
            known.update(zip(node.outputs, as_list(result), strict=True))
        return [known[value].detach().resolve_conj().resolve_neg().clone() for value in values]


def as_list(result: Any) -> list[Any]:
    """The outputs of an op, which may return one, several, or lists of them."""
    return [item for part in result for item in as_list(part)] if isinstance(result, list | tuple) else [result]


def mapped(function: Callable[[Any], Any], arguments: Any, kind: Any) -> Any:
    """An op's arguments, with `function` applied to those of one kind."""
    if isinstance(arguments, kind):
        return function(arguments)
    if isinstance(arguments, list | tuple):
        items = [mapped(function, item, kind) for item in arguments]
        return items if isinstance(arguments, list) else tuple(items)
    if isinstance(arguments, dict):
        return {name: mapped(function, item, kind) for name, item in arguments.items()}
    return arguments


def instances_in(arguments: Any, kind: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, arguments, kind)
    return found
