"""Forward mode, derived from the rules of reverse mode.

A rule is linear in the gradient that it takes, and its transpose gives the tangent. Where the rule's `Form` says what
that transpose is, it is applied directly. Otherwise `Transpose` finds it, by recording the rule on a tape of its own.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal

import cython
from cython.cimports.autodiff.tape.edges import has_shape, rule_arguments, unbroadcast
from cython.cimports.autodiff.tape.keys import is_missed, key_of, mark_if_followed, mark_if_missed, require_seen
from cython.cimports.tensor.engine.kinds import REAL, kind_of
from cython.cimports.tensor.engine.recording import current_trace, has_recorders, thread_state
from cython.cimports.tensor.engine.storage import is_on_host

from autodiff.rules.table import RULES, Form, rule_for
from autodiff.tape.backward import backward
from autodiff.tape.graph import Graph
from autodiff.tape.leaves import as_seed, flatten_tensors, matching_leaves, unshared, wants_zeros
from autodiff.tape.shared_values import SharedValues
from autodiff.tape.written_tangents import WrittenTangent
from tensor.engine.array import Tensor
from tensor.engine.batches import current_scope, require_opened_inside
from tensor.engine.dispatch import Primitive
from tensor.engine.recording import Recorder
from tensor.ops.creation import FULL_LIKE
from tensor.ops.data_types import ASTYPE
from tensor.ops.indexing import GATHER, SCATTER, SLICE
from tensor.ops.manipulation import BROADCAST_TO

PullBack = Callable[[list[Any]], Sequence[Any]]

_GENERAL, _LINEAR, _PRODUCT = Form.GENERAL, Form.LINEAR, Form.PRODUCT  # reading an enum's member is slow
_INDEXING = (SLICE, GATHER, SCATTER)


class ForwardAccumulator(Recorder):
    """Carries a tangent along with each value that this thread computes from `primals`.

    >>> import autodiff, numpy, tensor
    >>> x = tensor.from_dlpack(numpy.array([1.0, 2.0]))
    >>> with autodiff.ForwardAccumulator(x, numpy.array([1.0, 0.0])) as accumulator:
    ...     y = x * x
    >>> accumulator.jvp(y).tolist()
    [2.0, 0.0]
    """

    def __init__(self, primals: Any, tangents: Any) -> None:
        self._tangents: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._shared: Any = None  # its SharedValues; None until there can be any
        self._token = object()  # marks the values that this accumulator has missed
        leaves, structure = flatten_tensors(primals, "primal", floats_only=True)
        for index, tangent in enumerate(matching_leaves(tangents, structure, "tangent")):
            primal = leaves[index]
            if type(primal) is not Tensor or tangent is None:
                continue
            if _tangent_of(self._tangents, primal) is not None:
                raise ValueError("a Tensor is among the primals twice; give it once, with the sum of its tangents")
            # A copy, since the caller may go on to write to theirs.
            self._tangents[key_of(primal)] = ASTYPE(as_seed(tangent, primal, "tangent", structure, index), primal.dtype)
        self._primal_keys = {leaf._key for leaf in leaves if type(leaf) is Tensor}

    def __enter__(self) -> ForwardAccumulator:
        thread_state().open(self, is_passive=False)
        return self

    def __exit__(self, *exception: object) -> None:
        thread_state().close(self)

    def jvp(self, primals: Any, unconnected_gradients: Literal["none", "zero"] = "none") -> Any:
        """The tangents of a nest of Tensors. One that depends on no primal gets None, or zeros if asked."""
        leaves, structure = flatten_tensors(primals, "result", floats_only=False)
        require_opened_inside(self, leaves)
        for leaf in leaves:
            require_seen(leaf, self._token)
        tangents = [_tangent_of(self._tangents, leaf) for leaf in leaves]
        return structure.unflatten(unshared(tangents, leaves, wants_zeros(unconnected_gradients), tangents))

    def tracks(self, key: object) -> bool:
        return key in self._tangents or is_missed(key, self._token)

    def is_source(self, key: object) -> bool:
        return key in self._primal_keys

    def miss(self, primitive: Any, arguments: tuple, result: Any) -> None:
        mark_if_followed(self, self._token, primitive, arguments, result)

    def note_shared(self, x: Tensor) -> None:
        self._shared = self._shared or SharedValues()
        self._shared.add(self, x)

    def note_write(self, x: Tensor, arrays: list, index: tuple, old_key: object) -> None:
        self._shared = self._shared or SharedValues()
        self._shared.follow_write(self, x, arrays, index, old_key)

    def record(self, primitive: Any, arguments: tuple, result: Any) -> None:
        if self._shared:
            self._shared.require_operands_unchanged(primitive, arguments, result)
        if mark_if_missed(self._token, primitive, arguments, result):
            return
        results: tuple = result if type(result) is tuple else (result,)
        if not any([_is_floating(part) for part in results]):
            return
        may_work_in_place = primitive in _INDEXING and _is_unobserved(result)
        if may_work_in_place and self._follow_in_place(primitive, arguments, result):
            return
        is_primitive = type(primitive) is Primitive
        operands = arguments[: len(arguments) - len(primitive.parameter_names)] if is_primitive else arguments
        tangents: list = [_tangent_of(self._tangents, operand) for operand in operands]
        if all([tangent is None for tangent in tangents]):
            return
        if is_primitive:
            pushed = _push_forward(primitive, arguments, result, tangents)
        else:
            pushed = primitive.push_forward(arguments, results, tangents)
        for place, tangent in enumerate(pushed):
            part: Tensor = results[place]
            if tangent is not None and _is_floating(part):
                shape = part.extents()
                tangent = tangent if has_shape(tangent, shape) else BROADCAST_TO(tangent, shape)
                tangent = unbroadcast(tangent, shape, part.element_type)
                is_written = may_work_in_place and primitive is SCATTER
                self._tangents[key_of(part)] = WrittenTangent(tangent) if is_written else tangent

    def _follow_in_place(self, primitive: Primitive, arguments: tuple, result: Tensor) -> bool:
        """Reads or writes some elements of a tangent that an earlier write has made, if that is the op's operand."""
        values = _tangent_of(self._tangents, arguments[1]) if primitive is SCATTER else None
        key = arguments[0]._key
        written = None if key is None else self._tangents.get(key)
        if type(written) is not WrittenTangent or not written.is_writable:
            return False
        if primitive is SCATTER:
            tangent: Any = written.after_write(0 if values is None else values, arguments[2:-1], arguments[-1])
        else:
            tangent = written.select(primitive, arguments[1:])
        self._tangents[key_of(result)] = tangent
        return True


