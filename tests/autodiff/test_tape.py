import copy
import gc
import math
import threading
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp
from autodiff import GradientTape
from tensor.cpu.allocation import pool_bytes


def test_sources_may_be_unconnected_or_the_target_itself():
    x, z = xp.asarray(3.0), xp.asarray(1.0)
    with GradientTape() as tape:
        tape.watch([x, z])
        y = x * x
    gradients = tape.gradient(y, {"x": x, "z": z, "y": y}, output_gradients=2)
    assert (gradients["x"].item(), gradients["z"], gradients["y"].item()) == (12, None, 2)


def test_unconnected_sources_get_zeros_on_request():
    x, z = xp.asarray(3.0), xp.ones((2,), dtype=xp.float32)
    with GradientTape() as tape:
        tape.watch(x)
        y = x * x
    zeros = tape.gradient(y, z, unconnected_gradients="zero")
    assert (zeros.tolist(), zeros.dtype) == ([0, 0], xp.float32)


def test_only_a_persistent_tape_gives_a_second_gradient():
    x = xp.asarray(3.0)
    with GradientTape() as once, GradientTape(persistent=True) as again:
        once.watch(x)
        again.watch(x)
        y = x * x
    assert [tape.gradient(y, x).item() for tape in (once, again, again)] == [6, 6, 6]
    with pytest.raises(RuntimeError, match="persistent"):
        once.gradient(y, x)


def test_a_chain_of_50000_additions():
    x = y = xp.asarray(1.0)
    with GradientTape() as tape:
        tape.watch(x)
        for _ in range(50_000):
            y = y + x
    assert tape.gradient(y, x).item() == 50_001


def test_a_chain_of_50000_views_is_freed_without_recursion():
    x = y = xp.ones((2, 2))
    with GradientTape() as tape:
        tape.watch(x)
        for _ in range(50_000):
            y = y.T
    assert tape.gradient(y, x).tolist() == [[1, 1], [1, 1]]


def test_a_sum_of_bfloat16_ones():
    assert xp.sum(xp.ones(1000, dtype="bfloat16")).item() == 1000


def test_the_gradient_of_a_narrow_float_adds_up_in_float32():
    x = xp.ones((), dtype="bfloat16")
    gradient = autodiff.grad(lambda x: xp.sum(x * xp.ones(1000, dtype="bfloat16")))(x)
    assert (gradient.item(), gradient.dtype) == (1000, x.dtype)


def test_several_targets_add_up_with_their_weights():
    x = xp.asarray([1.0, 2.0])
    with GradientTape() as tape:
        tape.watch(x)
        targets = {"a": x * 2, "b": xp.sum(x * x), "count": xp.sum(x > 1)}
    weights = {"b": None, "count": None, "a": np.array([1.0, 10.0])}
    assert tape.gradient(targets, x, weights).tolist() == [4, 24]


def test_stop_recording_and_reset():
    x = xp.asarray(3.0)
    with GradientTape(persistent=True) as tape:
        tape.watch(x)
        with tape.stop_recording():
            constant = x * x
        y = constant * x
        assert tape.gradient(y, x).item() == 9
        tape.reset()
        assert tape.gradient(y, x) is None


def test_nested_tapes_and_an_open_persistent_tape_give_higher_orders():
    x = xp.asarray(2.0)
    with GradientTape(persistent=True) as outer:
        outer.watch(x)
        with GradientTape() as inner:
            inner.watch(x)
            y = x**4
        second = outer.gradient(inner.gradient(y, x), x)
    assert (second.item(), outer.gradient(second, x).item()) == (48, 48)


def test_jacobian():
    x, unused = xp.asarray([1.0, 2.0]), xp.asarray(1.0)
    with GradientTape() as tape:
        tape.watch([x, unused])
        y = x * x[::-1] ** 2
    jacobian, none = tape.jacobian(y, [x, unused])
    assert (jacobian.tolist(), none) == ([[4, 4], [4, 1]], None)


def test_a_tape_belongs_to_its_thread():
    x, results = xp.asarray(3.0), []
    with GradientTape() as tape:
        tape.watch(x)
        thread = threading.Thread(target=lambda: results.append(x * x))
        thread.start()
        thread.join()
    assert tape.gradient(results[0], x) is None


