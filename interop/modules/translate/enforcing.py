"""Acts on the outcome of a trace's checks: by raising wherever that can be done, and otherwise by giving NaN.

StableHLO has no op that fails, so an exported program cannot raise. Nor can one on several devices, since a device that
stopped would leave the others waiting in their next collective. Such a program is refused if no result that it uses
could show a failure. Under `checkify`, a failure is a result of its own, wherever the program runs.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, partial_eval

from interop.bridges.jax.private import replace_under_checkify
from interop.modules.translate.checks import Check
from interop.modules.translate.graph import Node, Value
from interop.modules.translate.ops.table import Array
from interop.modules.translate.sharding import axes_of, varying_alike
from interop.modules.translate.xla_errors import report
from tensor.nests.splitting import replaced, selected

Errors = tuple[tuple[type[Exception], str], ...]  # the type and the message for each check

_WOULD_BE_SILENT = (
    "code that is exported, or runs on an accelerator or several devices, cannot raise. A translation there shows a "
    "failed check as NaN or as the lowest int32 or int64, and this program uses no result of such a type. Have the "
    "torch code return one, as by `.float()`, and use it; or wrap the function in jax.experimental.checkify.checkify. "
    "Otherwise nothing would tell you if "
)

# Takes a boolean for each check, along the last axis, and gives whether all are true, unless it raises. It gives that
# twice: for the results that can show a failure, and for the others. `is_shown` says whether the first is used.
_require_p = Primitive("require")
_require_p.multiple_results = True


def errors_of(checks: Sequence[Check]) -> Errors:
    return tuple((check.error_type, check.message) for check in checks)


def checked(values: list[Value], checks: list[Check]) -> list[Value]:
    """Records `enforced` as a node, for the gradients of a backward pass."""
    node = Node(enforced, (values, [check.has_passed for check in checks], errors_of(checks)), {}, values)
    return list(filter(None, node.outputs))


def enforced(outputs: list[Array], passed: Any, errors: Errors, inputs: Sequence[Array] = ()) -> list[Array]:
    """The outputs, if all checks have passed. Under a transform they depend on that, as do the inputs' gradients."""
    passed = jnp.asarray(passed)
    if not isinstance(passed, jax.core.Tracer):
        _raise_first(passed.tolist(), errors)
        return outputs
    can_show = list(map(_can_show_failure, outputs))
    shown, hidden = _require_p.bind(passed, errors=errors, is_shown=any(can_show))
    outputs = [_spoilt(*varying_alike([x, shown if can else hidden])) for x, can in zip(outputs, can_show, strict=True)]
    inputs = [x for x in inputs if isinstance(x, jax.core.Tracer) and jnp.issubdtype(x.dtype, jnp.inexact)]
    floats = tuple([place for place, x in enumerate(outputs) if jnp.issubdtype(x.dtype, jnp.inexact)])
    if not inputs or not floats:
        return outputs
    return replaced(outputs, floats, _with_spoilt_gradients(selected(outputs, floats), inputs, shown))


@jax.custom_jvp
def _with_spoilt_gradients(outputs: list[Array], inputs: list[Array], has_passed: Array) -> list[Array]:
    """After a failed check each input gets NaN directly, since a mask in the backward pass could stop an output's."""
    return outputs


@functools.partial(_with_spoilt_gradients.defjvp, symbolic_zeros=True)
def _push_forward(primals: Any, tangents: Any) -> tuple[list[Array], list[Any]]:
    has_passed = primals[2]
    totals = [x.real.astype(jnp.float32).sum() for x in tangents[1] if not isinstance(x, SymbolicZero)]

    @functools.cache
    def term_for(axes: frozenset[Any]) -> Array | None:
        # Under `shard_map`, an input that varies over more axes than an output is no part of it.
        parts = [total for total in totals if axes_of([total]) <= axes]
        if not parts:
            return None
        # Both choices are needed, so that no infinity meets a zero in either mode.
        factor = jnp.where(has_passed, 0, jnp.float32(jnp.nan))
        return jnp.where(has_passed, 0, functools.reduce(jnp.add, parts) * factor)

    def spoilt(output: Array, tangent: Array) -> Array:
        term = None if isinstance(tangent, SymbolicZero) else term_for(axes_of([output]))
        return tangent if term is None else tangent + term.astype(tangent.dtype)

    return _with_spoilt_gradients(*primals), list(map(spoilt, primals[0], tangents[0]))


