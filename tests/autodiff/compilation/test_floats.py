import math
import numbers
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxpr_as_fun

from autodiff.compilation.floats import lift_floats


def tracer_of(function, x):
    return lambda floats: (jax.make_jaxpr(lambda x: function(x, *floats))(x), "aux")


def lift(function, x, *values):
    trace = tracer_of(function, x)
    trace(values)
    return lift_floats(trace, values)


def run(lifted, x, *values):
    return jaxpr_as_fun(lifted.jaxpr)(x, lifted.vector(values))[0]


LIFTABLE = {
    "product": lambda x, t: x * t,
    "reflected": lambda x, t: t - x,
    "clock": lambda x, t: x * ((t + 1.7e9) - 1.7e9),
    "arithmetic": lambda x, t: x * (1 - t) + abs(-t) ** 2 / (2**t) + t % 0.3 + t // 0.2,
    "unused": lambda x, t: x + 1,
    "function": lambda x, t: x * jnp.sin(t),
    "weak result": lambda x, t: jnp.exp(t),
    "comparison": lambda x, t: jnp.where(t < x, x, t),
    "full": lambda x, t: jnp.full_like(x, t) + jnp.asarray(t, x.dtype),
    "list": lambda x, t: jnp.array([t, 1 - t]),
    "integer": lambda x, t: x * jnp.asarray(t * 8, jnp.int32),
    "update": lambda x, t: x.at[0].set(t),
    "clip": lambda x, t: jnp.clip(x, -t, t),
    "optional": lambda x, t: x if t is None or t == "auto" else x * t,
    "activation": lambda x, t: jax.nn.leaky_relu(jax.nn.relu(x) - t, t),
    "scan": lambda x, t: jax.lax.scan(lambda carry, _: (carry * (1 - t), None), x, length=2)[0],
    "cond": lambda x, t: jax.lax.cond(x[0] > 0, lambda: x * t, lambda: x),
    "jit": lambda x, t: jax.jit(lambda x, t: x * t)(x, t),
    "checkpoint": lambda x, t: jax.checkpoint(lambda x: x * t)(x),
    "grad": lambda x, t: jax.grad(lambda x: jnp.sum(x * x * t))(x),
    "dropout": lambda x, t: x * jax.random.bernoulli(jax.random.key(0), t, x.shape),
}


@pytest.mark.parametrize(
    ("dtype", "x64"), [("float32", False), ("bfloat16", False), ("float16", True), ("float32", True), ("float64", True)]
)
@pytest.mark.parametrize("name", LIFTABLE)
def test_a_lifted_trace_computes_what_a_concrete_one_does(name, dtype, x64):
    with jax.enable_x64(x64):
        function, x = LIFTABLE[name], jnp.asarray([0.3, -1.0, 2.0], dtype)
        lifted = lift(function, x, 0.25)
        assert (lifted.pinned, lifted.aux) == ((), "aux")
        for t in (0.7, 1 / 3):
            result, expected = run(lifted, x, t), function(x, t)
            assert jax.typeof(result) == jax.typeof(expected)
            assert result.tolist() == expected.tolist()


def swallowing(x, t):
    try:
        return x * math.exp(t)
    except TypeError:
        return x


def reversing(x, t):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, gradient: (-t * gradient,))
    return identity(x)


def scaling_tangents(x, t):
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvps(lambda tangent, *_: tangent * t)
    return identity(x)


def is_number(value):
    return type(value) is float


