"""Turns the Python floats that a JAX function is given into an input, so that a new value needs no new compilation.

The function is traced with FloatTracers. That trace is accepted only if it never asked for a value, ran the same Python
instructions as a trace with the floats themselves, and gave the same types.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from autodiff.compilation import jax_internals
from autodiff.compilation.float_tracers import FloatOps, FloatTracer
from autodiff.compilation.instruction_log import InstructionLog, run_logged
from autodiff.compilation.moved_names import subjaxprs
from autodiff.guards.library import is_library, package_of

# Traces the function afresh with these values for its floats. Returns the jaxpr, and whatever else the caller needs.
Trace = Callable[[list[Any]], tuple[ClosedJaxpr, Any]]

# JAX folds these away for a constant, or adds them for one.
_PLUMBING = ("convert_element_type", "broadcast_in_dim", "concatenate", "stack", "stage", "copy", "device_put")
_WITH_DERIVATIVE_RULES = ("custom_jvp_call", "custom_vjp_call")


class Lifted:
    """A trace that serves any values of the floats, except those at the places in `pinned`.

    `jaxpr` has one more input than the function's, at the end, which `vector` makes. `aux` is what `trace` gave.
    """

    def __init__(self, traced: ClosedJaxpr, aux: Any, arithmetic: FloatOps, pinned: tuple[int, ...]) -> None:
        self.aux, self.pinned, self._arithmetic = aux, pinned, arithmetic
        self._registers = [constant.register for constant in traced.consts if type(constant) is FloatTracer]
        self._dtype = jax.typeof(1.0).dtype
        self._casts = _casts_of_weak_floats(traced.jaxpr) - {self._dtype, np.dtype(np.float32)}

        def evaluate(*inputs: Any) -> list[Any]:
            scalars = map(jax_internals.weakly_typed, jnp.unstack(inputs[-1]))
            constants = [next(scalars) if type(constant) is FloatTracer else constant for constant in traced.consts]
            return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))(*inputs[:-1])

        vector = jax.ShapeDtypeStruct((len(self._registers),), self._dtype)
        self.jaxpr: ClosedJaxpr = jax.make_jaxpr(evaluate)(*traced.in_avals, vector)

    def vector(self, values: Sequence[float]) -> np.ndarray | None:
        """The last input, or None if these values need a trace of their own, as a division by zero does."""
        registers = self._arithmetic.run(values)
        if registers is None:
            return None
        scalars = [registers[register] for register in self._registers]
        if self._casts and not _cast_alike(scalars, self._casts):
            return None
        return np.array(scalars, self._dtype)


def lift_floats(trace: Trace, values: Sequence[float]) -> Lifted | None:
    """Lifts as many of `values` as can be, or returns None if none can. An error of the function itself propagates.

    The function should have been traced before, since a run that fills its caches has other instructions.
    """
    if not jax_internals.work():
        return None
    (jaxpr, _), log = run_logged(lambda: trace(list(values)))
    concrete, places = _Concrete(jaxpr, log), list(range(len(values)))
    lifted = _attempt(trace, values, places, concrete)
    if lifted is not None or len(values) == 1:
        return lifted
    alone = {place: _attempt(trace, values, [place], concrete) for place in places}
    places = [place for place in places if alone[place] is not None]
    together = _attempt(trace, values, places, concrete) if 1 < len(places) < len(values) else None
    return together or (alone[places[0]] if places else None)


class _Concrete(NamedTuple):
    jaxpr: ClosedJaxpr
    log: InstructionLog


def _attempt(trace: Trace, values: Sequence[float], places: list[int], concrete: _Concrete) -> Lifted | None:
    """Lifts just the floats at `places`, or returns None."""
    arithmetic = FloatOps(len(values))
    floats = [FloatTracer(arithmetic, place) if place in places else value for place, value in enumerate(values)]
    try:
        (traced, aux), log = run_logged(lambda: trace(floats))
        if arithmetic.needs_values or log != concrete.log or not _agrees(traced, concrete.jaxpr):
            return None
        lifted = Lifted(traced, aux, arithmetic, tuple(place for place in range(len(values)) if place not in places))
    except Exception:  # the concrete trace did not raise, so a FloatTracer is the cause
        return None
    finally:
        arithmetic.is_open = False
    _trace_derivative_rules(lifted.jaxpr)
    return None if arithmetic.needs_values else lifted


def _agrees(traced: ClosedJaxpr, concrete: ClosedJaxpr) -> bool:
    """Whether the trace with FloatTracers is the one with the floats themselves, apart from their values."""
    pairs = zip(traced.jaxpr.constvars, traced.consts, strict=True)
    tracers = [variable for variable, constant in pairs if type(constant) is FloatTracer]
    return (
        traced.out_avals == concrete.out_avals
        and not any(output is variable for output in traced.jaxpr.outvars for variable in tracers)
        and _operations(traced.jaxpr) == _operations(concrete.jaxpr)
        and _literals(traced.jaxpr) <= _literals(concrete.jaxpr)
        and not any(map(_calls_python_later, _equations(traced.jaxpr)))
    )


def _equations(jaxpr: Any) -> Iterator[Any]:
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from _equations(inner)


def _operations(jaxpr: Any) -> Counter[str]:
    """`jnp.asarray` hands a FloatTracer back as it is, so arithmetic that belongs to JAX could move to Python."""
    return Counter(name for equation in _equations(jaxpr) if (name := equation.primitive.name) not in _PLUMBING)


def _literals(jaxpr: Any) -> set[str]:
    """They show a use of a float's type that is not a branch, as in `x * (type(t) is float)`."""
    operands = [operand for equation in _equations(jaxpr) for operand in equation.invars]
    return {str(np.asarray(operand.val).tolist()) for operand in operands if isinstance(operand, Literal)}


