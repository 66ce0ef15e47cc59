"""`custom_gradient`, and the checks of which further derivatives a user's gradient function can serve.

A first derivative only calls that function. A higher one differentiates it, which is wrong if it reads a value that was
computed from the arguments *off the tape*, in NumPy for instance. So recorders note when values are taken off the tape,
and what the gradient function then returns is wrapped in an op that raises if it is differentiated by those.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from autodiff.rules.table import RULES
from autodiff.tape.gradient_tape import GradientTape
from autodiff.tape.keys import Key
from autodiff.tape.leaves import matching_leaves, refuse_hidden_weights
from autodiff.tape.operations import Derivatives, Operation
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_tensor
from tensor.engine.families import members_of
from tensor.engine.outer_writes import declare_own, has_pending_writes
from tensor.engine.promotion import is_floating
from tensor.engine.recording import Recorder, current_trace, has_recorders, seen_only_by, thread_state
from tensor.nests.reachable import is_float_array
from tensor.nests.splitting import Positions, map_leaves, split
from tensor.nests.walk import flatten, is_array
from tensor.ops.creation import FULL_LIKE, asarray
from tensor.ops.data_types import ASTYPE, finfo
from tensor.ops.searching import where

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _ValuesTaken(Recorder):
    """Runs with a user's function, and notes the Tensors whose values it takes off the tapes in `recorders`."""

    def __init__(self, recorders: tuple, own_keys: set[Any]) -> None:
        self.recorders = recorders
        self.own_keys = own_keys  # of the values that only the function has
        self.taken: dict[Key, Tensor] = {}

    def follows(self, key: object) -> bool:
        return any(recorder.tracks(key) for recorder in self.recorders)

    def answers_for(self, key: object) -> tuple:
        return self.recorders

    def note_values_taken(self, x: Any, is_stop_gradient: bool) -> bool:
        if not is_stop_gradient and self.follows(x._key):
            self.taken[x._key] = _as_it_is_now(x)
        return not is_stop_gradient

    def miss(self, primitive: Any, arguments: tuple, result: Any) -> None:
        """What the function hands to another thread leaves the tape there."""
        handed = [x for x in arguments if type(x) is Tensor and x._key is not None and x._key in self.own_keys]
        for x in handed:
            self.note_values_taken(x, False)
        if handed:
            self.own_keys |= {part._key for part in _parts_of(result)}

    def __enter__(self) -> None:
        thread_state().open(self, is_passive=False)

    def __exit__(self, *exception: object) -> None:
        thread_state().close(self)


class _ForwardPass(_ValuesTaken):
    """Also raises when the function uses a followed value that is not an argument, whose gradient would be lost."""

    def __init__(self, name: str, recorders: tuple, inputs: list[Tensor], given: tuple) -> None:
        super().__init__(recorders, {value._key for value in inputs} | {None})
        self.given = given  # the function, and all that it was called with
        self.state_before: dict[int, tuple[Any, Any]] = {}  # what those held just before a value first left the tape
        self.name = name
        self.differentiable_keys = self.own_keys - {None}  # of the values computed before any left the tape
        self.written: weakref.WeakValueDictionary[int, Tensor] | None = None  # under `vmap` or a trace

    def tracks(self, key: object) -> bool:
        return key not in self.own_keys and self.follows(key)

    def answers_for(self, key: object) -> tuple:
        return self.recorders if key in self.own_keys else ()

    def note_values_taken(self, x: Any, is_stop_gradient: bool) -> bool:
        if x._key not in self.own_keys:
            return False
        if not self.taken:
            self.state_before = _state_of(self.given)
        return super().note_values_taken(x, False)

    def record(self, primitive: Any, arguments: tuple, result: Any) -> None:
        results = [part for part in _parts_of(result) if is_floating(part.dtype)]
        if not results or RULES.get(primitive, primitive) is None:
            return
        if any(type(value) is Tensor and value._key is not None and self.tracks(value._key) for value in arguments):
            raise TypeError(
                f"{self.name} has a custom gradient, and uses a watched Tensor that is not a positional argument; "
                "pass it as one, or wrap it in stop_gradient"
            )
        keys = {part._key for part in results} - {None}
        self.own_keys |= keys
        if not self.taken:
            self.differentiable_keys |= keys

    def note_write(self, x: Any, arrays: list, index: tuple, old_key: object) -> None:
        if has_pending_writes():
            self.written = self.written or weakref.WeakValueDictionary()
            self.written.update({id(member): member for member in members_of(x)})

    def declare_own_arrays(self) -> None:
        """Those that the function wrote to and has kept for its gradient, unless it could find one outside itself."""
        if self.written and not any(id(value) in self.written for value in _reached_by(self.given)):
            declare_own(list(self.written.values()))

    def constants_of(self, gradient_function: Any, results: list[Tensor]) -> list[Any]:
        """What the gradient function can read that has no derivative, if any values have left the tape."""
        return [
            value
            for value in (_reached_by(gradient_function) if self.taken else ())
            if _has_floats(value)
            and not (type(value) is Tensor and value._key in self.differentiable_keys)
            and not any(value is result for result in results)
        ]

    def has_made(self, value: Any) -> bool:
        """Whether a value was made or changed after some left the tape, so that it could be computed from those."""
        return id(value) not in self.state_before or self.state_before[id(value)][1] != _contents(value)


