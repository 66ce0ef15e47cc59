"""The backends other than NumPy: `jax.numpy` under a trace, and the producer's own namespace on a GPU."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DType
from tensor.engine import storage
from tensor.engine.array import Tensor, values_of
from tensor.engine.importing import import_array
from tensor.engine.jax_namespace import jax_namespace
from tensor.engine.recording import current_trace
from tensor.exchange.transfers import library_for


def library_of(xp: Any) -> str:
    """Whose namespace a kernel was given: "numpy", "jax", "torch" or "cupy"."""
    return "numpy" if xp is np else xp.__name__.removeprefix("array_api_compat.").partition(".")[0]


def device_of(array: Any) -> Any:
    """What a kernel passes as `device=` to make an array beside `array`. A tracer has no device, and needs none."""
    return getattr(array, "device", None)


# On traced Python numbers these give a Python number, which is weak: it takes the dtype of the array that it meets.
_PYTHON_OPERATORS = {
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "negative", "positive", "abs"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert", "bitwise_left_shift", "bitwise_right_shift"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
}


class ValueCheck(NamedTuple):
    """An error that a compiled program raises if some of its values are bad."""

    failed: Any  # a traced bool
    error: type[Exception]
    message: str  # with a field for each of the details
    details: tuple[Any, ...] = ()  # at most two traced integers


class TraceBackend:
    """Stages ops in the JAX trace that is under way."""

    def __init__(self, device: Device = CPU) -> None:
        self.xp = jax_namespace()
        self.device = device
        self.checks: list[Any] = []

    def array_of(self, x: Tensor) -> Any:
        if storage.is_traced(x):
            return storage.backend_array(x)
        # A copy, since JAX may keep the constant and read it at any later time.
        return self.xp.array(values_of(x))

    def scalar(self, value: Any, dtype: DType) -> Any:
        return self.xp.asarray(value, dtype=dtype.dtype)

    def dtype(self, dtype: DType) -> Any:
        return dtype.dtype

    def raise_when(self, failed: Any, error: Exception) -> None:
        """Makes the compiled program raise an error like this one if the traced bool `failed` is true."""
        self.checks.append(ValueCheck(failed, type(error), str(error).replace("{", "{{").replace("}", "}}")))

    def note_values_read(self, x: Tensor) -> None:
        """Is called when the values of `x` leave it other than as an operand."""

    def require_opened_inside(self, recorder: Any) -> None:
        """Is called before a tape or an accumulator is used in the trace."""

    def note_write(self, x: Tensor) -> None:
        """Is called before a write replaces the elements of `x` with traced ones."""
        if not storage.is_traced(x):
            raise TypeError("a traced value cannot be written into a Tensor that has memory of its own")

    def adopt(self, array: Any, primitive: Any, arguments: tuple) -> Tensor:
        arrays = [operand for operand in arguments if isinstance(operand, Tensor)]
        is_weak = primitive.name in _PYTHON_OPERATORS and all(map(storage.is_weak, arrays))
        result = storage.traced_tensor(self.xp.asarray(array), self.device, weak=is_weak)
        if primitive.is_view:
            storage.mark_as_view(result, primitive, arguments, result.size > arguments[0].size)
        return result


class ProducerBackend:
    """Computes in the library that owns the memory of `model`, on its device."""

    def __init__(self, model: Tensor) -> None:
        import array_api_compat

        self.model = model
        self.library = library_for(model)
        self.native_model = self.library.adopt(model)
        self.xp = array_api_compat.array_namespace(self.native_model)

    def array_of(self, x: Tensor) -> Any:
        if x is self.model:
            return self.native_model
        if x.device != self.model.device:
            raise ValueError(
                f"the operands are on different devices, {self.model.device} and {x.device}; move one with to_device"
            )
        if x.origin == self.model.origin or self.library.can_adopt(x):
            return self.library.adopt(x)
        return self.library.adopt(library_for(x).transfer(x, x.dtype, x.device))

    def scalar(self, value: Any, dtype: DType) -> Any:
        return self.xp.full((), value, dtype=self.dtype(dtype), device=device_of(self.native_model))

    def dtype(self, dtype: DType) -> Any:
        return getattr(self.xp, dtype.name) if library_of(self.xp) == "torch" else dtype.dtype

    def adopt(self, array: Any, primitive: Any, arguments: tuple) -> Tensor:
        result = storage.on_producer(import_array(array))
        if any(isinstance(operand, Tensor) and storage.starts_within(result, operand) for operand in arguments):
            if not primitive.is_view:
                return self.adopt(self.xp.asarray(array, copy=True), primitive, ())
            storage.mark_as_view(result, primitive, arguments, result.size > arguments[0].size)
        else:
            storage.make_private(result)
        return result


def backend_for(operands: tuple) -> TraceBackend | ProducerBackend:
    arrays = [operand for operand in operands if isinstance(operand, Tensor)]
    trace = current_trace()
    if trace is not None:
        return trace
    if any(map(storage.is_traced, arrays)):
        return TraceBackend()
    return ProducerBackend(next(filter(storage.is_on_producer, arrays)))


def run(primitive: Any, arguments: tuple, scalar_dtype: Any) -> Any:
    """Runs a primitive whose operands are promoted already."""
    count = len(arguments) - len(primitive.parameter_names)
    backend = backend_for(arguments[:count])
    if not isinstance(backend, ProducerBackend):
        return _run_on(backend, primitive, arguments, count, scalar_dtype)
    with backend.library.computing_on(backend.model.device):
        return _run_on(backend, primitive, arguments, count, scalar_dtype)


def _run_on(backend: Any, primitive: Any, arguments: tuple, count: int, scalar_dtype: Any) -> Any:
    arrays = [
        backend.array_of(operand) if isinstance(operand, Tensor) else backend.scalar(operand, scalar_dtype)
        for operand in arguments[:count]
    ]
    parameters = {
        name: backend.dtype(value) if isinstance(value, DType) else value
        for name, value in zip(primitive.parameter_names, arguments[count:], strict=True)
    }
    value = primitive.kernel(backend.xp, *arrays, **parameters)
    if isinstance(value, (tuple, list)):
        return tuple(backend.adopt(part, primitive, arguments) for part in value)
    return backend.adopt(value, primitive, arguments)
