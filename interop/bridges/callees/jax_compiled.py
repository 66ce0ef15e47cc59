"""Compiled JAX functions, called from another framework."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autodiff.compilation.xla import Compiled, is_eager
from interop import to_jax, to_numpy
from interop.bridges.callees.callee import Flat, Loans
from interop.bridges.callees.jax_nested import run_nested
from interop.bridges.callees.jax_residuals import Residuals, is_small
from interop.bridges.signature import Arrays, Positions, Spec, jax_narrows, replaced, selected
from interop.bridges.traits import Traits
from interop.bridges.turns import turn

_PLAIN_DTYPES = {"bool", "int8", "uint8", "int16", "int32", "uint32", "float16", "bfloat16", "float32", "complex64"}

Feed = Callable[[Any], Any]


def conjugated(arrays: Arrays) -> list[Any]:
    """JAX's complex cotangents are the conjugates of torch's."""
    return [jnp.conj(array) if jnp.iscomplexobj(array) else array for array in arrays]


def _as_ndarray(array: Any) -> np.ndarray:
    return np.asarray(to_numpy(array), order="C")  # JAX would hand any other order to a thread pool


def feed_for(spec: Spec) -> Feed:
    """How an operand gets into a jitted call. A small ndarray does so four times as fast as a new JAX array."""
    # JAX would narrow a 64-bit ndarray unchecked, and move any ndarray to its default device.
    is_plain = spec.dtype in _PLAIN_DTYPES or (spec.dtype == "float64" and not jax_narrows())
    return _as_ndarray if is_plain and is_small(spec.shape) and jax.default_backend() == "cpu" else to_jax


def compiled(function: Flat, traits: Traits, inputs: Sequence[Spec] = ()) -> Flat:
    """Each call waits for its results, since the caller may overwrite the inputs on its next line.

    If `inputs` are given, the arguments have come through their feeds.
    """
    program = Compiled(function, [spec if feed_for(spec) is _as_ndarray else None for spec in inputs])

    def run(*arguments: Any) -> list[Any]:
        if not is_eager():  # the caller's arrays are constants of a trace, but it needs values
            with jax.core.eval_context():
                return run(*arguments)
        if turn.holds_up_xla:
            return run_nested(program.jitted, arguments)
        outputs = program.run(*arguments)
        for output in outputs:
            output.block_until_ready()
        return outputs

    def run_with_callbacks(*arguments: Any) -> list[Any]:
        with turn.passed_on():
            return run(*arguments)

    return run_with_callbacks if traits.calls_back else run


class Linearization:
    """A forward pass that returns its residuals, and the backward pass that takes them."""

    def __init__(self, function: Flat, traits: Traits, inputs: Sequence[Spec], wanted: Positions) -> None:
        self._function = function
        self._traits = traits
        self._wanted = wanted
        self._feeds = [feed_for(spec) for spec in inputs]
        self._forward = compiled(self._trace_forward, traits, inputs)
        self._backward: dict[Positions, Flat] = {}

    def _linearize(self, *inputs: Any) -> tuple[list[Any], Any]:
        primals = selected(inputs, self._wanted)
        return jax.linearize(lambda *new: self._function(*replaced(inputs, self._wanted, new)), *primals)

    def _trace_forward(self, *inputs: Any) -> list[Any]:
        traced, (output_types, linear) = jax.make_jaxpr(self._linearize, return_shape=True)(*inputs)
        self._linear_structure = jax.tree.structure(linear)
        self._residuals = Residuals(traced, len(output_types))
        self._primal_types = [
            jax.ShapeDtypeStruct(array.shape, array.dtype) for array in selected(inputs, self._wanted)
        ]
        self._cotangent_feeds = [feed_for(Spec.of(output)) for output in output_types]
        outputs, carried = self._residuals.forward(inputs)
        self._traits.graph_bytes = max(self._traits.graph_bytes, sum(array.nbytes for array in carried))
        return [*outputs, *carried]

    def _trace_backward(self, seeded: Positions, *arrays: Any) -> list[Any]:
        leaves, cotangents = self._residuals.restore(arrays)
        linear = jax.tree.unflatten(self._linear_structure, leaves)
        # Unlike a cotangent of zeros, leaving an output out cannot turn its infinite derivative into a NaN.
        transposed = jax.linear_transpose(lambda *tangents: selected(linear(*tangents), seeded), *self._primal_types)
        return conjugated(transposed(conjugated(cotangents)))

    def record(self, operands: Arrays, loans: Loans) -> tuple[list[Any], Any]:
        results = self._forward(*map(operator.call, self._feeds, operands))
        count = len(self._cotangent_feeds)
        return results[:count], functools.partial(self._pull_back, results[count:])

    def _pull_back(
        self, carried: list[Any], operands: Arrays, seeded: Positions, cotangents: Arrays, loans: Loans
    ) -> list[Any]:
        backward = self._backward.get(seeded)
        if backward is None:
            backward = self._backward[seeded] = compiled(functools.partial(self._trace_backward, seeded), self._traits)
        arguments = carried.copy()
        for position in self._residuals.needed_inputs:
            arguments.append(to_jax(operands[position]))
        for index, position in enumerate(seeded):
            arguments.append(self._cotangent_feeds[position](cotangents[index]))
        return backward(*arguments)
