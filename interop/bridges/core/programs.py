"""Flat functions of arrays, and their derivatives, which are such functions again.

This is all that a caller knows of a callee. To differentiate a program with respect to its `wanted` operands:

    outputs = run(program.recording(wanted), operands)
    receipt = program.recording(wanted).receipt_among(operands, outputs)
    gradients = run(program.vjp(wanted, seeded), [receipt, *operands, *cotangents of the seeded outputs])
    tangents = run(program.jvp(wanted, seeded), [receipt, *operands, *tangents of the wanted operands])

Complex gradients follow torch's convention.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from interop.bridges.core.callee import Callee, EagerCallee, Flat, Retry, Runner
from interop.bridges.core.effects import Effects
from interop.bridges.core.learning import run_first
from interop.bridges.core.locks import locked
from interop.bridges.core.observation import current
from interop.bridges.core.receipts import FLAG_START, ForwardPass, Receipt, receipt_size, row_receipts
from interop.bridges.core.reruns import drop_idle_generators, rerun
from interop.bridges.core.signature import Arrays
from interop.bridges.core.sketch import SKETCH_BYTES, SKETCH_LENGTH, differs
from interop.conversions import to_numpy
from tensor.core.devices import CPU
from tensor.nests.specs import Spec
from tensor.nests.splitting import Positions, replaced, selected

Derived = TypeVar("Derived")
MAX_DERIVED = 64


def _with_retries(work: Callable[..., Derived], *arguments: Any) -> Derived:
    """Does `work` under the lock, until it no longer asks to start again."""
    while True:
        try:
            return locked(work, *arguments)
        except Retry:
            pass


class Program:
    """A forward pass: running it has its side effects.

    `rows` is the shape of the batch that it stands for, if each row has a receipt of its own.
    """

    is_derivative = False
    returns_receipt = False

    def __init__(
        self,
        name: str,
        callee: Callee,
        effects: Effects,
        function: Flat,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        rows: tuple[int, ...] = (),
    ) -> None:
        self.name = name
        self.callee = callee
        self.effects = effects
        self.function = function  # of the callee's arrays
        self.inputs = tuple(inputs)
        self.rows = rows
        self.set_outputs(outputs)
        self.derivation: tuple[tuple[Any, ...], ...] = ()  # the methods, with their arguments, that led here
        self._derived: dict[Hashable, Any] = {}

    def set_outputs(self, outputs: Sequence[Spec]) -> None:
        self.outputs = tuple(outputs)
        self.int32_outputs = tuple(position for position, spec in enumerate(outputs) if spec.dtype == "int32")
        self.differentiable_outputs = tuple(position for position, spec in enumerate(outputs) if spec.is_differentiable)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def _runner(self) -> Runner:
        return self.callee.runner(self.function, self.effects, self.inputs, self.is_derivative)

    def run(self, operands: Arrays) -> list[Any]:
        """Takes any framework's arrays, and returns the callee's."""
        effects = self.effects
        if not effects.are_possible:
            return self._runner(operands)
        if not effects.is_observed:
            return locked(run_first, effects, self._runner, operands)[0]
        return _with_retries(self._runner, operands)

    # JAX's caches hold a callable parameter of a primitive weakly, and any other for ever.
    __call__ = run

    @cached_property
    def receipt_spec(self) -> Spec:
        return Spec((*self.rows, receipt_size(len(self.outputs), self.effects.state_bytes)), "uint8")

    def recording(self, wanted: Positions) -> "Program":
        """This program, in a form that has a receipt among its operands or outputs."""
        return self._derive(("recording", wanted), lambda: Recording(self, wanted))

    def receipt_among(self, operands: Arrays, outputs: Arrays) -> Any:
        raise NotImplementedError

    def vjp(self, wanted: Positions, seeded: Positions) -> "Pullback":
        return self._derive(("vjp", wanted, seeded), lambda: Pullback(self, wanted, seeded))

    def jvp(self, wanted: Positions, seeded: Positions) -> "Pushforward":
        return self._derive(("jvp", wanted, seeded), lambda: Pushforward(self, wanted, seeded))

    def vectorized(self, mapped: Positions, size: int) -> "Program | None":
        """This program over the leading axis of the `mapped` operands, or None if rows have to run one by one."""
        return self._derive(("vectorized", mapped, size), lambda: self._vectorize(mapped, size, ()))

    def _vectorize(self, mapped: Positions, size: int, rows: tuple[int, ...]) -> "Program | None":
        if not self.effects.seems_pure:
            return None
        inputs = [spec.batched(size) if position in mapped else spec for position, spec in enumerate(self.inputs)]
        outputs = [spec.batched(size) for spec in self.outputs]
        function = self.callee.vmap(self.function, self.effects, inputs, outputs, mapped)
        if function is None:
            return None
        kind = Derivative if self.is_derivative else Program
        return kind(f"vmap({self.name})", self.callee, self.effects, function, inputs, outputs, rows)

    def returning(self, outputs: tuple[Spec, ...]) -> "Program":
        """This program, for a caller that has run it and knows the outputs, which may differ from run to run."""
        if outputs == self.outputs:
            return self
        arguments = self.name, self.callee, self.effects, self.function, self.inputs, outputs
        return self._derive(("returning", outputs), lambda: Program(*arguments))

    def connected(self, wanted: Positions, seeded: Positions) -> Positions:
        """The `wanted` operands, without those that are known not to reach the `seeded` outputs."""
        arguments = self.function, self.inputs, wanted, seeded
        return self._derive(("connected", wanted, seeded), lambda: self.callee.connected(*arguments))

    def _derive(self, how: tuple[Any, ...], make: Callable[[], Derived]) -> Derived:
        try:
            return self._derived[how]
        except KeyError:
            pass
        if len(self._derived) >= MAX_DERIVED:
            self._derived.pop(next(iter(self._derived)), None)
        derived = self._derived[how] = make()
        if isinstance(derived, Program):
            derived.derivation = (*self.derivation, how)
        return derived

    def record(self, operands: Arrays, wanted: Positions, saves_state: bool = True) -> tuple[list[Any], ForwardPass]:
        """Runs the program, and keeps what its derivatives with respect to the `wanted` operands need."""
        recorder = self._derived.get(wanted) or self._derive(wanted, lambda: self._recorder(wanted))
        if self.effects.are_possible:
            return _with_retries(self._record_with_state, recorder, operands, wanted, saves_state)
        outputs, graph = recorder(operands)
        return outputs, ForwardPass(self.function, wanted, graph)

    def _recorder(self, wanted: Positions) -> Callable[[Arrays], tuple[list[Any], Any]]:
        if wanted:
            return self.callee.recorder(self.function, self.effects, self.inputs, wanted)
        floats = tuple(position for position, spec in enumerate(self.inputs) if spec.is_differentiable)
        if self.callee.is_traced or not floats:
            runner = self._runner
            return lambda operands: (runner(operands), None)
        # A torch module may compute something else when no graph is built, and a rerun has to match this run.
        recorder = self._recorder(floats)
        return lambda operands: (recorder(operands)[0], None)

    def _record_with_state(
        self, recorder: Any, operands: Arrays, wanted: Positions, saves_state: bool
    ) -> tuple[list[Any], ForwardPass]:
        effects = self.effects
        if effects.is_observed:
            state = effects.save_state() if saves_state else {}
            outputs, graph = recorder(operands)
        else:
            (outputs, graph), state = run_first(effects, recorder, operands)
        if state:
            drop_idle_generators(effects, state)
        forward_pass = ForwardPass(self.function, wanted, graph)
        forward_pass.state, forward_pass.numbers_hash = state, effects.numbers_hash()
        if effects.weights:
            forward_pass.fingerprint = effects.weights.fingerprint()
        if not self.rows:
            forward_pass.sketch = b"".join([self.callee.sketch_bytes(output) for output in outputs])
        return outputs, forward_pass

    def pull_back(
        self, forward_pass: ForwardPass, operands: Arrays, seeded: Positions, cotangents: Arrays, is_last: bool
    ) -> list[Any]:
        """The gradients of the pass's wanted operands, from its graph. None stands for an operand that is not used."""
        if not self.effects.are_possible:
            return forward_pass.graph(operands, seeded, cotangents, is_last)
        if self.effects.weights and self.callee.graph_reads_weights:
            locked(self.effects.require_weights, forward_pass.fingerprint)
        return locked(forward_pass.graph, operands, seeded, cotangents, is_last)

    def restricted(self, receipt: Any, operands: Arrays, wanted: Positions, seeded: Positions) -> Flat:
        """The function from the `wanted` operands to the `seeded` outputs, for a rerun of the receipt's pass."""
        callee = self.callee

        def function(*values: Any) -> list[Any]:
            inputs = replaced(operands, wanted, values)
            if self.is_derivative or not self.effects.are_possible:
                return selected(self.function(*inputs), seeded)
            if isinstance(callee, EagerCallee):
                outputs = self.function(*map(callee.copy, inputs))
                if current.observation is not None:  # now, since what the backward pass logs should stay
                    current.observation.restore_objects()
            else:
                outputs = self.function(*inputs)
            self._check_rerun(receipt, outputs)
            return selected(outputs, seeded)

        return function

    def _check_rerun(self, receipt: Any, outputs: Arrays) -> None:
        callee = self.callee
        if len(outputs) != len(self.outputs):
            self._refuse_rerun()
        expected = callee.floats_of(receipt[..., FLAG_START : FLAG_START + 4 + SKETCH_BYTES * len(outputs)])
        is_coarse = any("float16" in spec.dtype or "float8" in spec.dtype for spec in (*self.inputs, *self.outputs))
        is_coarse |= self.effects.has_short_floats
        for position, output in enumerate(outputs):
            start = 1 + position * SKETCH_LENGTH
            actual = callee.sketch(output, len(self.rows))
            flags = differs(actual, expected[..., start : start + SKETCH_LENGTH], is_coarse) & (expected[..., 0] == 1)
            callee.fail_if(flags, self._refuse_rerun)

    def _refuse_rerun(self) -> None:
        self.effects.is_stale = True
        raise RuntimeError(
            f"{self.effects.name} had to run again for this derivative, and gave another result. It depends on "
            "something that has changed since the forward pass, or on a source of randomness that the bridge cannot "
            "rewind: pass that in as an argument."
        )


