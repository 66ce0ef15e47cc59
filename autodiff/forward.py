"""Forward mode, derived from the rules of reverse mode."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from autodiff.edges import fit, select
from autodiff.leaves import as_seed, flatten_tensors, hand_over, matching_leaves, wants_zeros
from autodiff.rules.table import Form, Rule, rule_for
from autodiff.tape import GradientTape
from tensor.array import Tensor
from tensor.engine.dispatch import Primitive
from tensor.engine.promotion import is_floating
from tensor.engine.recording import Key, Recorder, thread_state
from tensor.ops.casting import ASTYPE
from tensor.ops.filling import FULL_LIKE
from tensor.ops.shapes import BROADCAST_TO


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
        self._tangents: weakref.WeakKeyDictionary[Key, Tensor] = weakref.WeakKeyDictionary()
        leaves, structure = flatten_tensors(primals, "primal", floats_only=True)
        for index, tangent in enumerate(matching_leaves(tangents, structure, "tangent")):
            primal = leaves[index]
            if type(primal) is not Tensor or tangent is None:
                continue
            if self._tangent_of(primal) is not None:
                raise ValueError("a Tensor is among the primals twice; give it once, with the sum of its tangents")
            # A copy, since the caller may go on to write to theirs.
            self._attach(primal, ASTYPE(as_seed(tangent, primal, "tangent", structure, index), primal.dtype))
        self._primal_keys = {leaf._key for leaf in leaves if type(leaf) is Tensor}

    def __enter__(self) -> ForwardAccumulator:
        thread_state().start(self, False)
        return self

    def __exit__(self, *exception: object) -> None:
        thread_state().stop(self)

    def jvp(self, primals: Any, unconnected_gradients: str = "none") -> Any:
        """The tangents of a nest of Tensors. One that depends on no primal gets None, or zeros if asked."""
        leaves, structure = flatten_tensors(primals, "result", floats_only=False)
        tangents = [self._tangent_of(leaf) for leaf in leaves]
        return structure.unflatten(hand_over(tangents, leaves, wants_zeros(unconnected_gradients), tangents))

    def tracks(self, key: Key) -> bool:
        return key in self._tangents

    def is_source(self, key: Key) -> bool:
        return key in self._primal_keys

    def record(self, primitive: Any, arguments: tuple, result: Any) -> None:
        is_primitive = type(primitive) is Primitive
        operands = arguments[: len(arguments) - len(primitive.parameter_names)] if is_primitive else arguments
        tangents = [self._tangent_of(operand) for operand in operands]
        results = result if type(result) is tuple else (result,)
        if all(tangent is None for tangent in tangents) or not any(is_floating(part.dtype) for part in results):
            return
        if not is_primitive:
            pushed = primitive.push_forward(arguments, results, tangents)
        elif (rule := rule_for(primitive)) is not None:
            pushed = _push_forward(primitive, rule, arguments, result, tangents)
        else:
            return
        for part, tangent in zip(results, pushed, strict=True):
            if tangent is not None and is_floating(part.dtype):
                if tangent.shape != part.shape:
                    tangent = BROADCAST_TO(tangent, part.shape)
                self._attach(part, fit(tangent, part.shape, part.dtype))

    def _tangent_of(self, value: Any) -> Tensor | None:
        return self._tangents.get(value._key) if type(value) is Tensor and value._key is not None else None

    def _attach(self, value: Tensor, tangent: Tensor) -> None:
        if value._key is None:
            value._key = Key()
        self._tangents[value._key] = tangent


def _push_forward(
    primitive: Primitive, rule: Rule, arguments: tuple, result: Any, tangents: list[Any]
) -> Sequence[Any]:
    """The tangents of the results of one op."""
    partials = [*rule.partials, *rule.partials[-1:] * len(tangents)][: len(tangents)]
    moving = [place for place, tangent in enumerate(tangents) if tangent is not None and partials[place] is not None]
    results = result if type(result) is tuple else (result,)
    if not moving:
        return [None] * len(results)

    def apply_partial(place: int, gradient: Any) -> Any:
        partial: Any = partials[place]
        return partial.function(gradient, *select(partial.kept, primitive, arguments, result)[1:])

    if rule.form is Form.LINEAR:
        replaced = list(arguments)
        for place, partial in enumerate(partials):
            if partial is not None:
                replaced[place] = _zero_like(arguments[place]) if tangents[place] is None else tangents[place]
        pushed = primitive(*replaced)
        return pushed if type(pushed) is tuple else [pushed]
    if rule.form is Form.ELEMENTWISE:
        return [_total([apply_partial(place, tangents[place]) for place in moving])]
    if rule.form is Form.PRODUCT:
        return [_total([primitive(*arguments[:place], tangents[place], *arguments[place + 1 :]) for place in moving])]

    def pull_back(seeds: list[Any]) -> list[Any]:
        gradient = tuple(seeds) if type(result) is tuple else seeds[0]
        fixed_count = len(rule.partials) - primitive.is_variadic
        gradients = [apply_partial(place, gradient) if place in moving else None for place in range(fixed_count)]
        if moving[-1] >= fixed_count:
            gradients += apply_partial(fixed_count, gradient)
        return gradients

    return transpose(pull_back, arguments, results, tangents)


def transpose(
    pull_back: Callable[[list[Any]], Sequence[Any]], operands: Sequence[Any], results: Sequence[Tensor], tangents: list
) -> list[Any]:
    """The tangents of `results`. `pull_back` is linear in their gradients, so its own gradient is its transpose."""
    seeds = [FULL_LIKE(part, part.shape, 1, part.dtype) if is_floating(part.dtype) else None for part in results]
    gradients, weights = [], []
    with GradientTape() as tape:
        tape.watch(seeds)
        for operand, gradient, tangent in zip(operands, pull_back(seeds), tangents, strict=False):
            if gradient is not None and tangent is not None:
                gradients.append(fit(gradient, operand.shape, operand.dtype))
                weights.append(tangent)
    return tape.gradient(gradients, seeds, weights)


def _zero_like(operand: Any) -> Any:
    return FULL_LIKE(operand, operand.shape, 0, operand.dtype) if type(operand) is Tensor else type(operand)()


def _total(terms: list[Any]) -> Any:
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None
