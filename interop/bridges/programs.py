"""Flat functions of arrays, and their derivatives, which are such functions again.

This is all that a caller knows of a callee. To differentiate a program with respect to its `wanted` operands:

    outputs = run(program.recording(wanted), operands)
    receipt = program.recording(wanted).receipt_among(operands, outputs)
    gradients = run(program.vjp(wanted, seeded), [receipt, *operands, *cotangents of the seeded outputs])
    tangents = run(program.jvp(wanted, seeded), [receipt, *operands, *tangents of the wanted operands])

Complex gradients follow torch's convention.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

from interop.bridges.callees.callee import Callee, Flat, Loans, PullBack, Runner
from interop.bridges.receipts import HEADER_BYTES, Graph, Receipt, kept_graphs
from interop.bridges.signature import Arrays, Positions, Spec, replaced, selected
from interop.bridges.traits import Traits
from interop.bridges.turns import turn

Derived = TypeVar("Derived")
MAX_DERIVED = 64
_BLANK_RECEIPT = Receipt()


class Program:
    """A forward pass: running it has its side effects."""

    is_derivative = False

    def __init__(
        self, name: str, callee: Callee, traits: Traits, function: Flat, inputs: Sequence[Spec], outputs: Sequence[Spec]
    ) -> None:
        self.name = name
        self.callee = callee
        self.traits = traits
        self.function = function  # of the callee's arrays
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.int32_outputs = tuple(position for position, spec in enumerate(outputs) if spec.dtype == "int32")
        self.differentiable_outputs = tuple(position for position, spec in enumerate(outputs) if spec.is_differentiable)
        self._derived: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def _runner(self) -> Runner:
        return self.callee.runner(self.function, self.traits, self.inputs, self.is_derivative)

    def run(self, operands: Arrays, loans: Loans = None) -> list[Any]:
        """Takes any framework's arrays, and returns the callee's."""
        return self._runner(operands, loans)

    @property
    def receipt_spec(self) -> Spec:
        return Spec((HEADER_BYTES + self.traits.state_bytes,), "uint8")

    def recording(self, wanted: Positions) -> "Recording | Derivative":
        """This program, in a form that has a receipt among its operands or outputs."""
        return self._derived.get(wanted) or self._derive(wanted, lambda: Recording(self, wanted))

    def vjp(self, wanted: Positions, seeded: Positions) -> "Pullback":
        return self._derive(("vjp", wanted, seeded), lambda: Pullback(self, wanted, seeded))

    def jvp(self, wanted: Positions, seeded: Positions) -> "Pushforward":
        return self._derive(("jvp", wanted, seeded), lambda: Pushforward(self, wanted, seeded))

    def vectorized(self, mapped: Positions, size: int) -> "Program | None":
        """This program over the leading axis of the `mapped` operands, or None if rows have to run one by one."""
        return self._derive(("vmap", mapped, size), lambda: self._vectorize(mapped, size))

    def _vectorize(self, mapped: Positions, size: int) -> "Program | None":
        inputs = [spec.batched(size) if position in mapped else spec for position, spec in enumerate(self.inputs)]
        outputs = [spec.batched(size) for spec in self.outputs]
        function = (
            self.callee.vmap(self.function, self.traits, inputs, outputs, mapped) if self.traits.is_pure else None
        )
        if function is None:
            return None
        kind = Derivative if self.is_derivative else Program
        return kind(f"vmap({self.name})", self.callee, self.traits, function, inputs, outputs)

    def _derive(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        try:
            return self._derived[key]
        except KeyError:
            pass
        if len(self._derived) >= MAX_DERIVED:
            self._derived.pop(next(iter(self._derived)), None)
        derived = self._derived[key] = make()
        return derived

    def restricted(self, receipt: Any, operands: Arrays, wanted: Positions, seeded: Positions) -> Flat:
        """The function from the `wanted` operands to the `seeded` outputs, for a rerun of the receipt's pass."""

        def function(*values: Any) -> list[Any]:
            outputs = self.function(*replaced(operands, wanted, values))
            if not self.is_derivative:
                self._check_rerun(receipt, outputs)
            return selected(outputs, seeded)

        return function

    def _require_weights(self, fingerprint: int) -> None:
        if self.traits.weights and fingerprint != self.traits.weights_fingerprint():
            raise RuntimeError(
                f"a weight of {self.name} was modified in place between the forward pass and this derivative; "
                "take the gradient before updating the weights"
            )

    def _check_rerun(self, receipt: Any, outputs: Arrays) -> None:
        magnitude = self.callee.magnitude(outputs)
        if not math.isfinite(magnitude):
            return
        expected = Receipt.from_array(receipt, 0).magnitude
        is_narrow = any("16" in spec.dtype or "float8" in spec.dtype for spec in self.outputs)
        tolerance = 1e-2 if is_narrow else 1e-4  # a rerun may use other kernels, which round differently
        if math.isfinite(expected) and not math.isclose(magnitude, expected, rel_tol=tolerance, abs_tol=1e-6):
            raise RuntimeError(
                f"{self.name} had to run again for this derivative, and gave another result. It depends on something "
                "other than its arguments and torch's random generators: pass that in as an argument."
            )


