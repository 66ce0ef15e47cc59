"""The private parts of JAX that the bridges use. Each is used only after a self-check."""

import contextlib
import functools
import importlib
import inspect
import itertools
import traceback
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive, primitives
from jax.interpreters import mlir, partial_eval

from autodiff.compilation.moved_names import all_equations, subjaxprs
from interop.bridges.core.signature import Arrays

_sample_p = Primitive("loop_invariant")
_sample_p.def_abstract_eval(lambda aval: aval)


def keep_in_loops(must_stay: Callable[[Any], bool]) -> bool:
    """Keeps the equations that `must_stay` accepts inside their `scan`, and returns whether that has worked.

    Under `grad`, JAX before 0.12 moves what is the same in each step out of the loop, even if it has effects, so that
    all steps would share one dropout mask. The two functions that do it are wrapped, to leave such loops alone.
    """
    if not _hoists():
        return True

    def has_any(jaxpr: Any) -> bool:
        return any(each.primitive is _sample_p or must_stay(each) for each in all_equations(jaxpr))

    with contextlib.suppress(Exception):
        _wrap_hoisting(has_any)
        return not _hoists()
    return False


def _wrap_hoisting(has_any: Callable[[Any], bool]) -> None:
    loops: Any = importlib.import_module("jax._src.lax.control_flow.loops")
    hoist, internals = loops._scan_known_hoisting, loops.pe

    def hoist_under_grad(body: Any, constants: Any, residual_count: int) -> Any:
        if has_any(body.jaxpr):
            return body, constants, [False] * residual_count, []
        return hoist(body, constants, residual_count)

    def split_under_checkpoint(body: Any, are_varying: list[bool], *rest: Any) -> Any:
        """The part to run before the loop, and the part to run in it. The first only hands the constants on."""
        count = are_varying.count(False)
        if not has_any(body.jaxpr) or any(are_varying[:count]):
            return internals.partial_eval_jaxpr_nounits(body, are_varying, *rest)
        constants = body.in_avals[:count]
        before = jax.make_jaxpr(lambda *values: values)(*constants)
        before = before.replace(jaxpr=before.jaxpr.replace(debug_info=body.jaxpr.debug_info.with_unknown_names()))
        return before, body, [True] * len(body.out_avals), constants

    # This rule hoists in its own body, so it gets a copy that sees our function in place of JAX's.
    rules = partial_eval.partial_eval_jaxpr_custom_rules
    rule = rules[primitives.scan_p]
    patched = types.SimpleNamespace(**vars(internals) | {"partial_eval_jaxpr_nounits": split_under_checkpoint})
    rules[primitives.scan_p] = types.FunctionType(rule.__code__, rule.__globals__ | {"pe": patched})
    loops._scan_known_hoisting = hoist_under_grad


def _hoists() -> bool:
    def loop(x: Any, constant: Any) -> Any:
        return jax.lax.scan(lambda carry, _: (carry * _sample_p.bind(constant), None), x, length=2)[0]

    def is_outside_loops(jaxpr: Any) -> bool:
        inner = [each for each in jaxpr.eqns if each.primitive is not primitives.scan_p]
        nested = list(subjaxprs(jaxpr.replace(eqns=inner)))
        return any(each.primitive is _sample_p for each in inner) or any(map(is_outside_loops, nested))

    scalar = jax.ShapeDtypeStruct((), jnp.float32)
    with jax.core.eval_context():
        traces = [jax.make_jaxpr(jax.value_and_grad(f))(scalar, scalar) for f in (loop, jax.checkpoint(loop))]
    return any(is_outside_loops(traced.jaxpr) for traced in traces)


def replace_under_checkify(primitive: Primitive, function: Callable[..., Any]) -> None:
    """Makes `checkify` run a function in place of the primitive. If JAX has no such table, the primitive stays."""
    from jax.experimental import checkify  # the bridges need not wait for its import

    def rule(*arguments: Any, **params: Any) -> tuple[Any, Any]:
        # JAX 0.12 passes a context first.
        error, enabled, *operands = itertools.dropwhile(lambda x: not isinstance(x, checkify.Error), arguments)

        def after_earlier_checks(error: Any, *operands: Any) -> Any:
            checkify.check_error(error)
            return function(*operands, **params)

        return checkify.checkify(after_earlier_checks, enabled | checkify.user_checks)(error, *operands)

    with contextlib.suppress(ImportError, AttributeError):
        importlib.import_module("jax._src.checkify").error_checks[primitive] = rule


def program_being_lowered() -> Any:
    """For a lowering rule, the jaxpr of the whole program, or None if JAX no longer keeps it in the same place."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "lower_jaxpr_to_module" and hasattr(frame.f_locals.get("jaxpr"), "eqns"):
            return frame.f_locals["jaxpr"]
    return None


def new_cpu_device() -> Any:
    """The device of a new client, which has threads of its own."""
    client = importlib.import_module("jaxlib.xla_client").make_cpu_client(asynchronous=False, num_devices=1)
    return client.devices()[0]


@functools.cache
def can_make_clients() -> bool:
    try:
        with jax.default_device(device := new_cpu_device()):
            result = jax.jit(lambda x: x + 1)(np.ones(2, np.float32))
        return result.tolist() == [2, 2] and result.device.client is device.client
    except Exception:
        return False


def lower_callback(context: Any, callback: Callable[..., Any], operands: Arrays, has_side_effect: bool) -> Any:
    """Has XLA call `callback(execution, *operand buffers, *result buffers)`.

    JAX's wrapper around a callback costs a fifth of a small call, so it is taken off if all it does is sort buffers.
    """
    trial = object()
    seen = []

    def relay(execution: Any, destinations: Arrays, *inputs: Any) -> None:
        if execution is trial:
            seen.extend([*inputs, *destinations])
        else:
            callback(execution, *inputs, *destinations)

    call = buffer_callback(relay, context.avals_out, has_side_effect=has_side_effect)
    registered = context.module_context.host_callbacks
    count = len(registered)
    outputs = mlir.lower_fun(call, multiple_results=True)(context, *operands)
    with contextlib.suppress(Exception):
        numbers = list(range(len(operands) + len(outputs)))
        if len(registered) == count + 1 and registered[-1](trial, *numbers) == () and seen == numbers:
            registered[-1] = callback
    return outputs
