"""Some outputs of a traced function, compiled, from Tensors to Tensors."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from autodiff.deferred_errors import raise_for
from autodiff.tracing import Traced
from autodiff.xla import FEW_ELEMENTS, jit_with_workspace
from tensor.array import Tensor
from tensor.devices import CPU, Device
from tensor.engine import storage
from tensor.exchange import import_array
from tensor.ops.casting import ASTYPE

_x64: Any = jax.enable_x64


class Executable:
    """The outputs from `start` to `stop`. Inputs that those do not depend on may be left off the end of `inputs`.

    Outputs that stop short of the end are those of a forward pass, and the others those of the last pass.
    """

    def __init__(self, traced: Traced, device: Device, inputs: Sequence[Tensor], start: int, stop: int) -> None:
        types = traced.output_types
        first, last = (sum(kind is not None for kind in types[:end]) for end in (start, stop))
        checked = [0] if stop < len(types) else [1] if start else [0, 1]
        checked = [number for number in checked if traced.errors[number]]
        evaluate, unused = jaxpr_as_fun(traced.jaxpr), traced.jaxpr.in_avals[len(inputs) :]

        def function(*arrays: Any) -> list[Any]:
            outputs = evaluate(*arrays, *[jax.numpy.zeros(aval.shape, aval.dtype) for aval in unused])
            return outputs[first:last] + [outputs[number - 2] for number in checked]

        self._is_on_host = device == CPU
        self._errors = [traced.errors[number] for number in checked]
        self._zeros = [place for place, kind in enumerate(types[start:stop]) if kind is None]
        # A small ndarray gets into a call sooner than a new JAX array, but JAX would move it to its default device.
        takes_ndarrays = self._is_on_host and jax.default_backend() == "cpu"
        self._feeds = [
            storage.backend_array if takes_ndarrays and x.size <= FEW_ELEMENTS else storage.jax_array for x in inputs
        ]
        with _x64(True):
            arrays = [feed(x) for feed, x in zip(self._feeds, inputs, strict=True)]
            self._compiled = jit_with_workspace(function, arrays, _largest_bytes(traced.jaxpr))

    def __call__(self, inputs: Sequence[Tensor]) -> list[Any]:
        with _x64(True):
            results = self._compiled(*[feed(x) for feed, x in zip(self._feeds, inputs)])  # noqa: B905
        if self._errors:
            count = len(results) - len(self._errors)
            for status, errors in zip(results[count:], self._errors, strict=True):
                raise_for(np.asarray(status).tolist(), errors)
            results = results[:count]
        taken = {x.address for x in inputs}
        outputs: list[Any] = [self._adopt(result, taken) for result in results]
        for place in self._zeros:
            outputs.insert(place, None)
        return outputs

    def _adopt(self, array: Any, taken: set[int]) -> Tensor:
        """A result as a private, writable Tensor. XLA may hand back an input's buffer, or one buffer twice."""
        result = import_array(array.block_until_ready())  # until then it may still be reading the inputs
        address = result.address
        if address in taken and self._is_on_host:
            return ASTYPE(result, result.dtype)
        taken.add(address)
        storage.make_private(result)
        return result


def _largest_bytes(jaxpr: Any) -> int:
    avals = [variable.aval for equation in jaxpr.eqns for variable in equation.outvars]
    return max([aval.size * aval.dtype.itemsize for aval in avals if hasattr(aval, "dtype")], default=0)
