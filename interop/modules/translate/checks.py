"""The checks that torch makes of values: of indices, divisors, probabilities and factorisations, and its assertions.

Each check becomes a result of the trace, and `enforcing.py` acts on it.
"""

import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax.numpy as jnp
import torch

from interop.modules.translate.bounds import is_surely_between
from interop.modules.translate.errors import library_functions, place_of, users_line
from interop.modules.translate.graph import Value, computed
from interop.modules.translate.ops.table import Array

_DISTRIBUTIONS = {
    ("torch.distributions.distribution", "__init__"): "a parameter of a distribution does not satisfy its constraint",
    ("torch.distributions.distribution", "_validate_sample"): "a value is outside the support of a distribution",
}


class Check(NamedTuple):
    has_passed: Value
    error_type: type[Exception]
    message: str


# A rule takes the op's arguments by name, with `op` and `results` beside them.
Rule = Callable[[Any], Iterator[Check]]
_RULES: dict[str, Rule] = {}


def checks_of(op: Any, arguments: dict[str, Any], results: list[Any]) -> list[Check]:
    """For an op that writes to nothing, given values for its tensors."""
    rule = _RULES.get(op.overloadpacket.__name__)
    return [] if rule is None else list(rule(SimpleNamespace(**arguments, op=op, results=results)))


def in_range(op: Any, index: Value, extent: int, lowest: int = 0, ignored: int | None = None) -> Iterator[Check]:
    if not is_surely_between(index, lowest, extent):
        message = f"an index of {op} is out of range for size {extent}"
        yield _check(IndexError, message, _are_between, index, lowest, extent, ignored)


def factorised(name: Any, info: Value) -> Check:
    """`info` is LAPACK's, which is zero on success."""
    return _not_singular(name, jnp.logical_not, info)


def asserted(condition: Value, message: str = "an assertion about a tensor has failed") -> Check:
    for function in _DISTRIBUTIONS.keys() & library_functions():
        return assumed(condition, True, _DISTRIBUTIONS[function])
    return _check(RuntimeError, message, _is_all, condition, True)


def assumed(condition: Value, answer: bool, message: str) -> Check:
    """For a branch of torch's Python, of which only one side is for valid input."""
    return _check(ValueError, message, _is_all, condition, answer)


def _check(error_type: type[Exception], message: str, test: Any, *args: Any) -> Check:
    """It passes if `test(*args)` is all true. A lambda will not do: two traces are compared by their functions."""
    has_passed = computed(_all_pass, test, *args, shape=(), dtype=torch.bool)
    return Check(has_passed, error_type, message + place_of(users_line()))


def _all_pass(test: Any, *args: Any) -> Array:
    return jnp.all(test(*args))


def _is_all(condition: Array, answer: bool) -> Array:
    return (condition != 0) == answer


def _are_between(index: Array, start: int, stop: int, ignored: int | None = None) -> Array:
    index = index.astype(jnp.promote_types(index.dtype, jnp.int32))
    is_valid = (start <= index) & (index < stop)
    return is_valid if ignored is None else is_valid | (index == ignored)


def _not_singular(name: Any, test: Any, value: Value) -> Check:
    message = f"{name} got a matrix that is singular, or not positive definite"
    return _check(torch.linalg.LinAlgError, message, test, value)


def _within(op: Any, what: str, value: Value | float, highest: float = math.inf) -> Iterator[Check]:
    if isinstance(value, Value) or not _is_within(value, highest):
        yield _check(RuntimeError, f"{what} of {op} is not between 0 and {highest}", _is_within, value, highest)


def _is_within(x: Array, highest: float) -> Array:
    return (x >= 0) & (x <= highest)


def _checks(names: str) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return enter


@_checks("gather scatter scatter_add scatter_reduce index_select index_add index_copy index_reduce index_fill")
def _along_an_axis(call: Any) -> Iterator[Check]:
    extent = call.self.shape[call.dim] if call.self.shape else 1
    yield from in_range(call.op, call.index, extent, -extent if call.op.overloadpacket.__name__ == "index_fill" else 0)


@_checks("index index_put _index_put_impl")
def _on_each_axis(call: Any) -> Iterator[Check]:
    for index, extent in zip(call.indices, call.self.shape, strict=False):
        if index is not None and index.dtype not in (torch.bool, torch.uint8):
            yield from in_range(call.op, index, extent, -extent)


@_checks("take put")
def _flat(call: Any) -> Iterator[Check]:
    yield from in_range(call.op, call.index, math.prod(call.self.shape), -math.prod(call.self.shape))


@_checks("embedding _embedding_bag _embedding_bag_forward_only")
def _embedding(call: Any) -> Iterator[Check]:
    yield from in_range(call.op, call.indices, call.weight.shape[0])
    if hasattr(call, "offsets"):
        message = f"the offsets of {call.op} do not rise from 0 to at most the number of indices"
        yield _check(RuntimeError, message, _are_offsets, call.offsets, call.indices.shape[0])


