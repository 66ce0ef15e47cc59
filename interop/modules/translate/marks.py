"""Follows the marks of failed checks, which are NaN and the lowest integer, through the JAX code after a translation.

Code that cannot raise has only those to tell of a failure. An `argmax` or a comparison turns one into an everyday
value, so a program is safe only if, whenever a result depends on a check, some result also carries its mark.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.extend.core import Literal

from autodiff.compilation.moved_names import jaxprs_in_params
from interop.modules.translate.linearity import carry_of_scan, is_inexact

# These only move elements, so they keep an integer's mark too. Those that take indices move the operands listed.
_MOVES_BY_INDEX = {"gather": (0,), "dynamic_slice": (0,), "dynamic_update_slice": (0, 1), "scatter": (0, 2)}
_MOVES = frozenset(
    {"reshape", "squeeze", "transpose", "broadcast_in_dim", "rev", "concatenate", "pad", "slice", "split", "tile"}
    | {"stack", "unstack", "copy", "stop_gradient", "name", "device_put", "all_to_all"}
    | {"sharding_constraint", "reshard", "mesh_cast", "pvary", "all_gather", "all_gather_invariant", "ppermute"}
)
_JOINS = frozenset({"concatenate", "stack", "dynamic_update_slice", "scatter"})
_SLICES = frozenset({"slice", "dynamic_slice", "gather", "split", "unstack"})
# In some releases on the CPU, XLA's maximum loses NaN in a reduction, or just before one.
_LOSE_NAN = frozenset({"reduce_max", "reduce_min", "reduce_window_max", "reduce_window_min", "pmax", "pmin"})
_WEAKEN_NAN = frozenset({"max", "min", "clamp"})
_PRODUCTS = frozenset({"dot_general", "conv_general_dilated"})  # the ops before these are not fused with those after


class _Known(NamedTuple):
    """What is known of a variable, with a bit for each call that checks values."""

    depends: int = 0
    shows: int = 0  # it carries the mark; a boolean does if it is the outcome of the check itself
    fragile: int = 0  # those of `shows` that a reduction may lose
    partial: int = 0  # those of `shows` that a slice may lose, since other elements have no mark


def _can_show_failure(array: Any) -> bool:
    """The lowest boolean, unsigned integer or short integer is an everyday value."""
    is_wide_integer = jnp.issubdtype(array.dtype, jnp.signedinteger) and array.dtype.itemsize >= 4
    return array.size > 0 and (is_wide_integer or jnp.issubdtype(array.dtype, jnp.inexact))


def can_hide_failure(program: Any, is_check: Callable[[Any], bool]) -> bool:
    """Whether a jaxpr's results depend on an equation that `is_check` accepts, and none of them has its mark."""
    results = _Walk(is_check, is_strict=False).call(program, None, True)
    if not (hidden := functools.reduce(operator.or_, [x.depends & ~x.shows for x in results], 0)):
        return False
    return bool(hidden & ~_either(_Walk(is_check, is_strict=True).call(program, None, True)).shows)


def _either(values: Iterable[_Known]) -> _Known:
    """For a sum, which has the mark as surely as its best term does."""
    depends = shows = firm = whole = 0
    for value in values:
        depends, shows = depends | value.depends, shows | value.shows
        firm, whole = firm | value.shows & ~value.fragile, whole | value.shows & ~value.partial
    return _Known(depends, shows, shows & ~firm, shows & ~whole)


def _worst(values: Sequence[_Known], shows: int) -> _Known:
    depends, _, fragile, partial = (functools.reduce(operator.or_, field) for field in zip(*values, strict=True))
    return _Known(depends, shows, fragile & shows, partial & shows)


def _in_all(values: Sequence[_Known]) -> _Known:
    return _worst(values, functools.reduce(operator.and_, [value.shows for value in values]))


def _side_by_side(values: Sequence[_Known], is_strict: bool) -> _Known:
    parts = [x._replace(partial=x.partial | (-1 if is_strict else x.depends) & ~x.shows) for x in values]
    return _worst(parts, _either(values).shows)


def _chosen(choice: _Known, cases: Sequence[_Known]) -> _Known:
    """A failure that can sway the choice shows only if it does so in every case."""
    return _worst([*cases, _Known(choice.depends)], _in_all(cases).shows | _either(cases).shows & ~choice.depends)


