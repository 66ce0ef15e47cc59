"""A function of a list of Tensors, traced once and compiled by XLA."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autodiff.custom import Operation
from autodiff.forward import ForwardAccumulator
from autodiff.tape import GradientTape
from tensor.array import Tensor
from tensor.devices import CPU, Device
from tensor.dlpack.dtypes import DType
from tensor.engine import storage
from tensor.engine.backends import TraceBackend
from tensor.engine.promotion import is_floating
from tensor.engine.recording import notify, seen_only_by, thread_state
from tensor.exchange import import_array
from tensor.ops.casting import ASTYPE
from tensor.ops.filling import zeros
from tensor.ops.shapes import RESHAPE

FlatFunction = Callable[[Sequence[Tensor]], Sequence[Tensor | None]]


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    is_weak: bool = False  # a Python scalar


class Trace(TraceBackend):
    """Also knows the Tensors with memory of their own that the function touches."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.read: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.written: list[tuple[weakref.ref, Tensor, Any]] = []
        self.substitutes: dict[int, Any] = {}

    def substitute(self, outer: Tensor, value: Tensor) -> None:
        """From now on `outer`, which the caller keeps alive, stands for the traced `value`, also to recorders."""
        self.substitutes[id(outer)] = self.array_of(value)
        notify(RESHAPE, (value, value.shape), outer)

    def array_of(self, x: Tensor) -> Any:
        if not storage.is_traced(x):
            if id(x) in self.substitutes:
                return self.substitutes[id(x)]
            self.read[id(x)] = x
        return super().array_of(x)

    def note_write(self, x: Tensor) -> None:
        if not storage.is_traced(x):
            self.written.append((weakref.ref(x), storage.alias_of(x), x._key))

    def undo_writes(self) -> bool:
        """Gives the written Tensors that outlive the trace their own elements back. Returns whether there are any."""
        if any(reference() is not None for reference, _, _ in self.written):
            gc.collect()
        survivors = [(x, before, key) for reference, before, key in self.written if (x := reference()) is not None]
        for x, before, key in survivors:
            storage.rebind(x, before)
            x._key = key
        return bool(survivors)


