"""Acts on the outcome of a trace's checks: by raising wherever that can be done, and otherwise by giving NaN.

StableHLO has no op that fails, so an exported program cannot raise, and a TPU runs no custom call of ours. Nor can a
device raise where the others cannot join it. Such a program is refused if its results could hide a failure.
Under `checkify`, a failure is a result of its own.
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
from jax.interpreters import batching, mlir

from interop.bridges.jax.private import program_being_lowered, replace_under_checkify
from interop.modules.translate.checks import Check
from interop.modules.translate.devices import can_meet_at, devices_of
from interop.modules.translate.graph import Node, Value
from interop.modules.translate.marks import can_hide_failure
from interop.modules.translate.ops.table import Array, nan_unless
from interop.modules.translate.sharding import axes_of, varying_alike
from interop.modules.translate.xla_errors import has_reports, report
from tensor.nests.splitting import replaced, selected

Errors = tuple[tuple[type[Exception], str], ...]  # the type and the message for each check

_WOULD_BE_SILENT = (
    "code cannot raise if it is exported or runs on a TPU, nor in a shard_map or pmap that has no collective, is "
    "nested, or has this call in a while_loop or a cond that may differ by device. There each call of a translation "
    "shows a failed check as NaN or as the lowest int32 or int64, and for this call no result of the program is sure "
    "to keep that: argmax, max, a sum after relu, a comparison or a where can hide it. Also return a float from this "
    "call, such as the sum of its logits; or take such steps in the torch code; or wrap the function in "
    "jax.experimental.checkify.checkify. Otherwise nothing would tell you if "
)

# Takes a boolean for each check, along the last axis, and gives whether all are true, unless it raises.
_require_p = Primitive("require")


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
    has_passed = _require_p.bind(passed, errors=errors)
    outputs = [_spoilt(*varying_alike([x, has_passed])) for x in outputs]
    inputs = [x for x in inputs if isinstance(x, jax.core.Tracer) and jnp.issubdtype(x.dtype, jnp.inexact)]
    floats = tuple([place for place, x in enumerate(outputs) if jnp.issubdtype(x.dtype, jnp.inexact)])
    if not inputs or not floats:
        return outputs
    return replaced(outputs, floats, _with_spoilt_gradients(selected(outputs, floats), inputs, has_passed))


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
        factor = nan_unless(has_passed, jnp.float32) - 1
        return jnp.where(has_passed, 0, functools.reduce(jnp.add, parts) * factor)

    def spoilt(output: Array, tangent: Array) -> Array:
        term = None if isinstance(tangent, SymbolicZero) else term_for(axes_of([output]))
        return tangent if term is None else tangent + term.astype(tangent.dtype)

    return _with_spoilt_gradients(*primals), list(map(spoilt, primals[0], tangents[0]))


def _raise_first(passed: Sequence[bool], errors: Errors) -> None:
    for has_passed, (error_type, message) in zip(passed, errors, strict=True):
        if not has_passed:
            raise error_type(message)


def _spoilt(array: Array, has_passed: Array) -> Array:
    """After a failed check, NaN with a gradient of NaN, or the lowest integer of its type."""
    if jnp.issubdtype(array.dtype, jnp.inexact):
        spoil = nan_unless(has_passed, array.real.dtype)
        return lax.complex(array.real * spoil, array.imag * spoil) if jnp.iscomplexobj(array) else array * spoil
    return jnp.where(has_passed, array, False if array.dtype == jnp.bool_ else jnp.iinfo(array.dtype).min)


def _of_all_rows(passed: Array) -> Array:
    return passed.all(tuple(range(passed.ndim - 1)))


def _require_now(passed: Array, errors: Errors) -> Array:
    _raise_first(_of_all_rows(passed).tolist(), errors)
    return passed.all(-1)


def _require_by_checkify(passed: Array, errors: Errors) -> Array:
    for has_passed, (error_type, message) in zip(_of_all_rows(passed), errors, strict=True):
        checkify.check(has_passed, f"{error_type.__name__}: {message}".replace("{", "{{").replace("}", "}}"))
    return passed.all(-1)


def _lower(context: Any, passed: Any, errors: Errors) -> Any:
    def is_this_check(equation: Any) -> bool:
        return equation.primitive is _require_p and equation.params["errors"] == errors

    module, program = context.module_context, program_being_lowered()
    can_report = not module.lowering_parameters.for_export and all(map(has_reports, module.platforms))
    devices = devices_of(context, program)
    can_raise = can_report and (
        not devices.manual_axes or (program is not None and can_meet_at(program, is_this_check))
    )
    if not can_raise and (program is None or can_hide_failure(program, is_this_check)):
        raise NotImplementedError(_WOULD_BE_SILENT + errors[0][1])

    def failure(error_type: type[Exception], message: str, true: Array) -> Array:
        reported = report(f"{error_type.__name__}: {message}", can_raise, devices.meet(true) if can_raise else true)
        return varying_alike([reported], [true])[0]

    def require(passed: Array) -> Array:
        if not can_report:
            return passed.all(-1)
        checks = devices.agree(_of_all_rows(passed)) if can_raise else _of_all_rows(passed)
        branches: list[Any] = [*[functools.partial(failure, *error) for error in errors], lambda true: true]
        branch = jnp.where(checks.all(), len(errors), checks.argmin())
        # With `&`, XLA would drop the report of a failure that it can work out in advance.
        return passed.all(-1) == lax.switch(branch, branches, varying_alike([jnp.array(True)], [passed])[0])

    return mlir.lower_fun(require, multiple_results=False)(context, passed)


def _batch(operands: Sequence[Array], axes: Sequence[int], errors: Errors) -> tuple[Array, int]:
    return _require_p.bind(jnp.moveaxis(operands[0], axes[0], 0), errors=errors), 0


def _type_of_result(passed: Any, errors: Errors) -> Any:
    sharding = passed.sharding.update(spec=jax.P(*passed.sharding.spec[:-1]))
    return passed.update(shape=passed.shape[:-1], sharding=sharding)


_require_p.def_impl(_require_now)
_require_p.def_abstract_eval(_type_of_result)
mlir.register_lowering(_require_p, _lower)
batching.primitive_batchers[_require_p] = _batch
replace_under_checkify(_require_p, _require_by_checkify)
