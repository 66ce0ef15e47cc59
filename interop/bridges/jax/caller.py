"""Calls from JAX."""

from collections.abc import Callable, Hashable
from typing import Any

import jax

from autodiff.compilation.moved_names import get_opaque_trace_state
from autodiff.compilation.xla import is_eager
from interop.bridges.core.call import Call
from interop.bridges.core.caller import Caller, Result
from interop.bridges.core.programs import Program
from interop.bridges.core.signature import Arrays
from interop.bridges.jax.placement import placed_like
from interop.bridges.jax.primitive import bind, finished, is_compiling
from interop.bridges.jax.pytrees import register_transformers_containers
from interop.conversions import to_jax
from tensor.core.devices import as_device
from tensor.exchange.frameworks.jax.devices import default_device
from tensor.nests.specs import Spec


class JaxCaller(Caller):
    name = "jax"

    def receive(self, array: Any, copy: bool | None = None) -> Any:
        return to_jax(array, copy=copy)

    def is_tracked(self, array: Any) -> bool:
        return isinstance(array, jax.core.Tracer)

    def is_transformed(self, arrays: Arrays) -> bool:
        return not is_eager()

    def call_now(self, call: Call, arrays: Arrays) -> Any:
        return super().call_now(call, finished(arrays))

    def apply(self, call: Call, arrays: Arrays) -> Any:
        call.require_differentiable(call.outputs, call.results)
        if call.results is not None:
            register_transformers_containers()
        return call.nest(bind(call, arrays))

    def received(self, program: Program, outputs: Arrays, operands: Arrays) -> list[Any]:
        return placed_like(program, outputs, operands)

    def spec_of(self, array: Any) -> Spec:
        """Where a traced array will be is not known yet. Unless it is committed, that is the default device."""
        (values,) = self.samples([array])
        return Spec.of(array, as_device(default_device() if values is None else values.device))

    def samples(self, arrays: Arrays) -> list[Any]:
        values = list(map(self._concrete, arrays))
        with jax.core.eval_context():
            return [None if value is None else finished([value])[0] for value in values]

    def present_trace(self) -> Hashable:
        return get_opaque_trace_state() if is_compiling() else None

    def hidden_devices(self, arrays: Arrays) -> Hashable:
        return default_device(), *[getattr(self._concrete(array), "device", None) for array in arrays]

    def _concrete(self, array: Any) -> Any:
        return array.to_concrete_value() if self.is_tracked(array) else array

    def outside_transforms(self, work: Callable[[], Result], arrays: Arrays) -> Result:
        with jax.core.eval_context():
            return work()


CALLER = JaxCaller()
