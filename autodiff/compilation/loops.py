"""A loop under a trace, as one `lax.scan`. This file knows only values; `loop_derivatives` adds the recorders.

The derivative of a loop is another loop of the same length, whose ops read the Tensors that the first one's body made.
So a loop that may be differentiated also outputs every value of its body, stacked, and in a later loop each of those
Tensors stands for the present row of its stack. JAX drops the stacks that nothing reads.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from autodiff.compilation.deferred_errors import status_of
from autodiff.compilation.moved_names import find_top_trace, set_current_trace
from autodiff.compilation.tracing import Trace
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.backends import ValueCheck
from tensor.engine.batches import all_rows
from tensor.engine.outer_writes import OuterWrites
from tensor.engine.recording import current_trace, traced_by

Step = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], list[Tensor]]]  # (carry, rows) to (carry, outputs)
Stacks = dict[int, tuple[Any, Any]]  # by the id of a tracer of some body: that tracer, and its values in all the steps

_WRITES_OUTSIDE = (
    "under jit the function of scan cannot write to an array from outside it; make that array part of the carry, or "
    "return each step's values as its output"
)


class Loop:
    """`stacks` has the values of the loops that this one is a derivative of, and then its own if it `keeps_values`."""

    def __init__(self, length: int, reverse: bool, stacks: Stacks | None = None) -> None:
        self.length = length
        self.reverse = reverse
        self.stacks = stacks or {}
        self.is_derivative = stacks is not None
        self.keeps_values = False


class _Body(Trace):
    """The trace of one step. An op that is the same in all steps goes to the `parent`, and so runs once."""

    def __init__(self, parent: Trace, parent_in_jax: Any) -> None:
        super().__init__(parent.device)
        self.parent, self.parent_in_jax = parent, parent_in_jax
        self.finished, self.finished_keys = parent.finished, parent.finished_keys
        self.addresses_seen = parent.addresses_seen
        self.writes = OuterWrites(_WRITES_OUTSIDE)
        self.own: dict[int, Any] = {}  # by id, its tracers
        self.hoisted: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()  # what `parent` made
        self.earlier: dict[int, Any] = {}  # by the id of a tracer of an earlier loop, the one that stands for it here

    @contextlib.contextmanager
    def _in_parent(self) -> Iterator[None]:
        with set_current_trace(self.parent_in_jax), traced_by(self.parent):
            yield

    def _varies(self, value: Any) -> bool:
        name = id(storage.backend_array(value)) if type(value) is Tensor and storage.is_traced(value) else None
        return name in self.own or name in self.earlier

    def run(self, primitive: Any, arguments: tuple, scalar_dtype: Any) -> Any:
        if any(map(self._varies, arguments)):
            return super().run(primitive, arguments, scalar_dtype)
        with self._in_parent():
            result = self.parent.run(primitive, arguments, scalar_dtype)
        self.hoisted.update({id(part): part for part in (result if type(result) is tuple else (result,))})
        return result

    def adopt(self, array: Any, primitive: Any, arguments: tuple) -> Tensor:
        result = super().adopt(array, primitive, arguments)
        tracer = storage.backend_array(result)
        # JAX may hand back an operand as it is, and one from outside must not become ours.
        if not any(type(x) is Tensor and not self._varies(x) and self.array_of(x) is tracer for x in arguments):
            self.own[id(tracer)] = tracer
        return result

    def tensor_of(self, tracer: Any) -> Tensor:
        tracer = tracer if id(tracer) in self.own else jnp.copy(tracer)  # for the same reason
        self.own[id(tracer)] = tracer
        return super().tensor_of(tracer)

    def resolved(self, tracer: Any) -> Any:
        if id(tracer) in self.own:
            return tracer
        return self.earlier[id(tracer)] if id(tracer) in self.earlier else self.parent.resolved(tracer)

    def array_of(self, x: Tensor) -> Any:
        if storage.is_traced(x):
            return super().array_of(x)
        with self._in_parent():
            return self.parent.array_of(x)

    def note_write(self, x: Tensor) -> None:
        rows = all_rows(x)
        if not self._varies(rows) and id(rows) not in self.hoisted:  # otherwise the step has made it
            self.writes.add(x)
            self.parent.note_write(x)


def stage(loop: Loop, step: Step, init: list[Tensor], sequences: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The last carry and the stacked outputs. None of the Tensors is batched, and no recorder is active."""
    parent, parent_in_jax = current_trace(), find_top_trace(())
    body = _Body(parent, parent_in_jax)
    scanned = [*map(parent.array_of, sequences), *[parent.resolved(stack) for _, stack in loop.stacks.values()]]
    stacks: Stacks = {}
    emitted: dict[int, Any] = {}  # by id, the tracers that the steps output
    output_names: list[int] = []

    def run_step(carry: list[Any], rows: list[Any]) -> tuple[list[Any], Any]:
        body.own = {id(tracer): tracer for tracer in (*carry, *rows)}
        body.earlier = dict(zip(loop.stacks, rows[len(sequences) :], strict=True))
        stacks.update({id(row): (row, stack) for row, stack in zip(rows, scanned, strict=True)})
        before = [
            storage.traced_tensor(tracer, body.device, readonly=True, weak=storage.is_weak(x))
            for tracer, x in zip(carry, init, strict=True)
        ]
        given = [storage.traced_tensor(row, body.device, readonly=True) for row in rows[: len(sequences)]]
        with traced_by(body):
            after, outputs = (list(map(body.array_of, tensors)) for tensors in step(before, given))
        output_names.extend(map(id, outputs))
        kept = [tracer for name, tracer in body.own.items() if name not in stacks] if loop.keeps_values else []
        emitted.update({id(tracer): tracer for tracer in (*outputs, *kept)})
        status = status_of(body.checks) if body.checks else None
        return list(map(_strongly_typed, after)), (list(emitted.values()), status)

    first = [_strongly_typed(parent.array_of(x)) for x in init]
    try:
        with body.writes:
            last, (values, statuses) = jax.lax.scan(run_step, first, scanned, loop.length, loop.reverse)
    finally:
        parent.finished.update(body.own)
    if body.checks:
        parent.checks += _first_failure(body.checks, statuses[::-1] if loop.reverse else statuses)
    stacked = dict(zip(emitted, map(parent.tensor_of, values), strict=True))
    stacks.update({name: (emitted[name], storage.backend_array(x)) for name, x in stacked.items() if name in body.own})
    if loop.keeps_values:
        loop.stacks = loop.stacks | stacks
    return list(map(parent.tensor_of, last)), [storage.alias_of(stacked[name]) for name in output_names]


def _strongly_typed(array: Any) -> Any:
    """Tensors know which of them are weak. If JAX had to find out, it would trace the step again."""
    return jax.lax.convert_element_type(array, array.dtype) if jax.typeof(array).weak_type else array


def _first_failure(checks: list[ValueCheck], statuses: Any) -> list[ValueCheck]:
    """The checks of a step as checks of the whole loop, given each step's `status_of` them."""
    number, *details = statuses[jnp.argmax(statuses[:, 0] != 0)]
    return [
        check._replace(failed=number == place, details=tuple(details[: len(check.details)]))
        for place, check in enumerate(checks, 1)
    ]