def _are_offsets(offsets: Array, count: int) -> Array:
    return (offsets[:1] == 0).all() & (jnp.diff(offsets, append=count) >= 0)


@_checks("nll_loss_forward nll_loss2d_forward multi_margin_loss")
def _classes(call: Any) -> Iterator[Check]:
    extent = math.prod(call.self.shape[:2][-1:])
    yield from in_range(call.op, call.target, extent, ignored=getattr(call, "ignore_index", None))


@_checks("multilabel_margin_loss_forward")
def _labels(call: Any) -> Iterator[Check]:
    yield from in_range(call.op, call.target, math.prod(call.self.shape[-1:]), -1)


@_checks("max_unpool2d max_unpool3d")
def _unpooling(call: Any) -> Iterator[Check]:
    yield from in_range(call.op, call.indices, math.prod(call.output_size))


@_checks("searchsorted")
def _sorter(call: Any) -> Iterator[Check]:
    if call.sorter is not None:
        yield from in_range(call.op, call.sorter, call.sorter.shape[-1])


@_checks("masked_scatter")
def _masked_scatter(call: Any) -> Iterator[Check]:
    message = f"the mask of {call.op} selects more elements than the source has"
    yield _check(RuntimeError, message, _selects_at_most, call.mask, call.results[0].shape, call.source.shape)


def _selects_at_most(mask: Array, shape: Any, source_shape: Any) -> Array:
    return jnp.broadcast_to(mask, shape).sum() <= math.prod(source_shape)


@_checks("repeat_interleave")
def _repeats(call: Any) -> Iterator[Check]:
    message = f"the repeats of {call.op} are negative, or do not add up to its output_size"
    yield _check(RuntimeError, message, _add_up_to, call.repeats, call.results[0].shape[0])


def _add_up_to(repeats: Array, total: int) -> Array:
    return (repeats >= 0).all() & (repeats.sum() == total)


@_checks("div floor_divide remainder fmod")
def _division(call: Any) -> Iterator[Check]:
    if not call.results[0].is_inexact and (isinstance(call.other, Value) or call.other == 0):
        yield _check(ZeroDivisionError, f"{call.op} divides an integer by zero", _is_all, call.other, True)


@_checks("binary_cross_entropy")
def _cross_entropy(call: Any) -> Iterator[Check]:
    yield from _within(call.op, "an input", call.self, 1)
    yield from _within(call.op, "a target", call.target, 1)


@_checks("bernoulli")
def _bernoulli(call: Any) -> Iterator[Check]:
    yield from _within(call.op, "a probability", getattr(call, "p", call.self), 1)


@_checks("normal")
def _normal(call: Any) -> Iterator[Check]:
    yield from _within(call.op, "a standard deviation", call.std)


@_checks("poisson")
def _poisson(call: Any) -> Iterator[Check]:
    yield from _within(call.op, "a rate", call.self)


@_checks("multinomial")
def _multinomial(call: Any) -> Iterator[Check]:
    message = f"the probabilities of {call.op} are negative, not finite, or all zero"
    yield _check(RuntimeError, message, _are_weights, call.self)


def _are_weights(x: Array) -> Array:
    return ((x >= 0) & jnp.isfinite(x)).all(-1) & (x > 0).any(-1)


@_checks("linalg_cholesky_ex linalg_inv_ex linalg_lu_factor_ex _linalg_solve_ex")
def _with_info(call: Any) -> Iterator[Check]:
    if call.check_errors:
        yield factorised(call.op, call.results[-1])


@_checks("cholesky")
def _cholesky(call: Any) -> Iterator[Check]:
    yield _not_singular(call.op, _is_no_nan, call.results[0])


@_checks("cholesky_inverse")
def _cholesky_inverse(call: Any) -> Iterator[Check]:
    yield _not_singular(call.op, _has_full_diagonal, call.self)


def _has_full_diagonal(x: Array) -> Array:
    return jnp.diagonal(x, 0, -2, -1) != 0


@_checks("_linalg_svd _linalg_eigh linalg_eig linalg_pinv")
def _converged(call: Any) -> Iterator[Check]:
    values = call.results[call.op.overloadpacket.__name__ == "_linalg_svd"]
    message = f"{call.op} has not converged, as for a matrix that is not finite"
    yield _check(torch.linalg.LinAlgError, message, _is_no_nan, values)


def _is_no_nan(x: Array) -> Array:
    return ~jnp.isnan(x)


@_checks("linalg_lu_solve")
def _pivots(call: Any) -> Iterator[Check]:
    size = call.LU.shape[-2]
    yield _check(RuntimeError, f"a pivot of {call.op} is not from 1 to {size}", _are_between, call.pivots, 1, size + 1)