def _parts_of(result: Any) -> list[Tensor]:
    return [part for part in (result if type(result) is tuple else (result,)) if part is not None]


def _has_floats(value: Any) -> bool:
    return isinstance(value, (float, complex, bytes)) or is_float_array(value)


def _reached_by(root: Any) -> Iterator[Any]:
    from autodiff.guards.referents import reached_by  # the guards are slow to import

    return reached_by(root)


def _state_of(root: Any) -> dict[int, tuple[Any, Any]]:
    """By identity, each array and float that can be reached from `root`, with a summary of its contents."""
    values = (value for value in _reached_by(root) if _has_floats(value) or is_array(value))
    return {id(value): (value, _contents(value)) for value in values}


def _contents(value: Any) -> Any:
    from autodiff.guards.fingerprints import contents_of, is_mutable_array  # the guards are slow to import

    return contents_of(value) if is_mutable_array(value) else None


class _Call(Operation):
    """What the recorders keep of one call."""

    def __init__(self, name: str, gradient_function: Any, arguments: tuple, outputs: list[Tensor]) -> None:
        self.name, self.jvp, self.keeps_inputs = name, None, False
        self.gradient_function = gradient_function
        self.argument_structures = [flatten(argument)[1] for argument in arguments]
        self.input_shapes = {place: x.shape for place, x in enumerate(flatten(arguments)[0]) if type(x) is Tensor}
        self.output_types = [(output.shape, output.dtype) for output in outputs]
        self.output_keys: list[Key] = []
        self.own_keys: set[Any] = set()  # of the function's own values, which the closure may hold
        self.own_results: dict[int, Tensor] = {}  # as the closure may hold them, by their place among the outputs
        self.hidden_inputs: list[Tensor] = []  # the inputs, if the closure may depend on them behind the tape's back
        self.depends_on_hidden_inputs: Callable[[], bool] = _always

    def push_forward(self, inputs: tuple, outputs: tuple, tangents: list[Any]) -> list[Any]:
        self.output_keys = [output._key for output in outputs]
        return super().push_forward(inputs, outputs, tangents)

    def pull_back(self, gradients: Sequence[Any], inputs: Any, is_wanted: list[bool]) -> list[Any]:
        like = next(gradient for gradient in gradients if gradient is not None)
        upstream = [  # copies, which the gradient function may write to
            FULL_LIKE(like, shape, 0, dtype) if gradient is None else ASTYPE(gradient, dtype)
            for gradient, (shape, dtype) in zip(gradients, self.output_types, strict=True)
        ]
        recorders = thread_state().recorders
        if not recorders:
            return self._input_gradients(upstream)
        watcher = _ValuesTaken(recorders, {*self.own_keys, *self.output_keys, *[x._key for x in upstream]})
        with watcher, self._results_as_outputs():
            pulled = self._input_gradients(upstream)
        if watcher.taken:
            pulled = [_without_derivative_by([*watcher.taken.values()], _always, x, self.name) for x in pulled]
        if self.hidden_inputs:
            depends = self.depends_on_hidden_inputs
            pulled = [_without_derivative_by(self.hidden_inputs, depends, x, self.name) for x in pulled]
        return pulled

    def _input_gradients(self, upstream: list[Tensor]) -> list[Any]:
        returned = _gradient_leaves(self.gradient_function(*upstream), self.argument_structures, self.name)
        return [_checked(returned[place], shape, self.name) for place, shape in self.input_shapes.items()]

    @contextlib.contextmanager
    def _results_as_outputs(self) -> Iterator[None]:
        """Gives a result that the gradient function reads the custom derivative, however it was computed."""
        keys = [(result, result._key) for result in self.own_results.values()]
        for place, result in self.own_results.items():
            _change_key(result, self.output_keys[place])
        try:
            yield
        finally:
            for result, key in keys:
                _change_key(result, key)


