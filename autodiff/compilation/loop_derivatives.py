"""A loop under a trace, as recorders and `vmap` see it: one Operation, whose derivatives are loops too.

While the step is traced, a log takes the place of the recorders. A derivative tells a new tape or accumulator of the
logged ops again, in the body of its own loop. So the rules are those of an eager loop, custom gradients and bridges
included, and the user's function does not run again.
"""

from collections.abc import Sequence
from typing import Any

from autodiff.compilation.loops import Loop, Step, stage
from autodiff.rules.table import RULES
from autodiff.tape.batching.axes import moved
from autodiff.tape.forward import ForwardAccumulator
from autodiff.tape.gradient_tape import GradientTape
from autodiff.tape.keys import Key, key_of
from autodiff.tape.operations import Operation
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.batches import Scope, current_scope, innermost_scope
from tensor.engine.promotion import is_floating
from tensor.engine.recording import Recorder, current_trace, notify, seen_only_by, thread_state
from tensor.nests.splitting import replaced, selected
from tensor.ops.creation import FULL_LIKE
from tensor.ops.manipulation import RESHAPE

Tensors = list[Tensor]


def run_loop(loop: Loop, step: Step, init: Tensors, sequences: Tensors) -> tuple[Tensors, Tensors]:
    """The last carry and the stacked outputs, under any recorders and any number of `vmap`s."""
    recorders, scope = thread_state().recorders, current_scope()
    innermost_scope([*init, *sequences])  # which refuses a Tensor that has escaped from a `vmap`
    # The log of a derivative hears the ops of the first loop's log, so it must see single rows wherever that one did.
    if scope is not None and (not recorders or (scope.outer_recorders() == recorders and not loop.is_derivative)):
        return _over_all_rows(scope, loop, step, init, sequences)
    if recorders:
        return _LoopOperation(loop, recorders).run(step, init, sequences)
    return stage(loop, step, init, sequences)


class _MoreBatched(Exception):
    """A step has given batched values to leaves of the carry that had none, so the loop must be traced again."""

    def __init__(self, scope: Scope, places: set[int]) -> None:
        self.scope = scope
        self.places = places


