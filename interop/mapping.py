"""`map_arrays`: a map over nests that knows their ties."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import cython
import numpy as np
from cython.cimports.interop.leaves import open_nest
from cython.cimports.tensor.exchange.frameworks.registry import framework_of
from cython.cimports.tensor.exchange.plan import make_plan
from cython.cimports.tensor.nests.walk import flatten

from interop.conversions import to_numpy
from tensor.core.dtypes import find_dtype
from tensor.core.errors import NotNumericError
from tensor.core.view import View
from tensor.exchange.frameworks.base import Framework
from tensor.exchange.frameworks.registry import TARGETS
from tensor.exchange.plan import Request
from tensor.exchange.ties import Ties


def map_arrays(fn: Callable[..., Any], nest: Any, /, *others: Any) -> Any:
    """A nest like `nest`, with `fn(array, *leaves)` for each array, where `leaves` are at the same path in `others`.

    A tied array is visited once, and its result is put in all its places. `others` must then have equal arrays or
    numbers in those places. Leaves that are no arrays of numbers stay as they are.

    >>> weight = np.ones(2)
    >>> stepped = map_arrays(np.subtract, {"in": weight, "out": weight[:]}, {"in": 0.25, "out": 0.25})
    >>> stepped["in"], stepped["out"] is stepped["in"]
    (array([0.75, 0.75]), True)
    """
    leaves: list
    leaves, structure = open_nest(nest) if framework_of(nest) is None else flatten(nest)
    other_leaves = [structure.leaves_of(other) for other in others]
    firsts: list = first_places(leaves)
    for index, first in enumerate(firsts):  # before any call, since `fn` may write
        if (
            first is not None
            and first != index
            and not all([_agree(each[first], each[index]) for each in other_leaves])
        ):
            raise ValueError(
                f"{structure.path(first)} and {structure.path(index)} are tied, but another nest has different values "
                "there; add them up first if they are parts of one gradient, or untie the leaves with a copy"
            )
    for index, first in enumerate(firsts):
        if first == index:
            leaves[index] = fn(leaves[index], *[each[index] for each in other_leaves])
        elif first is not None:
            leaves[index] = leaves[first]
    return structure.unflatten(leaves)


def first_places(leaves: list) -> list:
    """For each array, the index of the first one that it is tied to, or its own. None for any other leaf."""
    ties: Ties = Ties()
    requests: dict = {}  # one for each type, since arrays of two types are not tied
    by_identity: dict = {}
    firsts: list = []
    for index, leaf in enumerate(leaves):
        source: Framework = framework_of(leaf)
        first = None
        if source is not None:
            first = index if isinstance(leaf, np.generic) else by_identity.get(id(leaf))
        if source is not None and first is None:
            try:
                first = _first_view(index, leaf, source, requests.setdefault(type(leaf), Request()), ties)
            except NotNumericError:
                pass
            except BufferError:  # a tracer, say, which has no memory
                first = index
            by_identity[id(leaf)] = first
        firsts.append(first if not isinstance(leaf, np.generic) or find_dtype(leaf.dtype) else None)
    return firsts


@cython.cfunc
def _first_view(index: cython.Py_ssize_t, leaf: Any, source: Framework, request: Request, ties: Ties) -> Any:
    if source.name not in TARGETS:
        if not find_dtype(getattr(leaf, "dtype", None)):  # only its values can tell whether they are numbers
            source.peek(leaf, False)
        return index
    # Arrays on the same bytes can have gradients of their own.
    if cython.cast(View, leaf).is_tracked() if source.name == "tensor" else getattr(leaf, "requires_grad", False):
        return index
    return ties.first_like(
        index, leaf, source, make_plan(leaf, source.peek(leaf, False), source, source, request), request
    )


def _agree(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if framework_of(first) is None and framework_of(second) is None:  # names may differ, but not rates or masks
        return not (isinstance(first, Number) or isinstance(second, Number)) or first == second
    if framework_of(first) is None or framework_of(second) is None:
        return False
    if first_places([first, second]) in ([0, 0], [None, None]):
        return True
    try:
        return np.array_equal(to_numpy(first), to_numpy(second), equal_nan=True)
    except BufferError:  # two tracers, say, which have no values to compare
        return False
