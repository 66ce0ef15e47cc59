"""A term from another thread raises when it is differentiated, and a thread that only reads is left alone."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autodiff
import interop
import tensor as xp
from autodiff import GradientTape, grad


def on_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def fill_a_buffer(x):
    buffer = xp.zeros((2, 2))
    on_a_thread(lambda: buffer[0].__setitem__(Ellipsis, x))
    return buffer


def overwrite_a_computed_value(x):
    y = x * 2
    on_a_thread(lambda: y.__setitem__(0, 1.0))
    return y


def accumulate(x):
    total = xp.zeros(2)
    total += on_a_thread(lambda: x * 2)
    return total


doubled_in_numpy = autodiff.custom_gradient(lambda x: (xp.asarray(interop.to_numpy(x) * 2), lambda g: g * 2))

TERMS = {
    "ops": lambda x: on_a_thread(lambda: xp.exp(x[0] * 2) + 1),
    "beside a recorded term": lambda x: x + on_a_thread(lambda: x * 2),
    "of a computed value": lambda x: on_a_thread((x * 2).mean),
    "several results": lambda x: on_a_thread(lambda: xp.linalg.qr(x[:, None]).R),
    "through two threads": lambda x: on_a_thread(lambda: on_a_thread(lambda: x * 2) * 2),
    "a list": lambda x: on_a_thread(lambda: xp.sum([x, x])),
    "a copy": lambda x: on_a_thread(lambda: copy.copy(x)),
    "a gradient": lambda x: on_a_thread(lambda: grad(lambda y: y[0] ** 3 + y[1] ** 3)(x)),
    "a custom gradient": lambda x: on_a_thread(lambda: doubled_in_numpy(x)),
    "into a custom gradient": lambda x: doubled_in_numpy(on_a_thread(lambda: x * 2)),
    "a buffer": fill_a_buffer,
    "an overwritten value": overwrite_a_computed_value,
    "a running total": accumulate,
}
MODES = {"reverse": grad, "forward": lambda f: lambda x: autodiff.jvp(f, (x,), (x,)), "jacobian": autodiff.jacobian}


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
@pytest.mark.parametrize("term", TERMS.values(), ids=TERMS)
def test_a_term_from_another_thread_raises(term, mode):
    with pytest.raises(RuntimeError, match="another thread"):
        mode(lambda x: xp.sum(term(x)))(xp.ones(2))


def test_another_thread_may_read_watched_weights():
    weights = xp.asarray([3.0, 4.0])
    with GradientTape() as tape:
        tape.watch(weights)
        assert on_a_thread(lambda: float(xp.linalg.vector_norm(weights))) == 5
        assert on_a_thread(lambda: np.asarray(weights).tolist() + np.from_dlpack(weights).tolist()) == [3, 4, 3, 4]
        assert (on_a_thread(weights.sum) * 2).item() == 14
        constants = on_a_thread(lambda: (autodiff.stop_gradient(weights * 1), weights > 3, xp.ones_like(weights)))
        loss = xp.sum(weights * constants[0] * constants[1] + constants[2])
    assert tape.gradient(loss, weights).tolist() == [0, 4]


def test_threads_may_each_differentiate_and_update_shared_weights():
    weights = xp.asarray([3.0, 4.0])

    def step():
        weights.__isub__(0.25 * grad(lambda w: xp.sum(w * w))(weights))

    with GradientTape() as tape:
        tape.watch(weights)
        on_a_thread(step)
        loss = xp.sum(weights * weights)
    assert tape.gradient(loss, weights).tolist() == [3, 4]


def test_a_term_is_a_constant_to_a_later_recording():
    x = xp.asarray(3.0)
    with GradientTape() as tape:
        tape.watch(x)
        term = on_a_thread(lambda: x * 2)
        tape.reset()
        tape.watch(x)
        y = x * term
    assert tape.gradient(y, x).item() == 6


def cube_on_a_thread(x):
    return on_a_thread(lambda: x**3), lambda g: g * 3 * x**2


def slope_from_a_thread(x):
    slope = on_a_thread(lambda: 3 * float(x) ** 2)
    return x**3, lambda g: g * slope


def slope_from_a_thread_later(x):
    return x**3, lambda g: g * on_a_thread(lambda: 3 * np.asarray(x) ** 2)


def test_a_function_with_a_custom_gradient_may_compute_on_other_threads():
    cube = autodiff.custom_gradient(cube_on_a_thread)
    assert autodiff.vjp(cube, 2.0)[1](1.0)[0].item() == 12
    assert grad(grad(cube))(2.0).item() == autodiff.jvp(grad(cube), (2.0,), (1.0,))[1].item() == 12


@pytest.mark.parametrize("function", [slope_from_a_thread, slope_from_a_thread_later])
def test_a_custom_slope_from_another_thread_serves_only_the_first_order(function):
    cube = autodiff.custom_gradient(function)
    assert grad(cube)(2.0).item() == autodiff.jvp(cube, (2.0,), (1.0,))[1].item() == 12
    with pytest.raises(TypeError, match="left the tape"):
        grad(grad(cube))(2.0)
