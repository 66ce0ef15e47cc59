"""Carries torch.compile's dynamic shapes through JAX's shape polymorphism, so that one graph serves many sizes."""

import ast
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from interop.bridges.core.programs import Program
from interop.bridges.core.signature import Arrays
from tensor.nests.specs import Spec

_OPERATIONS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": torch.sym_max,
    "min": torch.sym_min,
}


@cache
def _scope() -> Any:
    from jax import export

    return export.SymbolicScope()


@cache
def _symbol(number: int) -> Any:
    from jax import export

    return export.symbolic_shape(f"extent{number}", scope=_scope())[0]


def symbolic_specs(specs: list[Spec]) -> list[Spec]:
    """The specs, with one of JAX's symbols for each of torch's."""
    numbers: dict[str, int] = {}

    def translated(extent: Any) -> Any:
        if str(extent).isdigit():
            return int(extent)
        return _symbol(numbers.setdefault(str(extent), len(numbers)))

    return [spec._replace(shape=tuple(map(translated, spec.shape))) for spec in specs]


def output_shapes(program: Program, operands: Arrays) -> list[tuple[Any, ...]]:
    """The shapes of a program's outputs, in the terms of its operands: integers, or torch's symbols."""
    extents = {
        str(symbol): extent
        for spec, operand in zip(program.inputs, operands, strict=True)
        for symbol, extent in zip(spec.shape, operand.shape, strict=True)
    }
    return [
        tuple(extent if isinstance(extent, int) else _evaluate(_parse(str(extent)), extents) for extent in spec.shape)
        for spec in program.outputs
    ]


@cache
def _parse(expression: str) -> ast.expr:
    """JAX has no public way to evaluate a symbolic extent, but prints it in a documented syntax."""
    return ast.parse(expression.replace("^", "**"), mode="eval").body


def _evaluate(node: Any, extents: dict[str, Any]) -> Any:
    match node:
        case ast.Name(name):
            return extents[name]
        case ast.BinOp(left, operation, right):
            return _OPERATIONS[type(operation)](_evaluate(left, extents), _evaluate(right, extents))
        case ast.UnaryOp(operation, operand):
            return _OPERATIONS[type(operation)](_evaluate(operand, extents))
        case ast.Call(ast.Name(name), arguments):
            return _OPERATIONS[name](*[_evaluate(argument, extents) for argument in arguments])
    return node.value