class Recording(Program):
    """A forward pass that keeps its graph for the `wanted` operands, and returns a receipt after its outputs."""

    returns_receipt = True

    def __init__(self, plain: Program, wanted: Positions) -> None:
        outputs = [*plain.outputs, plain.receipt_spec]
        super().__init__(plain.name, plain.callee, plain.effects, plain.function, plain.inputs, outputs)
        self.plain = plain
        self.wanted = wanted
        self.receipt_bytes = plain.receipt_spec.shape[-1]

    def run(self, operands: Arrays, size: int | None = None, origin: Any = None) -> list[Any]:
        """Without a `size`, the receipt has room for all the state. It keeps `origin` alive, with the pass."""
        outputs, forward_pass = self.plain.record(operands, self.wanted, not self.plain.rows)
        forward_pass.origin = origin
        if not self.plain.rows:
            outputs.append(forward_pass.to_array(size))
            return outputs
        rows = self.plain.rows
        sketches = [np.zeros((*rows, 0), np.float32)]
        if self.effects.are_possible:
            sketches += [to_numpy(self.callee.sketch(output, len(rows)), device=CPU) for output in outputs]
        outputs.append(row_receipts(forward_pass, np.concatenate(sketches, -1), self.receipt_bytes))
        return outputs

    def run_and_keep(self, operands: Arrays) -> list[Any]:
        """For a caller that will copy the receipt, which therefore cannot keep the graph alive."""
        if self.plain.rows:
            return self.run(operands)
        outputs, forward_pass = self.plain.record(operands, self.wanted, self.effects.state_bytes > 0)
        if self.wanted:
            self.effects.kept_graphs.keep(forward_pass, self.effects.graph_bytes)
        outputs.append(np.frombuffer(forward_pass.to_bytes(self.receipt_bytes), np.uint8))
        return outputs

    def receipt_among(self, operands: Arrays, outputs: Arrays) -> Any:
        return outputs[-1]

    def recording(self, wanted: Positions) -> "Recording":
        return self

    def vjp(self, wanted: Positions, seeded: Positions) -> "Pullback":
        return self.plain.vjp(wanted, seeded)

    def jvp(self, wanted: Positions, seeded: Positions) -> "Pushforward":
        return self.plain.jvp(wanted, seeded)

    def _vectorize(self, mapped: Positions, size: int, rows: tuple[int, ...]) -> "Recording | None":
        """No graph is kept: a batch's would not give each row's own gradient."""
        batch = self.plain._vectorize(mapped, size, (size, *self.plain.rows))
        if batch is None:
            return None
        batch.derivation = (*self.derivation, ("vectorized", mapped, size), ("without_receipt",))
        return Recording(batch, ())

    def without_receipt(self) -> Program:
        """A step of a `derivation`."""
        return self.plain


