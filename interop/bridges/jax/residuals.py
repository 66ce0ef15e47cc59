"""What a compiled forward pass hands to its backward pass.

Within one computation XLA would fuse most residuals away. Between two, each is a buffer to allocate, fill and pass. So
simple arithmetic is recomputed, constants are compiled in, inputs are passed again, and small arrays travel as one
vector per dtype.
"""

import math
from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal, primitives

from autodiff.compilation.xla import FEW_ELEMENTS
from interop.bridges.core.signature import Arrays

_ARITHMETIC = {
    *("neg", "add", "add_any", "sub", "mul", "div", "square", "integer_pow", "max", "min", "abs", "select_n"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "convert_element_type"),
}
_TRANSCENDENTAL = {"cos", "erf", "exp", "log", "log1p", "logistic", "rsqrt", "sin", "sqrt", "tanh"}
_PRODUCTS = {"dot_general", "conv_general_dilated"}
_FEW_INPUTS = 3  # passing these again costs less than one more result


def is_small(shape: tuple[Any, ...]) -> bool:
    size = math.prod(shape)
    return isinstance(size, int) and size <= FEW_ELEMENTS


def is_key(array: Any) -> bool:
    return isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _compared(linear: Any, operands: Arrays) -> set[Any]:
    """The floats among a linear jaxpr's first operands that it does more with than arithmetic, as a custom rule may."""
    found = set()
    for equation in linear.eqns:
        if equation.primitive is primitives.jit_p:
            found |= _compared(equation.params["jaxpr"].jaxpr, equation.invars)
        elif equation.primitive.name not in _ARITHMETIC | _PRODUCTS:
            found.update(filter(_is_float, equation.invars))
    return {outer for outer, inner in zip(operands, linear.invars, strict=False) if inner in found and _is_float(outer)}


def _is_float(variable: Any) -> bool:
    return not isinstance(variable, Literal) and jnp.issubdtype(variable.aval.dtype, jnp.inexact)


def _recomputable(jaxpr: Any) -> dict[Any, Any]:
    """The equations that cost less to repeat than their results do to carry, by those results."""
    # After a matrix product, the operand of a tanh would have to be carried in place of its result.
    has_products = any(equation.primitive.name in _PRODUCTS for equation in jaxpr.eqns)
    names = _ARITHMETIC if has_products else _ARITHMETIC | _TRANSCENDENTAL
    inputs, found = set(map(id, jaxpr.invars)), {}
    for equation in jaxpr.eqns:
        # The transpose of a weight folds into a product. Any other would slow each op that reads it.
        is_slow = equation.primitive.name == "transpose" and id(equation.invars[0]) not in inputs
        if equation.primitive.name in names and not is_slow:
            found[equation.outvars[0]] = equation
    return found


def _is_packable(variable: Any) -> bool:
    return is_small(variable.aval.shape) and not jnp.issubdtype(variable.aval.dtype, jax.dtypes.extended)


class Residuals:
    """Splits a traced forward pass, whose outputs after the first `output_count` are residuals.

    They are the first operands of the jaxpr `linear`, which the backward pass transposes.
    """

    def __init__(self, traced: Any, output_count: int, linear: Any) -> None:
        jaxpr = traced.jaxpr
        self._traced = traced
        self._outputs, self._residuals = jaxpr.outvars[:output_count], jaxpr.outvars[output_count:]
        self._constants = dict(zip(jaxpr.constvars, traced.consts, strict=True))
        positions = {variable: position for position, variable in enumerate(jaxpr.invars)}
        # XLA rounds according to what surrounds an op, so a value that is recomputed, or computed into a pack, may miss
        # the forward pass's maximum by one bit. The gradient of `max` would then go to no element at all. So masks and
        # indices are carried, and floats that the backward pass may compare are carried by themselves.
        compared = _compared(linear, self._residuals)
        cheap = _recomputable(jaxpr)
        recomputable = {result: each for result, each in cheap.items() if _is_float(result) and result not in compared}
        sources = self._plan(recomputable)
        packs = len(sources) > _FEW_INPUTS or any(variable not in positions for variable in sources)
        if packs:  # then one more small array costs less than the ops that would make it
            sources = self._plan({result: each for result, each in recomputable.items() if not _is_packable(result)})
        self._packs: dict[Any, list[Any]] = defaultdict(list)
        self._alone: list[Any] = []
        self._passed_again: list[Any] = []
        for variable in sources:
            if packs and _is_packable(variable) and variable not in compared:
                self._packs[variable.aval.dtype].append(variable)
            else:
                (self._passed_again if variable in positions else self._alone).append(variable)
        self.needed_inputs = [positions[variable] for variable in self._passed_again]

    def _plan(self, recomputable: dict[Any, Any]) -> list[Any]:
        """Notes the equations that lead to the residuals, and returns the variables that those start from."""
        needed, pending = {}, list(self._residuals)
        while pending:
            variable = pending.pop()
            if not (isinstance(variable, Literal) or variable in needed or variable in self._constants):
                needed[variable] = equation = recomputable.get(variable)
                pending += equation.invars if equation else ()
        self._recomputed = [equation for result, equation in recomputable.items() if result in needed]
        return [variable for variable, equation in needed.items() if equation is None]

    def forward(self, inputs: Arrays) -> tuple[list[Any], list[Any]]:
        """The outputs, and the arrays to carry over."""
        packed = [variable for pack in self._packs.values() for variable in pack]
        jaxpr = self._traced.jaxpr
        debug_info = jaxpr.debug_info.with_unknown_names()
        jaxpr = jaxpr.replace(outvars=[*self._outputs, *packed, *self._alone], debug_info=debug_info)
        values = iter(jax.core.eval_jaxpr(jaxpr, self._traced.consts, *inputs))
        outputs = [jnp.asarray(next(values)) for _ in self._outputs]
        vectors = [jnp.concatenate([jnp.ravel(next(values)) for _ in pack]) for pack in self._packs.values()]
        alone = dict(zip(self._alone, values, strict=True))
        self._key_types = {variable: jax.random.key_impl(key) for variable, key in alone.items() if is_key(key)}
        return outputs, [
            *vectors,
            *[jax.random.key_data(value) if is_key(value) else value for value in alone.values()],
        ]

    def restore(self, arrays: Arrays) -> tuple[list[Any], list[Any]]:
        """The residuals, from the carried arrays and the needed inputs; and the arrays after those."""
        values, remaining = dict(self._constants), iter(arrays)
        for pack in self._packs.values():
            vector, start = next(remaining), 0
            for variable in pack:
                stop = start + variable.aval.size
                values[variable], start = vector[start:stop].reshape(variable.aval.shape), stop
        for variable in self._alone + self._passed_again:
            values[variable] = next(remaining)
            if variable in self._key_types:
                values[variable] = jax.random.wrap_key_data(values[variable], impl=self._key_types[variable])

        def value_of(operand: Any) -> Any:
            return operand.val if isinstance(operand, Literal) else values[operand]

        for equation in self._recomputed:
            values[equation.outvars[0]] = equation.primitive.bind(*map(value_of, equation.invars), **equation.params)
        return list(map(value_of, self._residuals)), list(remaining)