def _can_show_failure(array: Array) -> bool:
    """The lowest boolean, unsigned integer or short integer is an everyday value."""
    is_wide_integer = jnp.issubdtype(array.dtype, jnp.signedinteger) and array.dtype.itemsize >= 4
    return array.size > 0 and (is_wide_integer or jnp.issubdtype(array.dtype, jnp.inexact))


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


def _require_now(passed: Array, errors: Errors, is_shown: bool) -> list[Array]:
    _raise_first(_of_all_rows(passed).tolist(), errors)
    return [passed.all(-1)] * 2


def _require_by_checkify(passed: Array, errors: Errors, is_shown: bool) -> list[Array]:
    for has_passed, (error_type, message) in zip(_of_all_rows(passed), errors, strict=True):
        checkify.check(has_passed, f"{error_type.__name__}: {message}".replace("{", "{{").replace("}", "}}"))
    return [passed.all(-1)] * 2


def _require_compiled(passed: Array, errors: Errors, can_raise: bool) -> Array:
    def failure(error_type: type[Exception], message: str, true: Array) -> Array:
        return varying_alike([report(f"{error_type.__name__}: {message}", can_raise, true)], [true])[0]

    checks = _of_all_rows(passed)
    branches: list[Any] = [*[functools.partial(failure, *error) for error in errors], lambda true: true]
    branch = jnp.where(checks.all(), len(errors), checks.argmin())
    # With `&`, XLA would drop the report of a failure that it can work out in advance.
    return passed.all(-1) == lax.switch(branch, branches, varying_alike([jnp.array(True)], [passed])[0])


def _lower(context: Any, passed: Any, errors: Errors, is_shown: bool) -> Any:
    module, devices = context.module_context, context.module_context.axis_context
    can_report = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    is_alone = (devices.mesh.size if hasattr(devices, "mesh") else getattr(devices, "num_devices", None)) == 1
    if not is_shown and not (can_report and is_alone):
        raise NotImplementedError(_WOULD_BE_SILENT + errors[0][1])

    def require(passed: Array) -> list[Array]:
        return [_require_compiled(passed, errors, can_raise=is_alone) if can_report else passed.all(-1)] * 2

    return mlir.lower_fun(require)(context, passed)


def _without_unused(used: Sequence[bool], *others: Any) -> tuple[list[bool], Any]:
    equation = others[-1]  # JAX 0.12 passes one more argument before it
    if not any(used):
        return [False], None
    return [True], equation.replace(params={**equation.params, "is_shown": used[0]})


def _batch(operands: Sequence[Array], axes: Sequence[int], **params: Any) -> tuple[list[Array], list[int]]:
    return _require_p.bind(jnp.moveaxis(operands[0], axes[0], 0), **params), [0, 0]


def _types_of_results(passed: Any, **_: Any) -> list[Any]:
    sharding = passed.sharding.update(spec=jax.P(*passed.sharding.spec[:-1]))
    return [passed.update(shape=passed.shape[:-1], sharding=sharding)] * 2


_require_p.def_impl(_require_now)
_require_p.def_abstract_eval(_types_of_results)
mlir.register_lowering(_require_p, _lower)
batching.primitive_batchers[_require_p] = _batch
partial_eval.dce_rules[_require_p] = _without_unused
replace_under_checkify(_require_p, _require_by_checkify)