class Recording(Program):
    """A forward pass that keeps its graph for the `wanted` operands, and returns a receipt after its outputs."""

    def __init__(self, plain: Program, wanted: Positions, is_checked: bool = True) -> None:
        outputs = [*plain.outputs, plain.receipt_spec]
        super().__init__(plain.name, plain.callee, plain.traits, plain.function, plain.inputs, outputs)
        self.plain = plain
        self.wanted = wanted
        self._is_checked = is_checked
        self._needs_turn = bool(self.traits.slots or self.traits.weights)

    @cached_property
    def _record(self) -> Callable[..., Any]:
        return self.callee.recorder(self.function, self.traits, self.inputs, self.wanted)

    def start(self, operands: Arrays, loans: Loans = None) -> tuple[list[Any], Any, Receipt]:
        """The outputs, their `pull_back` and a receipt, for a caller that can hold the graph by itself."""
        if self._needs_turn:
            with turn:
                state = self.traits.save_state()
                outputs, pull_back = self._forward(operands, loans)
                fingerprint = self.traits.weights_fingerprint()
                if pull_back is not None and self.traits.weights and self.callee.graph_reads_weights:
                    pull_back = partial(self._pull_back_if_unchanged, fingerprint, pull_back)
                return outputs, pull_back, Receipt(0, fingerprint, self._magnitude(outputs), state)
        outputs, pull_back = self._forward(operands, loans)
        if self.callee.is_traced:
            return outputs, pull_back, _BLANK_RECEIPT
        return outputs, pull_back, Receipt(0, 0, self._magnitude(outputs))

    def _pull_back_if_unchanged(self, fingerprint: int, pull_back: PullBack, *arguments: Any) -> list[Any]:
        self._require_weights(fingerprint)
        return pull_back(*arguments)

    def _forward(self, operands: Arrays, loans: Loans) -> tuple[list[Any], Any]:
        return self._record(operands, loans) if self.wanted else (self.plain.run(operands, loans), None)

    def _magnitude(self, outputs: Arrays) -> float:
        return self.callee.magnitude(outputs) if self._is_checked else math.nan

    def run(self, operands: Arrays, loans: Loans = None) -> list[Any]:
        outputs, pull_back, receipt = self.start(operands, loans)
        if pull_back is not None:
            ticket = kept_graphs.keep(Graph(self.plain, self.wanted, pull_back, self.traits.graph_bytes))
            receipt = Receipt(ticket, receipt.weights_fingerprint, receipt.magnitude, receipt.state)
        return [*outputs, receipt.to_array()]

    def receipt_among(self, operands: Arrays, outputs: Arrays) -> Any:
        return outputs[-1]

    def recording(self, wanted: Positions) -> "Recording":
        return self

    def vjp(self, wanted: Positions, seeded: Positions) -> "Pullback":
        return self.plain.vjp(wanted, seeded)

    def jvp(self, wanted: Positions, seeded: Positions) -> "Pushforward":
        return self.plain.jvp(wanted, seeded)

    def _vectorize(self, mapped: Positions, size: int) -> "Recording | None":
        """One receipt serves all rows. No graph is kept: a batch's would not give each row's own gradient."""
        batch = self.plain.vectorized(mapped, size)
        return None if batch is None else Recording(batch, (), is_checked=False)


class Derivative(Program):
    """A program whose first operand is a receipt. It reruns that forward pass, without its side effects."""

    is_derivative = True

    def run(self, operands: Arrays, loans: Loans = None) -> list[Any]:
        receipt = Receipt.from_array(operands[0], self.traits.state_bytes)
        return self._run_on(receipt, kept_graphs.take(receipt.ticket), operands, loans)

    def _run_on(self, receipt: Receipt, graph: Graph | None, operands: Arrays, loans: Loans) -> list[Any]:
        self._require_weights(receipt.weights_fingerprint)
        if not self.traits.slots:
            return super().run(operands, loans)
        with turn, self.traits.rewound(receipt.state):
            return super().run(operands, loans)

    @property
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
            return transform(restricted, primal.traits, selected(rest, wanted), rest[count:])

        inputs = [primal.receipt_spec, *primal.inputs, *vectors]
        super().__init__(f"{name}({primal.name})", primal.callee, primal.traits, function, inputs, outputs)


class Pushforward(_FirstDerivative):
    """From tangents of the `wanted` operands to those of the `seeded` outputs."""

    def __init__(self, primal: Program, wanted: Positions, seeded: Positions) -> None:
        tangents, results = selected(primal.inputs, wanted), selected(primal.outputs, seeded)
        super().__init__("jvp", primal, wanted, seeded, tangents, results)


class Pullback(_FirstDerivative):
    """From cotangents of the `seeded` outputs to those of the `wanted` operands. Uses the kept graph if it can."""

    def __init__(self, primal: Program, wanted: Positions, seeded: Positions) -> None:
        cotangents, results = selected(primal.outputs, seeded), selected(primal.inputs, wanted)
        super().__init__("vjp", primal, wanted, seeded, cotangents, results)

    def _run_on(self, receipt: Receipt, graph: Graph | None, operands: Arrays, loans: Loans) -> list[Any]:
        if graph is None or graph.program is not self.primal:
            return super()._run_on(receipt, graph, operands, loans)
        if graph.wanted != self.wanted and not set(self.wanted).issubset(graph.wanted):
            return super()._run_on(receipt, graph, operands, loans)
        first_vector = self.first_vector
        gradients = graph.pull_back(operands[1:first_vector], self.seeded, operands[first_vector:], loans)
        if graph.wanted == self.wanted:
            return gradients
        return [gradients[graph.wanted.index(position)] for position in self.wanted]
