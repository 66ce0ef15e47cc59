"""How a derivative is declared: once, in Tensor ops, for both modes and every order.

A primitive has one function for each operand, or None for an operand that has no derivative. It takes the gradient `g`
of the result, and returns the gradient of that operand. The names of its other parameters say what the tape must keep:

- an operand or a parameter of the primitive, under the name that the kernel gives it;
- `out`, the result;
- `<operand>_shape`, which keeps no elements alive.

An operand that the caller gave as a Python scalar arrives as one. The tape undoes broadcasting and casts, so a function
may return any shape that the operand broadcasts to, or None for zero. If the primitive has several results, `g` and
`out` are tuples, and `g` has None for a result that the target does not depend on. The function for a `*variadic`
operand gets tuples under its names, and returns a list of gradients.

Complex gradients are torch's: the conjugate of the derivative, times `g`. Forward mode transposes these functions.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from tensor.engine.dispatch import Primitive
from tensor.engine.operators import all_primitives


class Kept(enum.IntEnum):
    """The kinds of value that a rule can ask for."""

    OPERAND = 0
    PARAMETER = 1
    RESULT = 2
    SHAPE = 3
    VARIADIC = 4
    VARIADIC_SHAPES = 5


class Form(enum.IntEnum):
    """What is known of an op beyond its gradient, which lets forward mode take a shorter way."""

    GENERAL = 0
    ELEMENTWISE = 1
    LINEAR = 2
    PRODUCT = 3
    SYMMETRIC = 4


class Partial(NamedTuple):
    """The derivative for one operand. `kept` has a kind and a position among the arguments for each value it needs."""

    function: Callable[..., Any]
    kept: tuple[tuple[int, int], ...]


class Rule(NamedTuple):
    partials: tuple[Partial | None, ...]
    form: Form


RULES: dict[Primitive, Rule | None] = {}  # None for an op that is not differentiable

# Shortcuts for the backward pass, by the gradient function that each stands in for. One declines by returning False.
# An adder adds a sparse gradient into a running total, at a cost that does not grow with the total's size. It takes the
# total, and then the function's arguments.
ADDERS: dict[Callable[..., Any], Callable[..., bool]] = {}
# An overwriter turns `g` into the gradient of the first operand in place, when the pass has no more use for `g`. It
# takes the arguments of the function, which must return a new array.
OVERWRITERS: dict[Callable[..., Any], Callable[..., bool]] = {}

Derivative = Callable[..., Any] | None


def define(primitive: Primitive | str, *gradients: Derivative) -> None:
    """Declares the gradient of each operand."""
    _enter(primitive, gradients, Form.GENERAL)


def define_elementwise(primitive: Primitive | str, *products: Derivative) -> None:
    """Declares `g` times the derivative for each operand, with no conjugate: the op must be holomorphic, or real."""
    _enter(primitive, products, Form.ELEMENTWISE)


def define_linear(primitive: Primitive | str, *transposes: Derivative) -> None:
    """Declares the transposes of an op that is linear in all its differentiable operands together."""
    _enter(primitive, transposes, Form.LINEAR)


def define_product(primitive: Primitive | str, *transposes: Derivative) -> None:
    """Declares the transposes of an op that is linear in each operand while the others are held fixed."""
    _enter(primitive, transposes, Form.PRODUCT)


def define_symmetric(primitive: Primitive | str, gradient: Derivative) -> None:
    """Declares the gradient of a real op whose Jacobian is symmetric, so that the same function gives its tangent."""
    _enter(primitive, (gradient,), Form.SYMMETRIC)


def not_differentiable(*primitives: Primitive | str) -> None:
    """Declares ops whose results are constant almost everywhere, or are not floats."""
    for primitive in primitives:
        RULES[_resolve(primitive)] = None


def rule_for(primitive: Primitive) -> Rule | None:
    if primitive not in RULES:
        raise NotImplementedError(f"{primitive.name} has no derivative; wrap it with autodiff.custom_gradient")
    return RULES[primitive]


def _resolve(primitive: Primitive | str) -> Primitive:
    resolved = all_primitives()[primitive] if isinstance(primitive, str) else primitive
    if resolved in RULES:
        raise ValueError(f"{resolved.name} has a rule already")
    return resolved


def _enter(primitive: Primitive | str, functions: tuple[Derivative, ...], form: Form) -> None:
    primitive = _resolve(primitive)
    if len(functions) != len(primitive.operand_names):
        raise ValueError(f"{primitive.name} needs a function or None for each of {primitive.operand_names}")
    available = _values_of(primitive)
    partials: list[Partial | None] = []
    for function in functions:
        if function is None:
            partials.append(None)
            continue
        names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
        if unknown := set(names) - set(available):
            raise ValueError(
                f"a rule of {primitive.name} asks for {sorted(unknown)}, but there are {sorted(available)}"
            )
        partials.append(Partial(function, tuple(available[name] for name in names)))
    RULES[primitive] = Rule(tuple(partials), form)


def _values_of(primitive: Primitive) -> dict[str, tuple[int, int]]:
    values = {"out": (Kept.RESULT, 0)}
    for position, name in enumerate(primitive.operand_names):
        is_variadic = primitive.is_variadic and name == primitive.operand_names[-1]
        values[name] = (Kept.VARIADIC if is_variadic else Kept.OPERAND, position)
        values[f"{name}_shape"] = (Kept.VARIADIC_SHAPES if is_variadic else Kept.SHAPE, position)
    for position, name in enumerate(primitive.parameter_names, start=-len(primitive.parameter_names)):
        values[name] = (Kept.PARAMETER, position)
    return {name: (int(kind), position) for name, (kind, position) in values.items()}
