"""Finds the outputs of a jaxpr that are just one of its inputs.

`nnx.remat` and the like give back a new array for each variable of a layer, also for those that it only read. Taking
these for writes would be right, but would copy every parameter at every call.
"""

from typing import Any, NamedTuple

from jax.extend.core import Literal

from autodiff.compilation.moved_names import jaxprs_in_params


class Source(NamedTuple):
    position: int  # among the inputs
    axes: tuple[int, ...]  # as for a transpose of that input


def forwarded_inputs(jaxpr: Any) -> list[int | None]:
    """For each output, the position of an input that it is known to equal, or None."""
    return [
        source.position if source and source.axes == tuple(sorted(source.axes)) else None for source in _sources(jaxpr)
    ]


def _sources(jaxpr: Any) -> list[Source | None]:
    known: dict[Any, Source] = {
        variable: Source(position, tuple(range(_rank(variable)))) for position, variable in enumerate(jaxpr.invars)
    }

    def source_of(operand: Any) -> Source | None:
        return None if isinstance(operand, Literal) else known.get(operand)

    for equation in jaxpr.eqns:
        for result, inner in zip(equation.outvars, _sources_within(equation), strict=False):
            if inner and (outer := source_of(equation.invars[inner.position])):
                known[result] = Source(outer.position, tuple(outer.axes[axis] for axis in inner.axes))
    return list(map(source_of, jaxpr.outvars))


def _sources_within(equation: Any) -> list[Source | None]:
    """Those of an equation's results, among its operands. It is empty where none is known."""
    name = equation.primitive.name
    if name == "transpose":
        return [Source(0, equation.params["permutation"])]
    if name in ("jit", "remat2"):
        return _sources(*jaxprs_in_params(equation.params))
    if name != "scan":
        return []
    # Only an operand that is sliced and stacked again. Such a one has an axis fewer inside the loop.
    (body,) = jaxprs_in_params(equation.params)
    is_sliced = [_rank(outer) > _rank(inner) for outer, inner in zip(equation.invars, body.invars, strict=True)]
    return [
        Source(source.position, (0, *(axis + 1 for axis in source.axes)))
        if source and is_sliced[source.position] and _rank(result) > len(source.axes)
        else None
        for result, source in zip(equation.outvars, _sources(body), strict=True)
    ]


def _rank(variable: Any) -> int:
    return len(getattr(variable.aval, "shape", ()))  # a token has no shape
