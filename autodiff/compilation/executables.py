"""Some outputs of a traced function, compiled, from Tensors to Tensors."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from autodiff.compilation.deferred_errors import raise_for
from autodiff.compilation.executable_cache import ExecutableCache
from autodiff.compilation.tracing import Traced
from autodiff.compilation.xla import FEW_ELEMENTS, Compiled, is_eager
from autodiff.compilation.xla_faults import compiler_options
from tensor.core.devices import CPU, Device
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.importing import import_array
from tensor.ops.data_types import ASTYPE

_FORWARD, _BACKWARD = 0, 1  # the passes, each of which has its own deferred errors
_address_of = operator.attrgetter("address")


class Executable:
    """The outputs from `start` to `stop`. Inputs that those do not depend on may be left off the end of `inputs`.

    The trace of a reverse-mode derivative gives the function's outputs and then the gradients. Each half is compiled
    alone, and raises only the errors of its own pass.
    """

    def __init__(
        self,
        traced: Traced,
        device: Device,
        inputs: Sequence[Tensor],
        start: int,
        stop: int,
        cache: ExecutableCache | None,
    ) -> None:
        specs = traced.output_specs
        first, last = (sum(spec is not None for spec in specs[:end]) for end in (start, stop))
        passes = [_FORWARD] if stop < len(specs) else [_BACKWARD] if start else [_FORWARD, _BACKWARD]
        passes = [each for each in passes if traced.errors[each]]
        evaluate, unused = jaxpr_as_fun(traced.jaxpr), traced.jaxpr.in_avals[len(inputs) :]

        def function(*arrays: Any) -> list[Any]:
            outputs = evaluate(*arrays, *[jax.numpy.zeros(aval.shape, aval.dtype) for aval in unused])
            statuses = outputs[-2:]
            return outputs[first:last] + [statuses[each] for each in passes]

        self._errors = [traced.errors[each] for each in passes]
        self._zeros = [place for place, spec in enumerate(specs[start:stop]) if spec is None]
        # A small ndarray gets into a call sooner than a new JAX array, but JAX would move it to its default device.
        takes_ndarrays = device == CPU and jax.default_backend() == "cpu"
        small = [(x.shape, x.dtype.dtype) if takes_ndarrays and x.size <= FEW_ELEMENTS else None for x in inputs]
        self._converters = [storage.backend_array if is_small else storage.jax_array for is_small in small]
        self._constants: list[Any] = []
        options = compiler_options(traced.jaxpr.jaxpr)
        if cache is None:
            self._compiled = Compiled(function, small, options)
            return

        def compiler(general: Any, constant_count: int) -> Compiled:
            return Compiled(general, small + [None] * constant_count, options)

        with jax.enable_x64(True):
            avals = traced.jaxpr.in_avals[: len(inputs)]
            self._compiled, self._constants = cache.compile(function, avals, compiler, tuple(small))

    def run(self, inputs: Sequence[Tensor]) -> list[Any]:
        if not is_eager():  # the inputs are constants of a JAX trace, but the caller needs values
            with jax.core.eval_context():
                return self.run(inputs)
        with jax.enable_x64(True):
            results = self._compiled.run(*map(operator.call, self._converters, inputs), *self._constants)
        if self._errors:
            count = len(results) - len(self._errors)
            for status, errors in zip(results[count:], self._errors, strict=True):
                raise_for(np.asarray(status).tolist(), errors)
            results = results[:count]
        taken = set(map(_address_of, inputs))
        outputs: list[Any] = []
        for array in results:
            output = import_array(array.block_until_ready())  # until then it may still be reading the inputs
            address = output.address
            if address in taken and storage.is_on_host(output):  # XLA may hand back an input's buffer, or one twice
                output = ASTYPE(output, output.dtype)
            else:
                taken.add(address)
                storage.make_private(output)
            outputs.append(output)
        for place in self._zeros:
            outputs.insert(place, None)
        return outputs
