import collections
import copy
import dataclasses
import functools
import gc
import logging
import math
import pickle
import types
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp
from autodiff import GradientTape
from tensor.host.allocation import pool_bytes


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
    "torch.as_tensor": torch.as_tensor,
    "torch.tensor": torch.tensor,
    "new_tensor": lambda x: torch.ones(1).new_tensor(x),
    "torch.tensor of elements": lambda x: torch.tensor([x[0], x[1]]),
    "torch.from_dlpack": torch.from_dlpack,
    "np.from_dlpack": np.from_dlpack,
    "jnp.from_dlpack": jnp.from_dlpack,
    "memoryview": memoryview,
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


VALUES_ALONE = {
    "to_numpy": interop.to_numpy,
    "to_torch": interop.to_torch,
    "to_jax": interop.to_jax,
    "stop_gradient": autodiff.stop_gradient,
    "item": lambda x: x.item(),
    "tolist": lambda x: x.tolist(),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "format": lambda x: float(f"{x:.1f}"),
}


@pytest.mark.parametrize("take", VALUES_ALONE.values(), ids=VALUES_ALONE)
def test_explicit_conversions_take_the_values(take):
    assert autodiff.grad(lambda x: xp.sum(x * take(x * 1)))(np.array([3], "f")).tolist() == [3]


CARRIERS = {
    "from_dlpack": xp.from_dlpack,
    "to_tensor": interop.to_tensor,
    "from_dlpack with a copy": lambda x: xp.from_dlpack(x, copy=True),
    "to_tensor with a cast": lambda x: interop.to_tensor(x, dtype="float32"),
    "to_like": lambda x: interop.to_like({"x": x}, {"x": xp.ones(1, dtype=xp.float32)})["x"],
    "a nest with an alias": lambda x: interop.to_tensor([interop.to_tensor(interop.to_numpy(x)), x], copy=True)[1],
    "asarray with a cast": lambda x: xp.asarray(x, dtype=xp.float32),
    "a list": lambda x: xp.positive([x[0], x[1]]),
    "a list after a number": lambda x: xp.positive([0.0, x[0], x[1]])[1:],
    "nested lists": lambda x: xp.sum([[x[0], 0.0], (0, x[1])], axis=0),
    "a list beside an operator": lambda x: xp.ones(2) * [x[0], x[1]],
    "a list in concat": lambda x: xp.concat([[x[0]], x[1:]]),
    "a list in asarray": lambda x: xp.asarray([0, x[0], x[1]], dtype=xp.float32)[1:],
}


@pytest.mark.parametrize("carry", CARRIERS.values(), ids=CARRIERS)
def test_what_gives_a_tensor_carries_the_gradient(carry):
    def loss(x):
        return xp.sum(carry(x) ** 2)

    point = np.array([1.0, 3.0])
    assert autodiff.grad(loss)(point).tolist() == [2, 6]
    assert autodiff.jvp(loss, (point,), (1.0,))[1].item() == 8


def test_a_list_operand_refuses_what_torch_is_differentiating():
    with pytest.raises(RuntimeError, match="torch is differentiating"):
        xp.sum([xp.ones(2), torch.ones(2, requires_grad=True)])


class Layer:
    def __init__(self, weight):
        self.parts = {"weight": weight}

    def apply(self, x):
        return x * self.parts["weight"]


class Slotted:
    __slots__ = ("weight",)

    def __init__(self, weight):
        self.weight = weight


HIDING_PLACES = {
    "attribute": Layer,
    "slot": Slotted,
    "method": lambda weight: Layer(weight).apply,
    "closure": lambda weight: lambda x: x * weight,
    "partial": lambda weight: functools.partial(xp.multiply, weight),
    "class": lambda weight: type("Model", (), {"weight": weight})(),
    "module": lambda weight: torch.nn.Linear(1, 1),
    "ndarray": lambda weight: types.SimpleNamespace(inner=Slotted(np.ones(2))),
}