class Program:
    """Among its outputs None stands for zero. Its derivatives are Programs too, traced from the same function."""

    def __init__(self, function: FlatFunction, input_types: Sequence[ArrayType], device: Device) -> None:
        import jax

        self.function = function
        self.input_types = input_types
        self.device = device
        self.output_types: list[ArrayType | None] = []
        self._executables: dict[tuple[int, int], Any] = {}
        self._derivatives: dict[tuple[Any, ...], Program] = {}
        self._x64 = jax.enable_x64

        trace = Trace(device)
        shapes = [jax.ShapeDtypeStruct(kind.shape, kind.dtype.dtype) for kind in input_types]
        previous = thread_state().swap_trace(trace)
        try:
            with self._x64(True), seen_only_by():
                self._jaxpr = jax.make_jaxpr(lambda *tracers: self._stage(trace, tracers))(*shapes)
        finally:
            thread_state().swap_trace(previous)
            wrote_outside = trace.undo_writes()
        if wrote_outside:
            raise TypeError("a jitted function cannot write to a Tensor from outside it; return the new value instead")
        self.has_effects = bool(self._jaxpr.effects)
        self.outer_tensors = [weakref.ref(x) for x in trace.read.values()]  # what it read, and did not make itself

    def _stage(self, trace: Trace, tracers: tuple) -> list[Any]:
        inputs = [
            storage.traced_tensor(tracer, self.device, readonly=True, weak=kind.is_weak)
            for tracer, kind in zip(tracers, self.input_types, strict=True)
        ]
        outputs = self.function(inputs)
        self.output_types = [None if output is None else ArrayType(output.shape, output.dtype) for output in outputs]
        return [trace.array_of(output) for output in outputs if output is not None]

    def __call__(self, inputs: Sequence[Tensor], start: int = 0) -> list[Any]:
        """The outputs from number `start` on, as one op that recorders can differentiate."""
        tracked = tuple(map(storage.is_tracked, inputs)) if thread_state().recorders else ()
        if not any(tracked):
            return self._run(inputs, start, len(self.output_types))

        # One trace gives both the outputs and their gradients, so the two agree whatever the function reads.
        reverse = self._derivative(self._reverse, start, tracked)
        types = self.output_types[start:]
        outputs = reverse._run(inputs, 0, len(types))
        present = [place for place, output in enumerate(outputs) if output is not None]

        def vjp(inputs: Any, gradients: Any, _needed: Any) -> list[Any]:
            seeds = [self._or_zeros(gradient, types[place]) for place, gradient in zip(present, gradients, strict=True)]
            return reverse([*inputs, *[seed for seed in seeds if is_floating(seed.dtype)]], len(types))

        def jvp(inputs: Any, tangents: Any) -> list[Any]:
            forward = self._derivative(self._forward, start, tuple(tangent is not None for tangent in tangents))
            pushed = forward([*inputs, *[tangent for tangent in tangents if tangent is not None]])
            return [pushed[place] for place in present]

        recorded = Operation(vjp, jvp).record(inputs, [outputs[place] for place in present])
        for place, output in zip(present, recorded, strict=True):
            outputs[place] = output
        return outputs

    def _or_zeros(self, gradient: Tensor | None, kind: Any) -> Tensor:
        return zeros(kind.shape, dtype=kind.dtype, device=self.device) if gradient is None else gradient

    def _derivative(self, build: Callable[..., Program], start: int, varied: tuple[bool, ...]) -> Program:
        key = (build.__name__, start, varied)
        if key not in self._derivatives:
            self._derivatives[key] = build(start, varied)
        return self._derivatives[key]

    def _reverse(self, start: int, varied: tuple[bool, ...]) -> Program:
        """From the inputs and the gradients of the float outputs, to the outputs and the gradients of the inputs."""

        def function(values: Sequence[Tensor]) -> list[Any]:
            inputs, seeds = values[: len(varied)], values[len(varied) :]
            sources = [x if is_varied else None for x, is_varied in zip(inputs, varied, strict=True)]
            with GradientTape() as tape:
                tape.watch(sources)
                outputs = self.function(inputs)[start:]
            targets = [output for output in outputs if output is not None and is_floating(output.dtype)]
            return [*outputs, *tape.gradient(targets, sources, list(seeds))]

        seed_types = [kind for kind in self.output_types[start:] if kind is not None and is_floating(kind.dtype)]
        return Program(function, [*self.input_types, *seed_types], self.device)

    def _forward(self, start: int, varied: tuple[bool, ...]) -> Program:
        """From the inputs and the tangents of the varied ones, to the tangents of the outputs."""
        places = [place for place, is_varied in enumerate(varied) if is_varied]

        def function(values: Sequence[Tensor]) -> list[Any]:
            inputs, tangents = values[: len(varied)], values[len(varied) :]
            with ForwardAccumulator([inputs[place] for place in places], list(tangents)) as accumulator:
                outputs = self.function(inputs)[start:]
            return accumulator.jvp(list(outputs))

        return Program(function, [*self.input_types, *[self.input_types[place] for place in places]], self.device)

    def _run(self, inputs: Sequence[Tensor], start: int, stop: int) -> list[Any]:
        """Some outputs, unseen by recorders. Inputs that those do not depend on may be left off the end."""
        if (start, stop) not in self._executables:
            self._executables[start, stop] = self._compile(start, stop)
        with self._x64(True):
            arrays = [storage.jax_array(x) for x in inputs]
            results = self._executables[start, stop](*arrays)
        taken = {array.unsafe_buffer_pointer() for array in arrays}
        adopted = iter([self._adopt(result, taken) for result in results])
        return [None if kind is None else next(adopted) for kind in self.output_types[start:stop]]

    def _compile(self, start: int, stop: int) -> Any:
        import jax
        from jax.extend.core import jaxpr_as_fun

        first, last = (sum(kind is not None for kind in self.output_types[:end]) for end in (start, stop))
        evaluate, input_types = jaxpr_as_fun(self._jaxpr), self.input_types

        def compiled(*arrays: Any) -> Any:
            unused = [jax.numpy.zeros(kind.shape, kind.dtype.dtype) for kind in input_types[len(arrays) :]]
            return evaluate(*arrays, *unused)[first:last]

        return jax.jit(compiled)

    def _adopt(self, array: Any, taken: set[int]) -> Tensor:
        """A result as a private, writable Tensor. XLA may hand back an input's buffer, or one buffer twice."""
        result = import_array(array.block_until_ready())  # until then it may still be reading the inputs
        if result.address in taken and self.device == CPU:
            return ASTYPE(result, result.dtype)
        taken.add(result.address)
        storage.make_private(result)
        return result
