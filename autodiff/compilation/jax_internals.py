"""All that `autodiff` uses of JAX beyond its documented interface.

Each use only saves time or compilations, so the callers go without it unless `work()` is true.
"""

import functools
import inspect
from collections import defaultdict
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, Primitive, Var
from jax.interpreters import mlir


@functools.cache
def work() -> bool:
    """Whether this version of JAX takes everything below as it is meant."""
    try:
        with jax.core.eval_context():
            scalar, x = OuterScalar(), np.ones(1, np.float32)
            jax.jit(on_calling_thread).lower(x)
            _, literals = without_float_literals(jax.make_jaxpr(lambda x: x * 0.5)(x).jaxpr)
            return (
                [np.asarray(values).tolist() for values in literals.values()] == [[0.5]]
                and jax.make_jaxpr(weakly_typed)(np.float32(1)).out_avals[0].weak_type
                and jax.make_jaxpr(lambda x: x * scalar)(x).consts[0] is scalar
            )
    except Exception:
        return False


def _lower_with_callback(context: Any, array: Any) -> list[Any]:
    from jax.experimental.buffer_callback import buffer_callback

    unused = buffer_callback(lambda *_: None, jax.ShapeDtypeStruct((), np.uint8))
    mlir.lower_fun(unused, multiple_results=False)(
        context.replace(avals_in=[], avals_out=[jax.core.ShapedArray((), np.uint8)])
    )
    return [array]


# XLA hands a CPU computation to another thread, which takes longer to wake than a small one takes to run, unless the
# computation has a host callback. This identity function declares one, which XLA then drops as unused.
_identity_p = Primitive("run_on_calling_thread")
_identity_p.def_impl(lambda array: array)
_identity_p.def_abstract_eval(lambda aval: aval)
mlir.register_lowering(_identity_p, lambda context, array: [array])
mlir.register_lowering(_identity_p, _lower_with_callback, platform="cpu")


def on_calling_thread(array: Any) -> Any:
    return _identity_p.bind(array)


def weakly_typed(scalar: Any) -> Any:
    """The same value, which now takes the dtype of the arrays that it meets, as a Python number does."""
    return jax.lax.convert_element_type_p.bind(scalar, new_dtype=scalar.dtype, weak_type=True, sharding=None)


def without_float_literals(jaxpr: Any) -> tuple[Any, dict[Any, list[Any]]]:
    """The jaxpr with one more constant for each float scalar that was written in it, and their values by dtype."""
    scalars: defaultdict[Any, dict[Var, Any]] = defaultdict(dict)

    def as_variable(operand: Any) -> Any:
        aval = operand.aval
        if not isinstance(operand, Literal) or aval.shape or aval.dtype.kind in "biu":
            return operand
        variable = Var(aval)
        scalars[aval.dtype][variable] = operand.val
        return variable

    equations = [equation.replace(invars=list(map(as_variable, equation.invars))) for equation in jaxpr.eqns]
    variables = [*jaxpr.constvars, *[variable for group in scalars.values() for variable in group]]
    values = {dtype: list(group.values()) for dtype, group in scalars.items()}
    return jaxpr.replace(eqns=equations, constvars=variables), values


_TRACER_ARGUMENT_COUNT = len(inspect.signature(jax.core.Tracer.__init__).parameters) - 1  # JAX 0.8's takes no type


class OuterScalar(jax.core.Tracer):
    """To JAX it is a weakly typed float of some outer trace, and so it ends up among the constants of a jaxpr."""

    __slots__ = ("_aval",)

    def __init__(self) -> None:
        self._line_info = None
        self._aval = jax.typeof(1.0)
        super().__init__(*(_outer_trace(), self._aval)[:_TRACER_ARGUMENT_COUNT])

    @property
    def aval(self) -> Any:
        self.before_use()
        return self._aval

    @aval.setter
    def aval(self, aval: Any) -> None:
        self._aval = aval

    def before_use(self) -> None:
        """Is called whenever JAX asks for its type."""


@functools.cache
def _outer_trace() -> Any:
    return jax.core.Trace()