class Derivative(Program):
    """A program whose first operand is a receipt. It reruns that forward pass, without its side effects."""

    is_derivative = True

    def run(self, operands: Arrays) -> list[Any]:
        receipt = Receipt(operands[0])
        return self._run_on(receipt, self.effects.kept_graphs.take(receipt.ticket), operands)

    def _run_on(self, receipt: Receipt, kept: ForwardPass | None, operands: Arrays) -> list[Any]:
        if not self.effects.are_possible:
            return self._runner(operands)
        return _with_retries(rerun, self.effects, receipt, self._runner, operands)

    @cached_property
    def receipt_spec(self) -> Spec:
        return self.inputs[0]

    def receipt_among(self, operands: Arrays, outputs: Arrays) -> Any:
        return operands[0]

    def recording(self, wanted: Positions) -> "Derivative":
        return self


class _FirstDerivative(Derivative):
    """Operands: a receipt, the operands of `primal`, then the vectors that its Jacobian is multiplied with."""

    def __init__(
        self, name: str, primal: Program, wanted: Positions, seeded: Positions, vectors: Arrays, outputs: Arrays
    ) -> None:
        self.primal = primal
        self.wanted = wanted
        self.seeded = seeded
        self.first_vector = 1 + len(primal.inputs)
        transform = getattr(primal.callee, name)
        count = len(primal.inputs)

        def function(receipt: Any, *rest: Any) -> list[Any]:
            restricted = primal.restricted(receipt, rest[:count], wanted, seeded)
            return transform(restricted, primal.effects, selected(rest, wanted), rest[count:])

        inputs = [primal.receipt_spec, *primal.inputs, *vectors]
        super().__init__(f"{name}({primal.name})", primal.callee, primal.effects, function, inputs, outputs)


