"""Acts on the outcome of a trace's checks: by raising wherever that can be done, and otherwise by giving NaN."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from interop.modules.translate.ops.table import Array
from interop.modules.translate.sharding import varying_alike
from interop.modules.translate.xla_errors import fail

Errors = tuple[tuple[type[Exception], str], ...]  # the type and the message for each check

# Takes a boolean for each check, along the last axis, and gives True unless it raises.
_require_p = Primitive("require")


def enforced(outputs: list[Array], passed: Array, errors: Errors) -> list[Array]:
    """The outputs, if all checks have passed. Under a transform they are made to depend on that."""
    if isinstance(passed, jax.core.Tracer):
        return _spoilt_unless(outputs, passed, errors)
    _raise_first(passed.tolist(), errors)
    return outputs


def _raise_first(passed: Sequence[bool], errors: Errors) -> None:
    for has_passed, (error_type, message) in zip(passed, errors, strict=True):
        if not has_passed:
            raise error_type(message)


def _spoilt_unless(outputs: list[Array], passed: Array, errors: Errors) -> list[Array]:
    has_passed = passed.all() & _require_p.bind(passed, errors=errors)
    return [_spoilt(*varying_alike([output, has_passed])) for output in outputs]


def _spoilt(array: Array, has_passed: Array) -> Array:
    """After a failed check, NaN with a gradient of NaN, or the lowest integer of its type."""
    if jnp.issubdtype(array.dtype, jnp.inexact):
        spoil = jnp.where(has_passed, 1.0, jnp.nan).astype(array.real.dtype)
        return lax.complex(array.real * spoil, array.imag * spoil) if jnp.iscomplexobj(array) else array * spoil
    return jnp.where(has_passed, array, False if array.dtype == jnp.bool_ else jnp.iinfo(array.dtype).min)


def _of_all_rows(passed: Array) -> Array:
    return passed.all(tuple(range(passed.ndim - 1)))


def _require_now(passed: Array, errors: Errors) -> Array:
    _raise_first(_of_all_rows(passed).tolist(), errors)
    return jnp.array(True)


def _require_compiled(passed: Array, errors: Errors) -> Array:
    passed = _of_all_rows(passed)
    failures = [functools.partial(fail, f"{error_type.__name__}: {message}") for error_type, message in errors]
    return lax.switch(jnp.where(passed.all(), len(errors), passed.argmin()), [*failures, jnp.all], passed)


def _lower(context: Any, passed: Any, errors: Errors) -> Any:
    """An exported program must run without us, and a device that stopped would leave the others waiting for it."""
    module = context.module_context
    is_alone = getattr(module.axis_context, "num_devices", None) == 1
    can_fail = is_alone and tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    function = functools.partial(_require_compiled, errors=errors) if can_fail else lambda _: jnp.array(True)
    return mlir.lower_fun(function, multiple_results=False)(context, passed)


def _batch(operands: Sequence[Array], axes: Sequence[int], errors: Errors) -> tuple[Array, None]:
    return _require_p.bind(jnp.moveaxis(operands[0], axes[0], 0), errors=errors), None


_require_p.def_impl(_require_now)
_require_p.def_abstract_eval(lambda _, errors: jax.typeof(True).update(weak_type=False))
mlir.register_lowering(_require_p, _lower)
batching.primitive_batchers[_require_p] = _batch