@cython.cfunc
def _tangent_of(tangents: Any, value: Any) -> Tensor | None:
    if type(value) is not Tensor or value._key is None:
        return None
    tangent = tangents.get(value._key)
    return tangent if tangent is None or type(tangent) is Tensor else tangent.settled()


def _is_unobserved(result: Tensor) -> bool:
    """Whether the tangent of `result` is computed on the host, where no other recorder, trace or `vmap` sees it."""
    return is_on_host(result) and current_trace() is None and not has_recorders() and current_scope() is None


@cython.cfunc
def _is_floating(x: Tensor) -> cython.bint:
    return kind_of(x.element_type) >= REAL


@cython.cfunc
def _apply_rule(partial: Any, gradient: Any, primitive: Primitive, arguments: tuple, result: Any) -> Any:
    """What one operand's rule gives for `gradient`."""
    values: list = rule_arguments(partial[1], primitive, arguments, result)
    values[0] = gradient
    return partial[0](*values)


@cython.cfunc
def _push_forward(primitive: Primitive, arguments: tuple, result: Any, tangents: list) -> Any:
    """The tangents of the results of one op, or an empty list if none has one."""
    rule = RULES.get(primitive) or rule_for(primitive)
    if rule is None:
        return []
    partials: tuple = rule[0]
    form = rule[1]
    last: cython.Py_ssize_t = len(partials) - 1  # it stands for all the operands of a variadic op from there on
    place: cython.Py_ssize_t
    varied: list = [
        place for place in range(len(tangents)) if tangents[place] is not None and partials[min(place, last)]
    ]
    if not varied:
        return []
    if form is _GENERAL:
        return _push_by_transposing(primitive, partials, arguments, result, tangents, varied)
    if form is _LINEAR:
        replaced: list = list(arguments)
        for place in range(len(tangents)):
            if partials[min(place, last)] is not None:
                replaced[place] = _zero_like(arguments[place]) if tangents[place] is None else tangents[place]
        pushed = primitive.apply(tuple(replaced))
        return pushed if type(pushed) is tuple else [pushed]

    total = None
    for place in varied:
        if form is _PRODUCT:
            term = primitive.apply((*arguments[:place], tangents[place], *arguments[place + 1 :]))
        else:  # the derivative is its own transpose
            term = _apply_rule(partials[place], tangents[place], primitive, arguments, result)
        if term is not None:
            total = term if total is None else total + term
    return [total]


