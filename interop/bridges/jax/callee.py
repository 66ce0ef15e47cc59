"""Functions written in JAX. Each program is compiled once."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autodiff.compilation.executable_cache import ExecutableCache
from autodiff.compilation.floats import lift_floats
from interop.bridges.core.callee import Flat, Graph, Recorder, Runner, Traced, TracedCallee
from interop.bridges.core.effects import Effects
from interop.bridges.core.signature import MAX_SIGNATURES, Arrays
from interop.bridges.core.sketch import DIRECTIONS, sketch
from interop.bridges.core.state import StateRef
from interop.bridges.jax.compiled import Linearization, compiled, conjugated, connected, feed_for, types_of
from interop.bridges.jax.residuals import is_key
from interop.conversions import to_jax, to_tensor
from tensor.core.devices import CPU
from tensor.exchange.conversion import descriptor_of
from tensor.nests.specs import Spec
from tensor.nests.splitting import Layout, Positions

# Part of the key under which `jax.jit` and `lax.scan` keep the traces of the functions that they are given.
_epoch_context = jax.make_user_context(0)


def _snapshot(constant: Any) -> Any:
    """A JAX array may share its memory too. A random key or a Ref cannot."""
    if isinstance(constant, jax.Ref) or is_key(constant):
        return constant
    return constant.copy() if isinstance(constant, jax.Array) else np.array(constant)


def _state_of_ref(ref: Any) -> StateRef:
    def save() -> bytes:
        with jax.core.eval_context():
            return np.asarray(ref[...]).tobytes()

    def load(state: bytes) -> None:
        with jax.core.eval_context():
            ref[...] = np.frombuffer(state, ref.dtype).reshape(ref.shape)

    return StateRef(id(ref), save, load)


def _has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def _beside(outputs: Arrays, operands: Arrays) -> list[Any]:
    """JAX computes on its default device even for operands on the host, whose owner expects its results there."""
    devices = [descriptor_of(operand).device for operand in operands]
    home = next((device for device in devices if device.type in ("cuda", "rocm")), CPU)
    return [x if x is None or descriptor_of(x).device == home else to_tensor(x, device=home) for x in outputs]


def _record_beside(record: Recorder, wanted: Positions, operands: Arrays) -> tuple[list[Any], Graph]:
    outputs, graph = record(operands)

    def pull_back(operands: Arrays, seeded: Positions, cotangents: Arrays, is_last: bool) -> list[Any]:
        gradients = graph(operands, seeded, cotangents, is_last)
        return [_beside([gradient], [operands[at]])[0] for gradient, at in zip(gradients, wanted, strict=True)]

    return _beside(outputs, operands), pull_back


class JaxCallee(TracedCallee):
    name = "jax"
    array_type = jax.Array
    connected = staticmethod(connected)
    _epoch = 0

    def own(self, array: Any) -> Any:
        if is_key(array):
            return jax.random.key_data(array)
        return array if isinstance(array, jax.Array) else to_jax(array)

    def zeros_like(self, array: Any) -> Any:
        with jax.core.eval_context():
            return jnp.zeros_like(to_jax(array)).block_until_ready()

    def settings(self) -> Hashable:
        return jax.default_matmul_precision.value, jax.threefry_partitionable.value

    def is_constant(self, array: Any) -> bool:
        return hasattr(array, "todense")

    def unwrap(self, array: Any) -> tuple[Any, Hashable]:
        return (jax.random.key_data(array), jax.random.key_impl(array)) if is_key(array) else (array, None)

    def rewrap(self, array: Any, wrapping: Any) -> Any:
        return array if wrapping is None else jax.random.wrap_key_data(array, impl=wrapping)

    def trace(
        self, function: Callable[..., tuple[list[Any], Layout | None]], inputs: Sequence[Spec], floats: Sequence[float]
    ) -> Traced:
        def trace_with(numbers: Sequence[Any]) -> tuple[Any, Layout | None]:
            layouts = []

            def flat(*arrays: Any) -> list[Any]:
                outputs, layout = function(numbers, *arrays)
                layouts.append(layout)
                return outputs

            with _epoch_context(self._epoch):
                return jax.make_jaxpr(flat)(*types_of(inputs)), layouts[0]

        lifted = lift_floats(trace_with, list(floats)) if floats else None
        traced, layout = trace_with(floats) if lifted is None else (lifted.jaxpr, lifted.aux)
        if any(isinstance(constant, jax.core.Tracer) for constant in traced.consts):
            raise TypeError("a bridged JAX function has captured a tracer in its closure; pass it as an argument")
        outputs = list(map(Spec.of, traced.out_avals))
        state = [_state_of_ref(constant) for constant in traced.consts if isinstance(constant, jax.Ref)]
        if any(spec.is_symbolic for spec in inputs):
            epoch = self._epoch

            def at_any_shape(*arrays: Any) -> list[Any]:
                with _epoch_context(epoch):
                    return function((), *arrays)[0]

            return Traced(jax.jit(at_any_shape, inline=True), inputs, outputs, layout, None, state)
        # Derivatives are compiled later, and must see the closure's arrays as they are now.
        with jax.core.eval_context():
            constants = jax.block_until_ready(list(map(_snapshot, traced.consts)))
        inputs = [*inputs, *map(Spec.of, traced.in_avals[len(inputs) :])]
        return Traced(
            functools.partial(jax.core.eval_jaxpr, traced.jaxpr, constants), inputs, outputs, layout, lifted, state
        )

    def forget_traces(self) -> None:
        self._epoch += 1

    def new_executable_cache(self) -> ExecutableCache:
        return ExecutableCache()

    def runner(self, function: Flat, effects: Effects, inputs: Sequence[Spec], is_derivative: bool) -> Runner:
        run, feeds = compiled(function, effects, inputs), [feed_for(spec) for spec in inputs]
        if _has_accelerator():
            return lambda operands: _beside(run(list(map(operator.call, feeds, operands))), operands)
        return lambda operands: run(list(map(operator.call, feeds, operands)))

    def recorder(self, function: Flat, effects: Effects, inputs: Sequence[Spec], wanted: Positions) -> Recorder:
        record = self._recorder(function, effects, inputs, wanted)
        return functools.partial(_record_beside, record, wanted) if _has_accelerator() else record

    def _recorder(self, function: Flat, effects: Effects, inputs: Sequence[Spec], wanted: Positions) -> Recorder:
        if not any(spec.is_symbolic for spec in inputs):
            return Linearization(function, effects, inputs, wanted).record

        @functools.lru_cache(MAX_SIGNATURES)
        def at_shapes(shapes: tuple[tuple[int, ...], ...]) -> Linearization:
            specs = [spec._replace(shape=shape) for spec, shape in zip(inputs, shapes, strict=True)]
            return Linearization(function, effects, specs, wanted)

        return lambda operands: at_shapes(tuple([tuple(operand.shape) for operand in operands])).record(operands)

    def vjp(self, function: Flat, effects: Effects, primals: Arrays, cotangents: Arrays) -> list[Any]:
        _, pull_back = jax.vjp(function, *primals)
        return conjugated(pull_back(conjugated(cotangents)))

    def jvp(self, function: Flat, effects: Effects, primals: Arrays, tangents: Arrays) -> list[Any]:
        return jax.jvp(function, tuple(primals), tuple(tangents))[1]

    def vmap(
        self, function: Flat, effects: Effects, inputs: Sequence[Spec], outputs: Sequence[Spec], mapped: Positions
    ) -> Flat:
        return jax.vmap(function, tuple(0 if position in mapped else None for position in range(len(inputs))))

    def sketch(self, output: Any, rows: int) -> Any:
        if not isinstance(output, jax.core.Tracer):
            return super().sketch(output, rows)
        values: Any = jax.lax.stop_gradient(output)
        values = (values.real + 2 * values.imag if jnp.iscomplexobj(values) else values).astype(np.float32)
        with jax.default_matmul_precision("highest"):
            return sketch(jnp.nan_to_num(values, nan=0, posinf=0, neginf=0), rows, jnp.asarray(DIRECTIONS))

    def floats_of(self, octets: Any) -> Any:
        return octets.view(np.float32)

    def fail_if(self, flags: Any, fail: Callable[[], None]) -> None:
        jax.debug.callback(lambda values: fail() if np.asarray(values).any() else None, flags)


CALLEE = JaxCallee()
