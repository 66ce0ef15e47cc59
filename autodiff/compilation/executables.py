"""Some outputs of a traced function, compiled, from Tensors to Tensors."""

from collections.abc import Sequence
from typing import Any

import cython
import jax
import numpy as np
from cython.cimports.tensor.core.devices import is_host
from jax.extend.core import jaxpr_as_fun

from autodiff.compilation.deferred_errors import raise_for
from autodiff.compilation.executable_cache import ExecutableCache
from autodiff.compilation.tracing import Traced
from autodiff.compilation.xla import FEW_ELEMENTS, Compiled, is_eager
from tensor.core.devices import CPU, Device
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.importing import import_array
from tensor.ops.data_types import ASTYPE

_FEW_ELEMENTS = cython.declare(cython.int, FEW_ELEMENTS)
_x64 = cython.declare(object, jax.enable_x64)


class Executable:
    """The outputs from `start` to `stop`. Inputs that those do not depend on may be left off the end of `inputs`.

    Outputs that stop short of the end are those of a forward pass, and the others those of the last pass.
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
        checked = [0] if stop < len(specs) else [1] if start else [0, 1]
        checked = [number for number in checked if traced.errors[number]]
        evaluate, unused = jaxpr_as_fun(traced.jaxpr), traced.jaxpr.in_avals[len(inputs) :]

        def function(*arrays: Any) -> list[Any]:
            outputs = evaluate(*arrays, *[jax.numpy.zeros(aval.shape, aval.dtype) for aval in unused])
            return outputs[first:last] + [outputs[number - 2] for number in checked]

        self._errors = [traced.errors[number] for number in checked]
        self._zeros = [place for place, spec in enumerate(specs[start:stop]) if spec is None]
        # A small ndarray gets into a call sooner than a new JAX array, but JAX would move it to its default device.
        self._takes_ndarrays = device == CPU and jax.default_backend() == "cpu"
        small = [(x.shape, x.dtype.dtype) if self._takes_ndarrays and x.size <= FEW_ELEMENTS else None for x in inputs]
        self._constants: list[Any] = []
        if cache is None:
            self._compiled = Compiled(function, small)
            return

        def compiler(general: Any, constant_count: int) -> Compiled:
            return Compiled(general, small + [None] * constant_count)

        with _x64(True):
            avals = traced.jaxpr.in_avals[: len(inputs)]
            self._compiled, self._constants = cache.compile(function, avals, compiler, tuple(small))

    def __call__(self, inputs: Sequence[Tensor]) -> list[Any]:
        if not is_eager():  # the inputs are constants of a JAX trace, but the caller needs values
            with jax.core.eval_context():
                return self(inputs)
        takes_ndarrays: cython.bint = self._takes_ndarrays
        arrays: list = []
        taken: set = set()
        x: Tensor
        with _x64(True):
            for x in inputs:
                arrays.append(x.ndarray() if takes_ndarrays and x.count() <= _FEW_ELEMENTS else storage.jax_array(x))
                taken.add(_address_of(x))
            results = self._compiled.run(*arrays, *self._constants)
        if self._errors:
            count = len(results) - len(self._errors)
            for status, errors in zip(results[count:], self._errors, strict=True):
                raise_for(np.asarray(status).tolist(), errors)
            results = results[:count]
        outputs: list = [_adopt(result, taken) for result in results]
        for place in self._zeros:
            outputs.insert(place, None)
        return outputs


@cython.cfunc
def _address_of(x: Tensor) -> Any:
    return cython.cast(cython.size_t, x.dl.data) + x.dl.byte_offset


@cython.cfunc
def _adopt(array: Any, taken: set) -> Tensor:
    """A result as a private, writable Tensor. XLA may hand back an input's buffer, or one buffer twice."""
    result: Tensor = import_array(array.block_until_ready())  # until then it may still be reading the inputs
    address = _address_of(result)
    if address in taken and is_host(result.dl.device):
        return ASTYPE(result, result.dtype)
    taken.add(address)
    storage.make_private(result)
    return result