def _push_by_transposing(
    primitive: Primitive, partials: tuple, arguments: tuple, result: Any, tangents: list, varied: list
) -> list[Any]:
    def pull_back(seeds: list[Any]) -> list[Any]:
        gradient = tuple(seeds) if type(result) is tuple else seeds[0]
        fixed_count = len(partials) - primitive.is_variadic
        gradients = [
            _apply_rule(partials[place], gradient, primitive, arguments, result) if place in varied else None
            for place in range(fixed_count)
        ]
        if varied[-1] >= fixed_count:
            gradients += _apply_rule(partials[fixed_count], gradient, primitive, arguments, result)
        return gradients

    return transpose(pull_back, arguments, result if type(result) is tuple else (result,), tangents)


def transpose(pull_back: PullBack, operands: Sequence[Any], results: Sequence[Tensor], tangents: list) -> list[Any]:
    """The tangents of `results`, given those of `operands` and the function that gives their gradients."""

    def fitted(seeds: list[Any]) -> list[Any]:
        return [
            None if gradient is None or tangent is None else unbroadcast(gradient, operand.shape, operand.dtype)
            for operand, gradient, tangent in zip(operands, pull_back(seeds), tangents, strict=False)
        ]

    return Transpose(fitted, results)(tangents)


class Transpose:
    """`pull_back` is linear in the gradients of `results`, so its own backward pass is its transpose: forward mode."""

    def __init__(self, pull_back: PullBack, results: Sequence[Tensor]) -> None:
        seeds = [FULL_LIKE(part, part.shape, 1, part.dtype) if _is_floating(part) else None for part in results]
        self._graph = graph = Graph(is_persistent=False)
        self._seed_nodes = [None if seed is None else graph.follow(seed) for seed in seeds]
        thread_state().start(graph, is_passive=True)
        try:
            self.gradients = pull_back(seeds)
        finally:
            thread_state().stop(graph)

    def __call__(self, tangents: list) -> list[Any]:
        """The tangent of each result, from one for each gradient. It can be called once."""
        return backward(self._graph, list(map(self._graph.node_of, self.gradients)), tangents, self._seed_nodes, False)

    def of_one(self, place: int) -> Callable[[Tensor], list[Any]]:
        """The function from a tangent for just the gradient at `place` to those of the results."""
        node = self._graph.node_of(self.gradients[place])
        return lambda tangent: backward(self._graph, [node], [tangent], self._seed_nodes, True)


def _zero_like(operand: Any) -> Any:
    return FULL_LIKE(operand, operand.shape, 0, operand.dtype) if type(operand) is Tensor else type(operand)()