@pytest.mark.parametrize("hide", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_an_object_that_hides_weights_is_refused(hide):
    x = xp.ones(())
    nest = {"scale": x, "layer": hide(xp.ones(2))}
    for call in (
        lambda: autodiff.grad(lambda p: p["scale"])(nest),
        lambda: GradientTape().watch(nest),
        lambda: autodiff.jvp(lambda x: {"layer": hide(x)}, (x,), (x,)),
        lambda: autodiff.jacobian(lambda x: {"layer": hide(x)})(x),
        lambda: autodiff.stop_gradient(nest),
        lambda: autodiff.grad(lambda x: autodiff.custom_gradient(lambda x: ({"layer": hide(x)}, None))(x))(x),
    ):
        with pytest.raises(TypeError, match=r"\['layer'\] is a \w+ that holds arrays"):
            call()


@dataclasses.dataclass
class Affine:
    scale: object

    def __post_init__(self):
        self.shift = xp.ones(())


def test_weights_beside_the_fields_of_a_dataclass_are_refused():
    with pytest.raises(TypeError, match="Affine in the source holds arrays in attributes"):
        autodiff.grad(lambda p: p[0].scale + p[0].shift)([Affine(1.0)])


@pytest.mark.parametrize("container", [collections.OrderedDict, collections.UserDict, types.MappingProxyType])
def test_a_container_does_not_hide_its_own_items(container):
    assert autodiff.grad(lambda p: p["w"][0] * 2)(container({"w": collections.UserList([xp.ones(())])}))["w"][0] == 2


def test_settings_ride_along_in_a_nest():
    settings = types.SimpleNamespace(rate=np.float32(0.1), sizes=np.arange(2), log=logging.getLogger("tape"))
    others = [settings, xp.tanh, xp.nn.gelu, xp.float32, np.random.default_rng(0), torch.nn.ReLU(), lambda x: x * 2.0]
    assert autodiff.grad(lambda p: p[0] * 2)([1.0, *others])[1:] == [None] * len(others)


def test_a_long_tape_gives_the_collector_nothing_to_walk():
    x = y = xp.ones((2, 2))
    counts, reused = [], slice(None, 2)
    with GradientTape() as tape:
        tape.watch(x)
        for _ in range(2):
            for _ in range(500):
                y = xp.tanh(y.T[:, reused] @ x) * xp.sum(y[::-1], axis=0)
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 50
    del tape
    assert gc.is_tracked(reused)


def test_a_cycle_through_a_tape_is_collected():
    owner = Layer(xp.ones(2))
    owner.tape = GradientTape()
    with owner.tape:
        owner.tape.watch(owner.parts)
        for _ in range(200):
            xp.sin(owner.parts["weight"])
        doubled = autodiff.custom_gradient(lambda x, owner=owner: (x * 2, owner.apply))
        owner.loss = xp.sin(doubled(xp.sin(owner.parts["weight"])))
    reference = weakref.ref(owner)
    del owner, doubled
    gc.collect()
    assert reference() is None


CONVERSIONS_TO_TENSOR = {
    "as it is": lambda x: interop.to_tensor([x, 2 * x]),
    "a copy": lambda x: [xp.from_dlpack(x, copy=True), xp.from_dlpack(2 * x)],
    "a cast": lambda x: interop.to_tensor([x, 2 * x], dtype="float32"),
    "like another": lambda x: interop.to_like([x, 2 * x], x.astype(xp.float32)),
}


@pytest.mark.parametrize("convert", CONVERSIONS_TO_TENSOR.values(), ids=CONVERSIONS_TO_TENSOR)
def test_a_conversion_to_tensor_is_the_same_under_jit(convert):
    def loss(x):
        first, second = convert(x)
        return xp.sum(first * second)

    x = xp.asarray([1.0, 3.0])
    value, gradient = autodiff.jit(autodiff.value_and_grad(loss))(x)
    assert (value.item(), value.dtype, gradient.tolist()) == (20, loss(x).dtype, [4, 12])
