"""Runs a function of a list of Tensors once, on JAX's tracers, to get a jaxpr."""

import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autodiff.compilation.deferred_errors import (
    CHECKS,
    GROWING,
    python_arithmetic_fits,
    python_integer_fits,
    status_of,
)
from tensor.core.devices import Device
from tensor.core.dtypes import DTYPES
from tensor.engine import backends, storage
from tensor.engine.array import Tensor, values_of
from tensor.engine.backends import TraceBackend
from tensor.engine.batches import innermost_scope, outside_all_scopes
from tensor.engine.outer_writes import OuterWrites
from tensor.engine.promotion import is_floating
from tensor.engine.recording import notify, opened_recorders, seen_only_by, traced_by
from tensor.nests.specs import Spec
from tensor.ops.manipulation import RESHAPE

FlatFunction = Callable[[Sequence[Tensor]], Sequence[Tensor | None]]  # None stands for zero

WRITES_OUTSIDE = "a jitted function cannot write to an array from outside it; return the new value instead"
_ESCAPED = (
    "this Tensor was computed inside autodiff.scan, and under jit stands for every step at once; "
    "return it in the carry or among the outputs instead of storing it"
)
_LONG_TRACE = 5000  # ops, which XLA takes from several seconds to minutes to compile


class Trace(TraceBackend):
    """Stages ops in JAX. It also notes the Tensors with real memory that the function reads or writes."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.read: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.addresses_seen: set[int] = set()  # of Tensors whose present values went into the program
        self.writes = OuterWrites(WRITES_OUTSIDE)
        self.substitutes: dict[int, Any] = {}  # by the id of a Tensor from outside, its tracer
        self.forward_checks = 0  # how many of `checks` come before the last backward pass
        self.finished: dict[int, Any] = {}  # by id, the tracers of the loop bodies that have been traced
        self.finished_keys: set[Any] = set()  # of the values of those bodies, which no recorder outside has seen
        self.outer_recorders = set(map(id, opened_recorders()))
        self.op_count = 0

    def run(self, primitive: Any, arguments: tuple, scalar_dtype: Any) -> Any:
        """Stages a primitive whose operands are promoted already."""
        self.op_count += 1
        if self.op_count == _LONG_TRACE:
            warnings.warn(
                f"autodiff.jit has traced {_LONG_TRACE} ops, and may take minutes to compile them. It unrolls a Python "
                "loop: write a long one with autodiff.scan, and one over the rows of a batch with autodiff.vmap",
                stacklevel=2,
            )
        return backends.run(primitive, arguments, scalar_dtype)

    def tensor_of(self, tracer: Any) -> Tensor:
        """For a value that was staged other than by a primitive."""
        return storage.traced_tensor(tracer, self.device)

    def resolved(self, tracer: Any) -> Any:
        """What stands for the tracer of a Tensor here."""
        if id(tracer) in self.finished:
            raise RuntimeError(_ESCAPED)
        return tracer

    def require_opened_inside(self, recorder: Any) -> None:
        if id(recorder) in self.outer_recorders:
            raise RuntimeError(
                "this tape or accumulator was opened outside a jitted function, or outside the function of a scan "
                "under jit, and sees that as one op; open another one inside it, or use this one on its result"
            )

    def substitute(self, outer: Tensor, value: Tensor) -> None:
        """From now on `outer`, which the caller keeps alive, stands for the traced `value`, also to recorders."""
        self.substitutes[id(outer)] = self.array_of(value)
        notify(RESHAPE, (value, value.shape), outer)

    def array_of(self, x: Tensor) -> Any:
        if x._key in self.finished_keys:
            raise RuntimeError(_ESCAPED)
        if storage.is_traced(x):
            innermost_scope((x,))  # which refuses a Tensor that is batched outside the trace
            return self.resolved(storage.backend_array(x))
        if id(x) in self.substitutes:
            return self.substitutes[id(x)]
        self.read[id(x)] = x
        return self.xp.asarray(values_of(x).copy())  # JAX's own copy would be staged, and read the source later

    def note_values_read(self, x: Tensor) -> None:
        self.addresses_seen.add(x.address)

    def adopt(self, array: Any, primitive: Any, arguments: tuple) -> Tensor:
        if primitive.name in CHECKS:
            self.checks += CHECKS[primitive.name](array, *self._arrays_of(arguments))
        elif primitive.name == "astype" and storage.is_weak(arguments[0]):
            self.checks += python_integer_fits(array, self.array_of(arguments[0]))
        result = super().adopt(array, primitive, arguments)
        if primitive.name in GROWING and storage.is_weak(result) and array.dtype == np.int64:
            self.checks += python_arithmetic_fits(primitive.name, array, *self._arrays_of(arguments))
        return result

    def _arrays_of(self, arguments: tuple) -> list[Any]:
        return [self.array_of(value) if type(value) is Tensor else value for value in arguments]

    def start_backward_pass(self) -> None:
        self.forward_checks = len(self.checks)

    def note_write(self, x: Tensor) -> None:
        if not storage.is_traced(x):
            self.writes.add(x)


class Traced:
    """The jaxpr of a function, and what else its trace has found.

    The jaxpr returns the outputs that are not None, then the status of the checks up to the last backward pass, then
    that of the others. `errors` has what each of the two may raise.
    """

    def __init__(self, function: FlatFunction, input_specs: Sequence[Spec], device: Device) -> None:
        self.output_specs: list[Spec | None] = []
        self.float_outputs: list[int] = []
        self.errors: list[list[tuple[type[Exception], str]]] = []
        trace = Trace(device)

        def stage(*tracers: Any) -> list[Any]:
            outputs = function(
                [
                    storage.traced_tensor(tracer, device, readonly=True, weak=spec.is_weak)
                    for tracer, spec in zip(tracers, input_specs, strict=True)
                ]
            )
            self.output_specs = [None if x is None else Spec.of(x, device) for x in outputs]
            self.float_outputs = [n for n, x in enumerate(outputs) if x is not None and is_floating(x.dtype)]
            passes = trace.checks[: trace.forward_checks], trace.checks[trace.forward_checks :]
            self.errors = [[(check.error, check.message) for check in checks] for checks in passes]
            return [*[trace.array_of(x) for x in outputs if x is not None], *map(status_of, passes)]

        shapes = [jax.ShapeDtypeStruct(spec.shape, DTYPES[spec.dtype].dtype) for spec in input_specs]
        with trace.writes, jax.enable_x64(True), traced_by(trace), seen_only_by(), outside_all_scopes():
            self.jaxpr = jax.make_jaxpr(stage)(*shapes)
        # The memory that its writes were meant for. `jit` asks the guards whether that was the function's own.
        self.written = [before for _, before, _ in trace.writes.written]
        self.addresses_seen = trace.addresses_seen
        self.outer_tensors = [weakref.ref(x) for x in trace.read.values()]  # what it read, and did not make itself

    def computes_the_same_as(self, other: "Traced") -> bool:
        return str(self.jaxpr) == str(other.jaxpr) and all(map(_are_equal, self.jaxpr.consts, other.jaxpr.consts))


def _are_equal(first: Any, second: Any) -> bool:
    return first is second or np.asarray(first).tobytes() == np.asarray(second).tobytes()