PINNED = {
    "branch": lambda x, t: x if t > 0.5 else -x,
    "derived branch": lambda x, t: x if 1 - t else -x,
    "max": lambda x, t: x * max(t, 0.1),
    "isinstance": lambda x, t: x * t if isinstance(t, float) else x * t * 1,
    "isinstance alone": lambda x, t: x * isinstance(t, float),
    "type alone": lambda x, t: x * (type(t) is float),
    "type hides a branch": lambda x, t: -x if is_number(t) and t > 0.5 else x,
    "abstract type hides a branch": lambda x, t: -x if isinstance(t, numbers.Real) and t > 0.5 else x,
    "array type hides a branch": lambda x, t: -x if not isinstance(t, jax.Array) and t > 0.5 else x,
    "attribute hides a branch": lambda x, t: -x if not hasattr(t, "shape") and t > 0.5 else x,
    "hash": lambda x, t: x * {0.25: 2}.get(t, 3),
    "format": lambda x, t: x * len(f"{t}"),
    "repr": lambda x, t: x * len(repr([t])),
    "math": lambda x, t: x * math.sqrt(t),
    "floor": lambda x, t: x * math.floor(t),
    "round": lambda x, t: x * round(t, 1),
    "method": lambda x, t: x * t.is_integer(),
    "NumPy": lambda x, t: x * np.exp(t),
    "NumPy scalar": lambda x, t: x * (np.float64(2) * t),
    "NumPy array": lambda x, t: x * (np.ones(3) * t),
    "complex": lambda x, t: x * (t * 1j),
    "caught": swallowing,
    "returned": lambda x, t: (x, 1 - t),
    "static": lambda x, t: jax.jit(lambda x, t: x * t, static_argnums=1)(x, t),
    "shape": lambda x, t: jnp.arange(0, 1, t),
    "backward rule": reversing,
    "forward rule": scaling_tangents,
}


@pytest.mark.parametrize("name", PINNED)
def test_a_float_whose_value_or_type_matters_is_pinned_alone(name):
    x = jnp.ones(3)
    assert lift(PINNED[name], x, 0.25) is None
    assert lift(lambda x, a, t, b: PINNED[name](x * (a - b), t), x, 1.0, 0.25, 2.0).pinned == (1,)


def test_a_callback_may_hold_any_of_the_floats():
    assert lift(lambda x, t: jax.pure_callback(lambda x: x * t, x, x), jnp.ones(1), 0.25) is None


@pytest.mark.parametrize("to_array", [jnp.asarray, jnp.array, jnp.float32, jnp.squeeze, jax.lax.stop_gradient])
def test_arithmetic_on_an_array_keeps_its_precision(to_array):
    def function(x, t):
        return x * (to_array(t) - 1.7e9)

    x, t = jnp.ones(1), 1.7e9 + 3
    lifted = lift(function, x, 1.7e9)
    assert lifted is None or run(lifted, x, t) == jax.jit(lambda x: function(x, t))(x)


def test_pinned_floats_keep_their_places():
    x = jnp.ones(1)
    lifted = lift(lambda x, p, t: x * (t - p) if p > 0 else x, x, 1.0, 2.0)
    assert run(lifted, x, 1.0, 5.0).tolist() == [4]


@pytest.mark.parametrize(
    ("function", "dtype", "value"),
    [
        (lambda x, t: [1 / t, x + 1][1], "float32", 0.0),
        (lambda x, t: x * t**0.5, "float32", -1.0),
        (lambda x, t: x * 10.0**t, "float32", 400.0),
        (lambda x, t: x * jnp.asarray(t, x.dtype), "float16", 1 + 2**-11 + 2**-30),  # float32 rounds it to a tie
        (lambda x, t: x * jnp.asarray(t, x.dtype), "int32", 2.0**24 + 1),
        (lambda x, t: x * jnp.asarray(t, x.dtype), "int8", 300.0),
    ],
)
def test_values_that_python_treats_otherwise_get_no_vector(function, dtype, value):
    lifted = lift(function, jnp.ones(1, dtype), 2.0)
    assert lifted.vector([3.0]) is not None
    assert lifted.vector([value]) is None


def test_the_lifted_trace_has_gradients():
    x = jnp.asarray(3.0)
    lifted = lift(lambda x, t: jax.nn.relu(x) ** 2 * (1 - t), x, 0.5)
    assert jax.grad(lambda x: run(lifted, x, 0.75))(x) == 1.5


def test_it_takes_two_traces_and_puts_a_debugger_back():
    traces, previous = [], sys.gettrace()

    def debugger(*_):
        return None

    sys.settrace(debugger)
    try:
        assert lift_floats(tracer_of(lambda x, a, b: traces.append(None) or x * a * b, 1.0), [1.0, 2.0])
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(previous)
    assert len(traces) == 2


def test_the_functions_own_error_propagates():
    with pytest.raises(ZeroDivisionError):
        lift_floats(tracer_of(lambda x, t: x * (1 / t), 1.0), [0.0])
