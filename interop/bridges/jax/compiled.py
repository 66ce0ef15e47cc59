"""Compiled JAX functions, called from another framework."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import partial_eval

from autodiff.compilation.xla import Compiled, is_eager
from interop.bridges.core.callee import Flat, Graph, Runner
from interop.bridges.core.effects import Effects
from interop.bridges.core.locks import this_thread, unlocked
from interop.bridges.core.signature import Arrays, jax_narrows
from interop.bridges.jax.nested import run_nested
from interop.bridges.jax.residuals import Residuals, is_small
from interop.conversions import to_jax, to_numpy
from tensor.core.devices import CPU
from tensor.core.dtypes import DTYPES
from tensor.nests.specs import Spec
from tensor.nests.splitting import Positions, replaced, selected

_PLAIN_DTYPES = {"bool", "int8", "uint8", "int16", "int32", "uint32", "float16", "bfloat16", "float32", "complex64"}

Feed = Callable[[Any], Any]


def conjugated(arrays: Arrays) -> list[Any]:
    """JAX's complex cotangents are the conjugates of torch's."""
    return [jnp.conj(array) if jnp.iscomplexobj(array) else array for array in arrays]


def aval_of(spec: Spec) -> Any:
    """The type that an array has in JAX. Without x64, 64-bit integers narrow, and wider floats are refused."""
    dtype = DTYPES[spec.dtype].numpy
    narrowed = jax.dtypes.canonicalize_dtype(dtype)
    if narrowed != dtype and spec.is_differentiable:
        raise BufferError(
            f"JAX has no {spec.dtype} without x64; call jax.config.update('jax_enable_x64', True), "
            f"or cast the array to {narrowed} before it crosses the bridge"
        )
    return jax.core.ShapedArray(spec.shape, narrowed)


def types_of(specs: Sequence[Spec]) -> list[Any]:
    return [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in map(aval_of, specs)]


def connected(function: Flat, inputs: Sequence[Spec], wanted: Positions, seeded: Positions) -> Positions:
    """The `wanted` inputs whose tangents reach the `seeded` outputs."""

    def push_forward(tangents: list[Any], arrays: list[Any]) -> list[Any]:
        _, linear = jax.linearize(lambda *new: function(*replaced(arrays, wanted, new)), *selected(arrays, wanted))
        return selected(linear(*tangents), seeded)

    types = types_of(inputs)
    with jax.core.eval_context():
        jaxpr = jax.make_jaxpr(push_forward)(selected(types, wanted), types).jaxpr
    _, are_used = partial_eval.dce_jaxpr(jaxpr, [True] * len(seeded))
    return tuple(position for position, is_used in zip(wanted, are_used, strict=False) if is_used)


def _as_ndarray(array: Any) -> np.ndarray:
    """A copy, which the backward pass can use again. JAX would hand any other order than C's to a thread pool."""
    return to_numpy(array).copy()


def feed_for(spec: Spec) -> Feed:
    """How an operand gets into a jitted call. A small ndarray does so four times as fast as a new JAX array."""
    # JAX would narrow a 64-bit ndarray unchecked, and move any ndarray to its default device.
    is_plain = spec.dtype in _PLAIN_DTYPES or (spec.dtype == "float64" and not jax_narrows())
    is_at_home = spec.device == CPU and jax.default_backend() == "cpu"
    return _as_ndarray if is_plain and is_at_home and is_small(spec.shape) else to_jax


class _Shared:
    """Like `Compiled`, on an executable that other traces may have compiled, with this one's constants as inputs."""

    def __init__(self, function: Flat, executables: Any) -> None:
        self._function = function
        self._executables = executables
        self._found: tuple[Compiled, list[Any]] | None = None

    def run(self, *arguments: Any) -> list[Any]:
        if self._found is None:
            types = [jax.ShapeDtypeStruct(argument.shape, argument.dtype) for argument in arguments]
            self._found = self._executables.compile(self._function, types, lambda general, _: Compiled(general))
        return self._found[0].run(*arguments, *self._found[1])

    @functools.cached_property
    def jitted(self) -> Flat:
        return Compiled(self._function).jitted