class _Walk:
    """A slice without the failed row is right, but cannot warn of another result. With `is_strict` it has no mark."""

    def __init__(self, is_check: Callable[[Any], bool], is_strict: bool) -> None:
        self._is_check, self._is_strict = is_check, is_strict
        self._count = 0

    def call(self, traced: Any, inputs: Sequence[_Known] | None, may_fail: bool) -> list[_Known]:
        """The outputs of a jaxpr. With `may_fail` false, its own checks pass."""
        jaxpr = getattr(traced, "jaxpr", traced)
        known = {} if inputs is None else dict(zip(jaxpr.invars, inputs, strict=True))

        def read(variables: Sequence[Any]) -> list[_Known]:
            return [_Known() if isinstance(each, Literal) else known.get(each, _Known()) for each in variables]

        for equation in jaxpr.eqns:
            operands = read(equation.invars)
            if may_fail or any(operand.depends for operand in operands):
                known.update(zip(equation.outvars, self._results(equation, operands, may_fail), strict=True))
        return read(jaxpr.outvars)

    def _results(self, equation: Any, operands: list[_Known], may_fail: bool) -> list[_Known]:
        name, params = equation.primitive.name, equation.params
        if may_fail and self._is_check(equation):
            bit, self._count = 1 << self._count, self._count + 1
            is_by_row = self._is_strict and equation.outvars[0].aval.ndim
            return [_Known(operands[0].depends | bit, bit, partial=bit if is_by_row else 0)]
        if name == "cond":
            branches = [self.call(branch, operands[1:], may_fail) for branch in params["branches"]]
            return [_chosen(operands[0], cases) for cases in zip(*branches, strict=True)]
        if name == "scan":
            start, end = carry_of_scan(equation)
            return self._loop(params["jaxpr"], operands[:start], operands[start:end], operands[end:], may_fail)
        if name == "while":
            return self._while_loop(params, operands, may_fail)
        if name == "optimization_barrier":
            return operands
        if name == "sort":  # each result has the elements of one operand
            return [operand._replace(depends=_either(operands).depends) for operand in operands]
        bodies = list(jaxprs_in_params(params))
        if [(len(body.invars), len(body.outvars)) for body in bodies] == [(len(operands), len(equation.outvars))]:
            return self.call(bodies[0], operands, may_fail)
        inner = _either([result for body in bodies for result in self.call(body, None, may_fail)])
        depends = _either([inner, *operands]).depends
        if not depends:
            return [_Known()] * len(equation.outvars)
        return [
            _marks_in(x.aval, equation, operands, self._is_strict)._replace(depends=depends) for x in equation.outvars
        ]

    def _loop(self, body: Any, fixed: list[_Known], carry: list[_Known], rows: list[_Known], may_fail: bool) -> list:
        """The last carry and the stacked outputs. A mark in the carry has to outlast later steps that do not fail."""
        steps = [self.call(body, [*fixed, *carry, *rows], may_fail)]
        while (step := self.call(body, [*fixed, *steps[-1][: len(carry)], *rows], False)) not in steps:
            steps.append(step)
        columns = list(zip(*steps, strict=True))
        stacked = [_side_by_side(column, self._is_strict) for column in columns[len(carry) :]]
        return [*map(_in_all, columns[: len(carry)]), *stacked]

    def _while_loop(self, params: Any, operands: list[_Known], may_fail: bool) -> list[_Known]:
        middle = params["cond_nconsts"]
        end = middle + params["body_nconsts"]
        first = operands[end:]
        last = self._loop(params["body_jaxpr"], operands[middle:end], first, [], may_fail)
        (starts,) = self.call(params["cond_jaxpr"], [*operands[:middle], *first], may_fail)
        (goes_on,) = self.call(params["cond_jaxpr"], [*operands[:middle], *last], False)
        starts = _Known(starts.depends)
        results = [_chosen(starts, pair) for pair in zip(first, last, strict=True)]
        overwritten = [before.shows & ~after.shows for before, after in zip(first, last, strict=True)]
        return [
            _worst([x, _Known(goes_on.depends)], x.shows & ~lost) for x, lost in zip(results, overwritten, strict=True)
        ]


def _marks_in(result: Any, equation: Any, operands: list[_Known], is_strict: bool) -> _Known:
    """For an equation that has no body to follow."""
    name, dtype = equation.primitive.name, getattr(result, "dtype", None)
    if dtype is None or not result.size or name in _LOSE_NAN:
        return _Known()
    if name == "select_n":  # a translation marks an integer by choosing on the outcome of its checks
        return _either([operands[0], _chosen(operands[0], operands[1:])]) if _can_show_failure(result) else _Known()
    if jnp.issubdtype(dtype, jnp.inexact):  # it makes NaN by casting that outcome, the only boolean that shows a mark
        pairs = zip(operands, equation.invars, strict=True)
        kept = [x for x, variable in pairs if is_inexact(variable) or variable.aval.dtype == bool]
    else:
        kept = operands if name in _MOVES else [operands[place] for place in _MOVES_BY_INDEX.get(name, ())]
    marks = _side_by_side(kept, is_strict) if name in _JOINS and kept else _either(kept)
    if name in _SLICES:
        return _worst([marks], marks.shows & ~marks.partial)
    if name.startswith("reduce_") and name != "reduce_precision":
        return _worst([marks], marks.shows & ~marks.fragile)
    return marks._replace(fragile=marks.shows if name in _WEAKEN_NAN else 0 if name in _PRODUCTS else marks.fragile)