def test_only_the_path_from_source_to_target_is_walked():
    @autodiff.custom_gradient
    def trap(x):
        return x, lambda gradient: pytest.fail("a branch that connects nothing was walked")

    x, other = xp.asarray(3.0), xp.asarray(1.0)
    with GradientTape() as tape:
        tape.watch([x, other])
        trap(x)
        y = x * trap(other)
    assert tape.gradient(y, x).item() == 1


def test_only_what_the_rules_need_is_kept_and_only_until_the_gradient():
    x = xp.ones(3)
    with GradientTape() as tape:
        tape.watch(x)
        summand, angle = x * 2, x * 3
        y = xp.sum(summand + xp.sin(angle))
    summand, angle = weakref.ref(summand), weakref.ref(angle)
    assert summand() is None and angle() is not None
    tape.gradient(y, x)
    assert angle() is None


def test_a_dropped_tape_frees_its_values_without_the_collector():
    x = xp.ones(1000)
    gc.collect()
    before = pool_bytes()[0]
    with GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = xp.sum(xp.exp(xp.sin(x * x)))
    del tape, y
    assert pool_bytes()[0] == before


def test_gradients_are_the_callers_own():
    x, z, weights = xp.ones(3), xp.ones(3), xp.ones(3)
    with GradientTape(persistent=True) as tape:
        tape.watch([x, z])
        y = x + z
        total = xp.sum(y)
    for gradients in (tape.gradient(total, [x, z]), tape.gradient(y, [x, z], weights)):
        gradients[0] *= 5
        assert (gradients[1].tolist(), weights.tolist()) == ([1, 1, 1], [1, 1, 1])


def test_errors_name_their_cause():
    x = xp.ones(3)
    with GradientTape() as tape:
        tape.watch(x)
        y = x * 2
        with pytest.raises(TypeError, match=r"\['steps'\] has dtype int64"):
            tape.watch({"steps": xp.asarray(1)})
        with pytest.raises(TypeError, match="must be a Tensor, not ndarray"):
            tape.watch(np.ones(3))
        with pytest.raises(ValueError, match="recording already"), tape:
            pass
    with pytest.raises(TypeError, match="int64"):
        tape.gradient(y, xp.asarray(1))
    with pytest.raises(ValueError, match=r"shape \(2,\), but must have \(3,\)"):
        tape.gradient(y, x, xp.ones(2))
    with pytest.raises(ValueError, match="'none' or 'zero'"):
        tape.gradient(y, x, unconnected_gradients="zeros")
    assert tape.gradient(y, x).tolist() == [2, 2, 2]  # a refused call does not use the tape up


IMPLICIT_CONVERSIONS = {
    "np.sin": np.sin,
    "np.sum": np.sum,
    "np.mean": np.mean,
    "np.asarray": np.asarray,
    "np.stack": lambda x: np.stack([x, x]),
    "np.array of elements": lambda x: np.array([x[0], x[1]]),
    "jnp.sin": jnp.sin,
    "jnp.asarray": jnp.asarray,
    "torch.sin": torch.sin,
    "torch.asarray": torch.asarray,
    "torch * x": lambda x: torch.ones(2) * x,
    "torch @ x": lambda x: torch.ones(2) @ x,
    "jax * x": lambda x: jnp.ones(2) * x,
    "ndarray * x": lambda x: np.ones(2) * x,
    "ndarray @ x": lambda x: np.ones(2) @ x,
    "scalar * x": lambda x: np.float32(2) * x,
    "ndarray += x": lambda x: np.ones(2).__iadd__(x),
    "torch += x": lambda x: torch.ones(2).__iadd__(x),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "math.sin": lambda x: math.sin(x[0]),
    "list": lambda x: x * [x[0], x[1]],
}


@pytest.mark.parametrize("convert", IMPLICIT_CONVERSIONS.values(), ids=IMPLICIT_CONVERSIONS)
def test_an_implicit_conversion_differentiates_or_raises(convert):
    x = xp.ones(2, dtype=xp.float32)
    with GradientTape() as tape:
        tape.watch(x)
        try:
            y = convert(x)
        except (TypeError, ValueError, BufferError, RuntimeError):
            return
    assert isinstance(y, xp.Tensor)
    assert tape.gradient(y, x) is not None


def test_explicit_conversions_take_the_values():
    x = xp.asarray([3.0])
    with GradientTape() as tape:
        tape.watch(x)
        y = x * interop.to_numpy(x) * xp.from_dlpack(x) * x.item()
    assert tape.gradient(y, x).tolist() == [27]