def _always() -> bool:
    return True


def _change_key(x: Tensor, key: Key) -> None:
    storage.memory_of(x).announce_write()  # tapes that have kept `x` take copies, which have its present key
    x._key = key


def _as_it_is_now(x: Tensor) -> Tensor:
    """A Tensor that recorders take for `x`, even after a write to that."""
    alias = storage.alias_of(x)
    alias._key = x._key
    return alias


def _without_derivative_by(inputs: list[Tensor], depends: Callable[[], bool], gradient: Any, name: str) -> Any:
    """`gradient`, which raises if a recorder ever differentiates it by one of `inputs`, and `depends()` is true."""
    if gradient is None:
        return None

    def pass_on(derivatives: Derivatives, positions: Positions) -> Derivatives:
        # Position 0 is that of the gradient, and the others those of `inputs`.
        if any(position > 0 for position in positions) and depends():
            raise TypeError(
                f"the custom gradient of {name} uses values that have left the tape, so it cannot serve forward mode "
                "or a higher derivative; compute it inside the gradient function, with tensor's functions, from the "
                "arguments and the results"
            )
        if 0 not in derivatives:
            return {}
        is_recorded = bool(thread_state().recorders)
        return {0: _without_derivative_by(inputs, depends, derivatives[0], name) if is_recorded else derivatives[0]}

    def vjp(_inputs: Any, gradients: Derivatives, wanted: Positions) -> Derivatives:
        return pass_on(gradients, wanted)

    def jvp(_inputs: Any, tangents: Derivatives) -> Derivatives:
        return pass_on(tangents, tuple(tangents))

    return Operation(vjp, jvp, keeps_inputs=False, name=name).record([gradient, *inputs], [gradient])[0]


def _keeps_off_tape_values(
    name: str, function: Callable[..., Any], arguments: tuple, keywords: dict[str, Any], gradient_function: Any
) -> bool:
    """Whether a call at new arguments, close to these, hands its gradient function values from off the tape.

    A call at arguments seen before cannot tell: it may hit a cache, or refill a buffer with the same numbers.
    """
    floats, layout = split(arguments, lambda leaf: type(leaf) is Tensor and is_floating(leaf.dtype))
    before = _state_of(gradient_function)
    with seen_only_by():
        moved = list(map(_nearby, floats))
        try:
            with GradientTape(persistent=True) as tape:
                tape.watch(moved)
                call = _record_call(name, function, layout.fill(moved), keywords)[1]
        except Exception as error:
            error.add_note(f"{name} was called at nearby arguments, to see if its gradient serves higher derivatives")
            raise
        after = _state_of(gradient_function)
        if before.keys() != after.keys() or any(before[each][1] != after[each][1] for each in before):
            function(*_copied(arguments), **keywords)  # calls share that state, and first derivatives need it back
            return True
    return bool(call.hidden_inputs) and call.depends_on_hidden_inputs is _always


def _nearby(x: Tensor) -> Tensor:
    """`x` after a small random step, which keeps it positive or within (-1, 1) if it was."""
    steps = np.random.default_rng().uniform(1, 2, x.shape) * max(1e-3, 4 * finfo(x.dtype).eps)
    return x + asarray(steps, dtype=x.dtype, device=x.device) * where(abs(x) < 0.5, 1, -x)


def _copied(arguments: tuple) -> Any:
    return map_leaves(_copy, arguments, _is_tensor)


def _copy(x: Tensor) -> Tensor:
    return x.astype(x.dtype)


def _is_tensor(leaf: Any) -> bool:
    return type(leaf) is Tensor