def _over_all_rows(scope: Scope, loop: Loop, step: Step, init: Tensors, sequences: Tensors) -> tuple[Tensors, Tensors]:
    """A loop under `vmap`, as a loop outside it whose step is under it."""
    in_carry = {place for place, x in enumerate(init) if scope.maps(x)}
    in_rows = {place for place, x in enumerate(sequences) if scope.maps(x)}
    in_outputs: set[int] = set()

    def batched_step(carry: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        with Scope(scope.axis) as inner:
            return unwrapped(inner, *step(_at(in_carry, inner.argument, carry), _at(in_rows, inner.argument, rows)))

    def unwrapped(inner: Scope, carry: Tensors, outputs: Tensors) -> tuple[Tensors, Tensors]:
        if more := {place for place, x in enumerate(carry) if inner.maps(x)} - in_carry:
            raise _MoreBatched(scope, more)
        in_outputs.clear()
        in_outputs.update(place for place, x in enumerate(outputs) if inner.maps(x))
        return _at(in_carry, inner.rows_of, carry), list(map(inner.unwrapped, outputs))

    with scope.suspended():
        by_step = _at(in_rows, lambda x: moved(scope.unwrapped(x), 0, 1, 1), sequences)
        while True:
            try:
                last, outputs = run_loop(loop, batched_step, _at(in_carry, scope.rows_of, init), by_step)
                break
            except _MoreBatched as error:
                if error.scope is not scope:  # that of an inner `vmap`, whose loop has called this one
                    raise
                in_carry |= error.places
        return _at(in_carry, scope.batched, last), _at(in_outputs, lambda x: scope.batched(moved(x, 0, 1, 1)), outputs)


def _at(places: set[int], function: Any, values: Tensors) -> Tensors:
    return [function(x) if place in places else x for place, x in enumerate(values)]


def _frozen(value: Any) -> Any:
    """A Tensor that recorders take for `value` as it is now, whatever is written to that later."""
    if type(value) is not Tensor:
        return tuple(map(_frozen, value)) if type(value) is tuple and value and type(value[0]) is Tensor else value
    if storage.is_traced(value):
        alias = storage.alias_of(value)
    else:  # the trace may know this very object as an input
        alias = storage.traced_tensor(current_trace().array_of(value), value.device)
    alias._key = value._key
    return alias


class _Log(Recorder):
    """The ops of a step that the `outer` recorders would have followed, if the whole carry were followed.

    Its `inputs` are the carry, the rows, and then the followed Tensors that the step has read from outside.
    """

    is_persistent = True  # its ops may be differentiated any number of times

    def __init__(self, outer: tuple, carry: Tensors, rows: Tensors, sequences: Tensors) -> None:
        self.outer = outer
        self.ops: list[tuple[Any, tuple, Any]] = []
        self.inputs: Tensors = []
        self.depends_on: dict[Key, int] = {}  # for each value, a bit for each input that it was computed from
        for x in carry:
            self._add_input(x, is_floating(x.dtype))
        for x, sequence in zip(rows, sequences, strict=True):
            self._add_input(x, self._is_followed_outside(sequence._key))

    def _add_input(self, x: Tensor, is_followed: bool) -> None:
        if is_followed:
            self.depends_on[key_of(x)] = 1 << len(self.inputs)
        self.inputs.append(_frozen(x))

    def _is_followed_outside(self, key: object) -> bool:
        return key is not None and any(recorder.tracks(key) for recorder in self.outer)

    def tracks(self, key: object) -> bool:
        return key in self.depends_on or self._is_followed_outside(key)

    def record(self, primitive: Any, arguments: tuple, result: Any) -> None:
        results = [part for part in (result if type(result) is tuple else (result,)) if is_floating(part.dtype)]
        if not results or RULES.get(primitive, True) is None:
            return
        inputs = 0
        for x in arguments:
            if type(x) is Tensor and x._key not in self.depends_on and self._is_followed_outside(x._key):
                self._add_input(x, True)
            inputs |= self.depends_on.get(x._key, 0) if type(x) is Tensor else 0
        if inputs:
            self.depends_on.update(dict.fromkeys(map(key_of, results), inputs))
            self.ops.append((primitive, tuple(map(_frozen, arguments)), _frozen(result)))

    def replay(self) -> None:
        for op in self.ops:
            notify(*op)


class _LoopOperation(Operation):
    """Its inputs are the first carry, the sequences, and the Tensors from outside, as in its log.

    Its outputs are the last carry, then the carry that each step began with, then the steps' own. The second group lets
    recorders follow a derivative, which reads those carries, back to the inputs.
    """

    def __init__(self, loop: Loop, recorders: tuple) -> None:
        self.name, self.jvp, self.keeps_inputs = "scan", None, True
        self.loop, self.recorders = loop, recorders

    def run(self, step: Step, init: Tensors, sequences: Tensors) -> tuple[Tensors, Tensors]:
        count = self.carry_count = len(init)
        self.scanned_count = count + len(sequences)

        def logged_step(carry: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
            self.log = _Log(self.recorders, carry, rows, sequences)
            self.results: Tensors = []
            try:
                with seen_only_by((self.log,)):
                    after, outputs = step(carry, rows)
                    results = [RESHAPE(x, x.shape) for x in (*after, *carry, *outputs)]  # each with a key of its own
                self.results = list(map(_frozen, results))
            finally:  # a stored value that is the same in all steps could be read again, but would have no gradient
                if not self.loop.is_derivative:
                    public = {x._key for x in (*self.log.inputs, *self.results)}
                    current_trace().finished_keys |= self.log.depends_on.keys() - public
            return results[:count], results[count:]

        self.loop.keeps_values = True
        with seen_only_by():
            last, stacked = run_loop(self.loop, logged_step, init, sequences)
        self.sources = [self.log.depends_on.get(x._key, 0) for x in self.results]
        self.log.outer = self.recorders = ()  # a tape holds this operation
        outputs = self.record([*init, *sequences, *self.log.inputs[self.scanned_count :]], [*last, *stacked])
        self.carries = outputs[count : 2 * count]
        return outputs[:count], outputs[2 * count :]

    def _varied_by(self, inputs: Sequence[int]) -> int:
        """A bit for each of these inputs, and for each leaf of the carry that they reach in some step."""
        varied = sum(1 << place for place in inputs)
        for _ in range(self.carry_count):
            varied |= sum(1 << place for place in range(self.carry_count) if self.sources[place] & varied)
        return varied

    def _needed_for(self, outputs: Sequence[int]) -> int:
        """A bit for each input that reaches one of these outputs in some number of steps."""
        needed, waiting = 0, list(outputs)
        while waiting:
            new = self.sources[waiting.pop()] & ~needed
            needed |= new
            waiting += [place for place in range(self.carry_count) if new >> place & 1]
        return needed

    def _run_derivative(self, reverse: bool, step: Step, init: Tensors, given: Tensors, primals: Tensors) -> Any:
        """A loop over `given`, in which the log's carry and rows are those of the `primals`, also to recorders."""

        def linked_step(carry: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
            for row, logged in zip(rows[len(given) :], self.log.inputs, strict=False):
                if logged._key is not None:
                    notify(RESHAPE, (row, row.shape), logged)
            return step(carry, rows[: len(given)])

        finished_keys = current_trace().finished_keys
        before = finished_keys.copy()
        finished_keys.clear()  # a derivative may read them
        try:
            return run_loop(Loop(self.loop.length, reverse, self.loop.stacks), linked_step, init, [*given, *primals])
        finally:
            finished_keys |= before

    def pull_back(self, gradients: Sequence[Any], inputs: Any, is_wanted: list[bool]) -> list[Any]:
        count, scanned, logged = self.carry_count, self.scanned_count, self.log.inputs
        varied = self._varied_by([place for place, flag in enumerate(is_wanted) if flag])
        seeded = [place for place, x in enumerate(gradients) if x is not None and (self.sources[place] & varied)]
        active = varied & self._needed_for(seeded)
        carried = [place for place in range(count) if active >> place & 1 or place in seeded]
        summed = [place for place in range(scanned, len(logged)) if active >> place & 1]
        stacked = [place for place in range(count, scanned) if active >> place & 1]
        by_step = [place for place in seeded if place >= count]
        if not active:
            return [None] * len(logged)

        def step(carry: Tensors, seeds: Tensors) -> tuple[Tensors, Tensors]:
            sources = selected(logged, (*carried, *summed, *stacked))
            with GradientTape() as tape:
                tape.watch(sources)
                self.log.replay()
            targets = selected(self.results, (*carried, *by_step))
            pulled = tape.gradient(targets, sources, [*carry[: len(carried)], *seeds], "zero")
            totals = [total + more for total, more in zip(carry[len(carried) :], pulled[len(carried) :], strict=False)]
            return [*pulled[: len(carried)], *totals], pulled[len(carry) :]

        init = [_or_zeros(gradients[place], inputs[place]) for place in carried]
        init += [_or_zeros(None, inputs[place]) for place in summed]
        primals = [*self.carries, *inputs[count:scanned]]
        last, rows = self._run_derivative(not self.loop.reverse, step, init, selected(gradients, by_step), primals)
        pulled = replaced([None] * len(logged), (*carried, *summed, *stacked), [*last, *rows])
        return [x if is_wanted[place] and active >> place & 1 else None for place, x in enumerate(pulled)]

    def push_forward(self, inputs: tuple, outputs: tuple, tangents: list[Any]) -> list[Any]:
        count, scanned, logged = self.carry_count, self.scanned_count, self.log.inputs
        varied = self._varied_by([place for place, x in enumerate(tangents) if x is not None])
        carried = [place for place in range(count) if varied >> place & 1]
        given = [place for place in range(count, scanned) if varied >> place & 1]
        fixed = [place for place in range(scanned, len(logged)) if varied >> place & 1]
        by_step = [place for place in range(count, len(outputs)) if self.sources[place] & varied]

        def step(carry: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
            primals = selected(logged, (*carried, *given, *fixed))
            with ForwardAccumulator(primals, [*carry, *rows, *selected(tangents, fixed)]) as accumulator:
                self.log.replay()
            pushed = accumulator.jvp(selected(self.results, (*carried, *by_step)), "zero")
            return pushed[: len(carried)], pushed[len(carried) :]

        init = [_or_zeros(tangents[place], inputs[place]) for place in carried]
        primals = [*outputs[count : 2 * count], *inputs[count:scanned]]
        last, rows = self._run_derivative(self.loop.reverse, step, init, selected(tangents, given), primals)
        return replaced([None] * len(outputs), (*carried, *by_step), [*last, *rows])


def _or_zeros(derivative: Tensor | None, primal: Tensor) -> Tensor:
    """An array, even where the derivative stands for a Python number."""
    return FULL_LIKE(primal, primal.shape, 0, primal.dtype) if derivative is None else RESHAPE(derivative, primal.shape)