def _calls_python_later(equation: Any) -> bool:
    """Whether the equation has Python code that runs after the trace, and which may have kept a FloatTracer."""
    name = equation.primitive.name
    if name in _WITH_DERIVATIVE_RULES or name == "custom_linear_solve":
        return False
    holds_code = any(package_of(value) == "interop" or not is_library(value) for value in equation.params.values())
    return holds_code or "callback" in name or name.startswith(("custom_", "debug_"))


def _trace_derivative_rules(jaxpr: ClosedJaxpr) -> None:
    """JAX runs custom rules only when it differentiates. This runs them, in case one holds a FloatTracer."""
    if not any(equation.primitive.name in _WITH_DERIVATIVE_RULES for equation in _equations(jaxpr.jaxpr)):
        return

    def differentiate(forward: bool, *inputs: Any) -> None:
        places = [place for place, x in enumerate(inputs[:-1]) if jnp.issubdtype(x.dtype, jnp.inexact)]

        def function(*varied: Any) -> list[Any]:
            replaced = dict(zip(places, varied, strict=True))
            outputs = jaxpr_as_fun(jaxpr)(*[replaced.get(place, x) for place, x in enumerate(inputs)])
            return [output for output in outputs if jnp.issubdtype(output.dtype, jnp.inexact)]

        primals = [inputs[place] for place in places]
        if forward:
            jax.jvp(function, primals, primals)
        else:
            outputs, pull_back = jax.vjp(function, *primals)
            pull_back(outputs)

    for forward in (False, True):
        with contextlib.suppress(Exception):  # a mode that the function lacks is an error only if it is asked for
            jax.make_jaxpr(differentiate, static_argnums=0)(forward, *jaxpr.in_avals)
            return


def _casts_of_weak_floats(jaxpr: Any) -> set[np.dtype]:
    casts = [equation for equation in _equations(jaxpr) if equation.primitive is jax.lax.convert_element_type_p]
    sources = [(cast.invars[0].aval, cast.params["new_dtype"]) for cast in casts]
    return {dtype for aval, dtype in sources if aval.weak_type and aval.dtype.kind == "f" and dtype.kind != "c"}


def _cast_alike(scalars: list[float], dtypes: set[np.dtype]) -> bool:
    """JAX casts a Python float either directly or through float32, so the two must give the same."""
    exact = np.array(scalars)
    try:
        with np.errstate(all="raise", under="ignore"):
            rounded = exact.astype(np.float32)
            return all(_same_cast(exact, rounded, dtype) for dtype in dtypes)
    except FloatingPointError:
        return False


def _same_cast(exact: np.ndarray, rounded: np.ndarray, dtype: np.dtype) -> bool:
    direct = exact.astype(dtype)
    fits = dtype.kind not in "iu" or bool(np.all(direct == np.trunc(exact)))
    return fits and direct.tobytes() == rounded.astype(dtype).tobytes()
