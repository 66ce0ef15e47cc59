"""Proves that a backward pass is linear in its cotangents, so that its transpose is the forward-mode derivative.

A hook that clips gradients is not linear, and one that adds a decay is not either. What is not known here to be linear
counts as not linear, which costs only forward mode.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

# What is known of a variable. One that depends on the cotangents in any other way is NONLINEAR.
ZERO, LINEAR, INDEPENDENT, NONLINEAR = range(4)

# Linear in all their floating-point operands together.
_ADDITIVE = frozenset(
    {"add", "add_any", "sub", "neg", "select_n", "convert_element_type", "real", "imag", "conj", "complex", "copy"}
    | {"reshape", "squeeze", "transpose", "broadcast_in_dim", "rev", "concatenate", "pad", "slice", "split", "tile"}
    | {"stack", "unstack", "gather", "scatter", "scatter-add", "dynamic_slice", "dynamic_update_slice"}
    | {"reduce_sum", "cumsum", "reduce_window_sum", "fft", "pvary", "reduce_precision"}
)
# Linear in any one of these operands.
_MULTIPLICATIVE = {
    "mul": (0, 1),
    "dot_general": (0, 1),
    "conv_general_dilated": (0, 1),
    "div": (0,),
    "triangular_solve": (1,),
}
# The parameter that has each one's body.
_CALLS = {
    "jit": "jaxpr",
    "in_64_bits": "jaxpr",
    "remat2": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "closed_call": "call_jaxpr",
}


def is_linear(traced: Any, are_cotangents: Sequence[bool]) -> bool:
    inputs = [LINEAR if is_cotangent else INDEPENDENT for is_cotangent in are_cotangents]
    return all(kind in (ZERO, LINEAR) for kind in _kinds_of_outputs(traced, inputs))


def _kinds_of_outputs(traced: Any, inputs: Sequence[int]) -> list[int]:
    jaxpr = getattr(traced, "jaxpr", traced)  # a checkpoint's has no constants around it
    kinds = dict.fromkeys(jaxpr.constvars, INDEPENDENT) | dict(zip(jaxpr.invars, inputs, strict=True))

    def kind_of(variable: Any) -> int:
        if isinstance(variable, Literal):
            return INDEPENDENT if np.any(np.asarray(variable.val)) else ZERO
        return kinds[variable]

    for equation in jaxpr.eqns:
        operands, name = [kind_of(variable) for variable in equation.invars], equation.primitive.name
        if name in _CALLS:
            results = _kinds_of_outputs(equation.params[_CALLS[name]], operands)
        elif name == "cond" and operands[0] in (ZERO, INDEPENDENT):  # as in `jnp.diagonal`, by platform
            branches = [_kinds_of_outputs(branch, operands[1:]) for branch in equation.params["branches"]]
            results = list(map(_kind_of_sum, zip(*branches, strict=True)))
        elif name == "scan":
            results = _kinds_after_scan(equation, operands)
        else:
            results = [_kind_of_result(equation, operands)] * len(equation.outvars)
        kinds.update(zip(equation.outvars, results, strict=True))
    return [kind_of(variable) for variable in jaxpr.outvars]


def _kind_of_result(equation: Any, operands: list[int]) -> int:
    name = equation.primitive.name
    if NONLINEAR in operands:
        return NONLINEAR
    if name in _ADDITIVE and is_inexact(equation.outvars[0]):
        numbers = [kind for kind, variable in zip(operands, equation.invars, strict=True) if is_inexact(variable)]
        return _kind_of_sum(numbers or operands[:1] * (name == "convert_element_type") or [INDEPENDENT])
    places = _MULTIPLICATIVE.get(name, ())
    if any(operands[place] == ZERO for place in places):
        return ZERO
    if LINEAR not in operands:
        return INDEPENDENT
    return LINEAR if operands.count(LINEAR) == 1 and operands.index(LINEAR) in places else NONLINEAR


def _kind_of_sum(kinds: Sequence[int]) -> int:
    return NONLINEAR if LINEAR in kinds and INDEPENDENT in kinds else max(kinds)


def carry_of_scan(equation: Any) -> tuple[int, int]:
    """Its start and end, between the constants and the scanned arrays, which have an axis more than in the body."""
    body = equation.params["jaxpr"]
    end = sum(x.aval.ndim == aval.ndim for x, aval in zip(equation.invars, body.in_avals, strict=True))
    return end - sum(x.aval.ndim == aval.ndim for x, aval in zip(equation.outvars, body.out_avals, strict=True)), end


def _kinds_after_scan(equation: Any, operands: list[int]) -> list[int]:
    start, end = carry_of_scan(equation)
    while True:
        results = _kinds_of_outputs(equation.params["jaxpr"], operands)
        carry = [_kind_of_sum(pair) for pair in zip(operands[start:end], results, strict=False)]
        if carry == operands[start:end]:
            return carry + results[end - start :]
        operands[start:end] = carry


def is_inexact(variable: Any) -> bool:
    return bool(jnp.issubdtype(getattr(variable.aval, "dtype", bool), jnp.inexact))