def compiled(function: Flat, effects: Effects, inputs: Sequence[Spec] = ()) -> Runner:
    """If `inputs` are given, the arguments have come through their feeds."""
    # JAX runs a custom derivative rule only now. If what it reads has changed, later calls must not get this program.
    effects.is_stale |= not effects.still_holds()
    small = [spec[:2] if feed_for(spec) is _as_ndarray else None for spec in inputs]
    program = Compiled(function, small) if effects.executables is None else _Shared(function, effects.executables)
    # The caller may overwrite a shared input on its next line, or read what the function has written.
    waits = effects.are_possible or not small or None in small

    def run(arguments: Arrays) -> list[Any]:
        if not is_eager():  # the caller's arrays are constants of a trace, but it needs values
            with jax.core.eval_context():
                return run(arguments)
        if this_thread.holds_lock or this_thread.is_in_callback:  # XLA's threads may be waiting for this one
            return run_nested(program.jitted, arguments)
        outputs = program.run(*arguments)
        if waits:
            for output in outputs:
                output.block_until_ready()
        return outputs

    return functools.partial(unlocked, run) if effects.are_possible else run


class Linearization:
    """A forward pass that returns its residuals, and the backward pass that takes them."""

    def __init__(self, function: Flat, effects: Effects, inputs: Sequence[Spec], wanted: Positions) -> None:
        self._function = function
        self._effects = effects
        self._wanted = wanted
        self._feeds = [feed_for(spec) for spec in inputs]
        self._forward = compiled(self._trace_forward, effects, inputs)
        self._inputs = inputs
        self._backward: dict[Positions, tuple[Runner, Positions]] = {}

    def _linearize(self, *inputs: Any) -> tuple[list[Any], Any]:
        primals = selected(inputs, self._wanted)
        return jax.linearize(lambda *new: self._function(*replaced(inputs, self._wanted, new)), *primals)

    def _trace_forward(self, *inputs: Any) -> list[Any]:
        traced, (output_types, linear) = jax.make_jaxpr(self._linearize, return_shape=True)(*inputs)
        self._linear_structure = jax.tree.structure(linear)
        self._primal_types = types_of(list(map(Spec.of, selected(inputs, self._wanted))))
        linear_jaxpr = jax.make_jaxpr(operator.call)(linear, *self._primal_types).jaxpr
        self._residuals = Residuals(traced, len(output_types), linear_jaxpr)
        self._cotangent_feeds = [feed_for(Spec.of(output)) for output in output_types]
        outputs, carried = self._residuals.forward(inputs)
        self._effects.graph_bytes = max(self._effects.graph_bytes, sum(array.nbytes for array in carried))
        return [*outputs, *carried]

    def _trace_backward(self, seeded: Positions, used: Positions, *arrays: Any) -> list[Any]:
        leaves, cotangents = self._residuals.restore(arrays)
        linear = jax.tree.unflatten(self._linear_structure, leaves)
        # Unlike a cotangent of zeros, leaving an output out cannot turn its infinite derivative into a NaN.
        transposed = jax.linear_transpose(lambda *tangents: selected(linear(*tangents), seeded), *self._primal_types)
        return conjugated(selected(transposed(conjugated(cotangents)), used))

    def record(self, operands: Arrays) -> tuple[list[Any], Graph]:
        arguments = list(map(operator.call, self._feeds, operands))
        outputs = self._forward(arguments)
        count = len(self._cotangent_feeds)
        kept = outputs[count:]
        for position in self._residuals.needed_inputs:
            kept.append(arguments[position] if self._feeds[position] is _as_ndarray else position)
        return outputs[:count], functools.partial(self._pull_back, kept)

    def _pull_back(self, kept: list[Any], operands: Arrays, seeded: Positions, cotangents: Arrays, _: bool) -> Any:
        """`kept` has what the backward pass takes before its cotangents, but of a large operand only its position."""
        backward, used = self._backward.get(seeded) or self._compile_backward(seeded)
        arguments = [to_jax(operands[value]) if type(value) is int else value for value in kept]
        for index, position in enumerate(seeded):
            arguments.append(self._cotangent_feeds[position](cotangents[index]))
        if len(used) == len(self._wanted):
            return backward(arguments)
        return replaced([None] * len(self._wanted), used, backward(arguments))

    def _compile_backward(self, seeded: Positions) -> tuple[Runner, Positions]:
        wanted = connected(self._function, self._inputs, self._wanted, seeded)
        used = tuple(map(self._wanted.index, wanted))
        self._backward[seeded] = compiled(functools.partial(self._trace_backward, seeded, used), self._effects), used
        return self._backward[seeded]