def _record_call(
    name: str, function: Callable[..., Any], arguments: tuple, keywords: dict[str, Any]
) -> tuple[Any, _Call]:
    recorders = thread_state().recorders
    inputs, layout = split(arguments, _is_tensor)

    # Only a derivative of the gradient function needs to know how the values in its closure were computed.
    is_first_order = len(recorders) <= 1 and not any(getattr(each, "is_persistent", False) for each in recorders)
    with seen_only_by(() if is_first_order else recorders):
        # That closure may hold arguments and results, so it gets copies that no write of the caller's can reach.
        copies = list(map(_copy, inputs))
        forward = _ForwardPass(name, recorders, copies, (function, arguments, keywords))
        with forward:
            result, gradient_function = function(*layout.fill(copies), **keywords)
            result = as_tensor(result) if isinstance(result, (float, complex)) else result
            refuse_hidden_weights(*flatten(result), f"result of {name}")
            arrays, result_layout = split(result)
            results = list(map(as_tensor, arrays))
            outputs = list(map(_copy, results))

    forward.declare_own_arrays()
    call = _Call(name, gradient_function, arguments, outputs)
    if not is_first_order:
        call.own_keys = forward.own_keys
        call.own_results = {place: x for place, x in enumerate(results) if not any(x is copy for copy in copies)}
        constants = forward.constants_of(gradient_function, results)
        if any(map(forward.has_made, constants)):
            call.hidden_inputs = list(map(_as_it_is_now, inputs))
        elif constants and current_trace() is None:  # a trace has no values to keep from one call to the next
            call.hidden_inputs = list(map(_as_it_is_now, inputs))
            with seen_only_by():
                kept = _copied(arguments)
            check = functools.partial(_keeps_off_tape_values, name, function, kept, keywords, gradient_function)
            call.depends_on_hidden_inputs = functools.cache(check)
    outputs = call.record(inputs, outputs)
    for output, x in zip(outputs, results, strict=True):
        output._is_scalar = x._is_scalar
    call.output_keys = [output._key for output in outputs]
    return result_layout.fill(outputs), call


def custom_gradient(
    function: Callable[Parameters, tuple[Result, Callable[..., Any]]],
) -> Callable[Parameters, Result]:
    """Decorates a function that returns its result and a function for its gradient, as TensorFlow's does.

    The gradient function takes a gradient for each Tensor of the result. It returns one for each positional argument,
    in a nest like that argument, or None. Keyword arguments are not differentiated.

    >>> import autodiff
    >>> @autodiff.custom_gradient
    ... def reverse_gradient(x):
    ...     return x, lambda gradient: -gradient
    >>> autodiff.grad(reverse_gradient)(3.0).item()
    -1.0

    Forward mode and higher orders are derived from the gradient function. They raise TypeError as follows, if it:

    - is not linear in its argument, as when it clips: forward mode raises, and higher orders work in reverse mode;
    - takes its argument off the tape, to NumPy for instance: both raise;
    - takes the function's arguments or results off the tape: higher orders raise;
    - can reach, through its closure or globals, an array or float that the function made or changed after it took
      values off the tape, handed them to another thread, or called `stop_gradient`: higher orders raise.

    A result that the gradient function reads has the custom derivative, however it was computed. `stop_gradient` inside
    the gradient function declares a constant.

    Two checks make an extra call. If values have left the tape and the gradient function reaches only older arrays or
    floats, those could be a cache or a refilled buffer, so the first higher derivative calls the function at nearby
    arguments. And a gradient function that adds a constant array, or calls a function with a gradient of its own, also
    runs on a scaled argument to show that it is linear; under `jit` that is part of the compiled program.
    """
    name = getattr(function, "__name__", "this function")

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if thread_state().recorders or (
            has_recorders() and any(map(storage.is_tracked_elsewhere, flatten(arguments)[0]))
        ):
            return _record_call(name, function, arguments, keywords)[0]
        return function(*arguments, **keywords)[0]

    return call


def _gradient_leaves(returned: Any, structures: list[Any], name: str) -> list[Any]:
    """What a gradient function returned, with an entry for each leaf of the arguments."""
    is_sequence = isinstance(returned, (tuple, list))
    if len(structures) == 1 and not (is_sequence and len(returned) == 1 and structures[0].is_leaf):
        returned = [returned]
    elif not is_sequence or len(returned) != len(structures):
        raise ValueError(f"the gradient function of {name} must return {len(structures)} values, one for each argument")
    leaves: list[Any] = []
    for nest, structure in zip(returned, structures, strict=True):
        leaves += [None] * structure.leaf_count if nest is None else matching_leaves(nest, structure, "gradient")
    return leaves


def _checked(gradient: Any, shape: tuple[int, ...], name: str) -> Tensor | None:
    if gradient is None:
        return None
    gradient = as_tensor(gradient)
    extents = zip(reversed(shape), reversed(gradient.shape), strict=False)
    if gradient.ndim < len(shape) or any(wanted not in (1, given) for wanted, given in extents):
        raise ValueError(
            f"the gradient function of {name} gave shape {gradient.shape} for an argument of shape {shape}"
        )
    return ASTYPE(gradient, gradient.dtype)  # it may be an array that the function goes on using
