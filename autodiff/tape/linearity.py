"""Forward mode transposes a gradient function, which is right only if that function is linear in its argument."""

from collections.abc import Iterator, Sequence
from typing import Any

from autodiff.rules.table import RULES, Kept
from autodiff.tape.forward import PullBack
from autodiff.tape.keys import Key, key_of
from tensor.engine.array import Tensor
from tensor.engine.batches import all_rows
from tensor.engine.dispatch import Primitive
from tensor.engine.promotion import is_floating
from tensor.engine.recording import Recorder, current_trace, seen_only_by, thread_state
from tensor.ops.data_types import finfo

# A constant derivative does not make these linear.
_STAIRCASES = ("ceil", "floor", "round", "trunc", "nextafter", "remainder")
_READ_NO_VALUES = ("_like", "positions", "is_last_write")  # how the names of such ops end
_SCALE = -1024.0  # a power of two scales floats exactly


class _LinearityCheck(Recorder):
    """Follows the values that depend on the seeds, and knows which of them do so linearly."""

    def __init__(self, seeds: list[Any]) -> None:
        self.is_linear: dict[Key, bool] = {}
        self.is_certain = True  # until a constant array is added, or a function that we cannot see into is called
        for seed in seeds:
            self._follow(seed, True)

    def _follow(self, value: Tensor | None, is_linear: bool) -> None:
        if value is not None:
            self.is_linear[key_of(value)] = is_linear and is_floating(value.dtype)

    def tracks(self, key: object) -> bool:
        return key in self.is_linear

    def note_values_taken(self, x: Any, is_stop_gradient: bool) -> bool:
        self.is_certain &= not self.tracks(x._key)
        return False

    def record(self, primitive: Any, arguments: tuple, result: Any) -> None:
        varying = [place for place, x in enumerate(arguments) if type(x) is Tensor and self.tracks(x._key)]
        if not varying or (type(primitive) is Primitive and primitive.name.endswith(_READ_NO_VALUES)):
            return
        is_linear = all(self.is_linear[arguments[place]._key] for place in varying)
        if type(primitive) is not Primitive:
            self.is_certain = False
        elif is_linear:
            is_linear = self._keeps_linear(primitive, arguments, varying)
        for part in result if type(result) is tuple else (result,):
            self._follow(part, is_linear)

    def _keeps_linear(self, primitive: Primitive, arguments: tuple, varying: list[int]) -> bool:
        """An op is linear in the operands at `varying` if its derivatives by them depend on none of them."""
        rule = RULES.get(primitive)
        if rule is None or primitive.name in _STAIRCASES:
            return False
        if primitive.name in ("solve", "solve_triangular"):  # its one rule serves both operands
            return varying == [1]
        count = len(arguments) - len(primitive.parameter_names)
        partials = [rule.partials[min(place, len(rule.partials) - 1)] for place in range(count)]
        factors = set()
        for partial in [partials[place] for place in varying]:
            if partial is None or any(kind == Kept.RESULT for kind, _ in partial.kept):
                return False
            factors |= {place for kind, place in partial.kept if kind == Kept.OPERAND}
        terms = [arguments[place] for place in range(count) if partials[place] and place not in (*varying, *factors)]
        self.is_certain &= not any(type(term) is Tensor for term in terms)
        return factors.isdisjoint(varying) and all(type(term) is Tensor or term == 0 for term in terms)


def pull_back_linearly(pull_back: PullBack, seeds: list[Any], name: str) -> Sequence[Any]:
    """`pull_back(seeds)`, or a TypeError if that is no linear function of the seeds in Tensor ops."""
    check = _LinearityCheck(seeds)
    with seen_only_by((check, *thread_state().recorders)):
        gradients = pull_back(seeds)
    message = (
        f"forward mode needs the custom gradient of {name} to be linear in its argument, and computed from it "
        "with tensor's functions; use reverse mode"
    )
    if not all(check.is_linear.get(gradient._key, True) for gradient in gradients if gradient is not None):
        raise TypeError(message)
    with seen_only_by():
        for is_wrong in _tests_of_values(pull_back, seeds, gradients, check):
            raise_if(is_wrong, TypeError(message))
    return gradients


def raise_if(condition: Tensor | bool, error: Exception) -> None:
    """Raises if any element is true, in any row of a `vmap`. Under a trace the compiled program does."""
    if isinstance(condition, Tensor):
        condition = all_rows(condition).sum() > 0
        if current_trace() is not None:
            current_trace().raise_when(current_trace().array_of(condition), error)
            return
    if condition:
        raise error


def _tests_of_values(
    pull_back: PullBack, seeds: list[Any], gradients: Sequence[Any], check: _LinearityCheck
) -> Iterator[Tensor | bool]:
    """What the ops alone cannot tell. An item has a true element if the function is not linear."""
    for gradient in gradients:
        if gradient is not None and not check.tracks(gradient._key):
            yield gradient != 0  # of all constants only zero is linear
    if not check.is_certain:
        scaled = pull_back([None if seed is None else seed * _SCALE for seed in seeds])
        yield from map(_is_out_of_proportion, gradients, scaled)


def _is_out_of_proportion(gradient: Tensor | None, scaled: Tensor | None) -> Tensor | bool:
    if gradient is None or scaled is None or not gradient.size:
        return (gradient is None) != (scaled is None)
    error, tolerance = abs(scaled / _SCALE - gradient), abs(gradient).max() * finfo(gradient.dtype).eps ** 0.5
    return (error > tolerance) & (error < float("inf"))
