"""Acts on the outcome of a trace's checks: by raising wherever that can be done, and otherwise by giving NaN.

StableHLO has no op that fails, so an exported program cannot raise. Nor can one on several devices, since a device that
stopped would leave the others waiting in their next collective.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from interop.modules.translate.checks import Check
from interop.modules.translate.graph import Node, Value
from interop.modules.translate.ops.table import Array
from interop.modules.translate.sharding import varying_alike
from interop.modules.translate.xla_errors import report

Errors = tuple[tuple[type[Exception], str], ...]  # the type and the message for each check

# Takes a boolean for each check, along the last axis, and gives whether all are true, unless it raises.
_require_p = Primitive("require")


def errors_of(checks: Sequence[Check]) -> Errors:
    return tuple((check.error_type, check.message) for check in checks)


def checked(values: list[Value], checks: list[Check]) -> list[Value]:
    """Records `enforced` as a node, for the gradients of a backward pass."""
    node = Node(enforced, (values, [check.has_passed for check in checks], errors_of(checks)), {}, values)
    return list(filter(None, node.outputs))


def enforced(outputs: list[Array], passed: Any, errors: Errors) -> list[Array]:
    """The outputs, if all checks have passed. Under a transform they are made to depend on that."""
    passed = jnp.asarray(passed)
    if not isinstance(passed, jax.core.Tracer):
        _raise_first(passed.tolist(), errors)
        return outputs
    has_passed = _require_p.bind(passed, errors=errors)
    return [_spoilt(*varying_alike([output, has_passed])) for output in outputs]


def _raise_first(passed: Sequence[bool], errors: Errors) -> None:
    for has_passed, (error_type, message) in zip(passed, errors, strict=True):
        if not has_passed:
            raise error_type(message)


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
    return passed.all(-1)


def _require_compiled(passed: Array, errors: Errors, can_raise: bool) -> Array:
    def failure(error_type: type[Exception], message: str, true: Array) -> Array:
        return varying_alike([report(f"{error_type.__name__}: {message}", can_raise, true)], [true])[0]

    checks = _of_all_rows(passed)
    branches: list[Any] = [*[functools.partial(failure, *error) for error in errors], lambda true: true]
    branch = jnp.where(checks.all(), len(errors), checks.argmin())
    # With `&`, XLA would drop the report of a failure that it can work out in advance.
    return passed.all(-1) == lax.switch(branch, branches, varying_alike([jnp.array(True)], [passed])[0])


def _lower(context: Any, passed: Any, errors: Errors) -> Any:
    """An exported program must run without us, and a device that stopped would leave the others waiting for it."""
    module = context.module_context
    function: Any = functools.partial(jnp.all, axis=-1)
    if tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export:
        devices = module.axis_context
        is_alone = (devices.mesh.size if hasattr(devices, "mesh") else getattr(devices, "num_devices", None)) == 1
        function = functools.partial(_require_compiled, errors=errors, can_raise=is_alone)
    return mlir.lower_fun(function, multiple_results=False)(context, passed)


def _batch(operands: Sequence[Array], axes: Sequence[int], errors: Errors) -> tuple[Array, int]:
    return _require_p.bind(jnp.moveaxis(operands[0], axes[0], 0), errors=errors), 0


def _type_of_result(passed: Any, errors: Errors) -> Any:
    sharding = passed.sharding.update(spec=jax.P(*passed.sharding.spec[:-1]))
    return passed.update(shape=passed.shape[:-1], sharding=sharding)


_require_p.def_impl(_require_now)
_require_p.def_abstract_eval(_type_of_result)
mlir.register_lowering(_require_p, _lower)
batching.primitive_batchers[_require_p] = _batch