class Pushforward(_FirstDerivative):
    """From tangents of the `wanted` operands to those of the `seeded` outputs."""

    def __init__(self, primal: Program, wanted: Positions, seeded: Positions) -> None:
        tangents, results = selected(primal.inputs, wanted), selected(primal.outputs, seeded)
        super().__init__("jvp", primal, wanted, seeded, tangents, results)


class Pullback(_FirstDerivative):
    """From cotangents of the `seeded` outputs to those of the `wanted` operands. Uses the pass's graph if it can."""

    def __init__(self, primal: Program, wanted: Positions, seeded: Positions) -> None:
        cotangents, results = selected(primal.outputs, seeded), selected(primal.inputs, wanted)
        super().__init__("vjp", primal, wanted, seeded, cotangents, results)

    def _run_on(self, receipt: Receipt, kept: ForwardPass | None, operands: Arrays) -> list[Any]:
        forward_pass = kept or receipt.held_pass()
        if forward_pass is None or forward_pass.graph is None or forward_pass.function is not self.primal.function:
            return super()._run_on(receipt, kept, operands)
        if forward_pass.wanted != self.wanted and not set(self.wanted).issubset(forward_pass.wanted):
            return super()._run_on(receipt, kept, operands)
        primals, cotangents = operands[1 : self.first_vector], operands[self.first_vector :]
        gradients = self.primal.pull_back(forward_pass, primals, self.seeded, cotangents, kept is not None)
        if forward_pass.wanted != self.wanted:
            gradients = [gradients[forward_pass.wanted.index(position)] for position in self.wanted]
        for place, gradient in enumerate(gradients):
            if gradient is None:
                gradients[place] = self.callee.zeros_like(primals[self.wanted[place]])
        return gradients
