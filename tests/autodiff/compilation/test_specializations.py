"""A jitted function follows what it reads from outside, as the same function does without `jit`."""

import copy
import gc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp
from autodiff import GradientTape, grad, jit


@pytest.fixture
def compilations():
    events = []

    def listen(name, *_, **__):
        events.extend([name] * name.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.clear_event_listeners()


class Model:
    def __init__(self, weight):
        self.weight, self.traces, self.step = weight, [], 0

    def predict(self, x):
        self.traces.append(None)
        return xp.sum(x * self.weight * self.weight)


USES = {
    "operand": lambda x, w: x * w,
    "cast": lambda x, w: x * xp.asarray(w, dtype=xp.float32),
    "copy": lambda x, w: x * copy.copy(w),
    "stopped": lambda x, w: x * autodiff.stop_gradient(w) * w,
    "converted": lambda x, w: x * interop.to_tensor(w),
    "list": lambda x, w: x * xp.asarray([w]),
    "item": lambda x, w: x * w.item() * w,
    "branch": lambda x, w: x * w if w.item() > 2 else x,
    "NumPy": lambda x, w: x * np.exp(np.asarray(w)) + w,
    "DLPack": lambda x, w: x * (torch.from_dlpack(w) + 1),
    "buffer": lambda x, w: x * memoryview(w).tolist(),
    "text": lambda x, w: x * ("3" in str(w)),
}


@pytest.mark.parametrize("use", USES)
def test_an_outside_tensor_never_goes_stale(use):
    state, x = {"w": xp.asarray(2.0)}, xp.ones(2)
    function, earlier = lambda x: USES[use](x, state["w"]), state["w"]
    jitted = jit(function)
    for change in (lambda: None, lambda: earlier.__setitem__(..., 3), lambda: state.update(w=xp.asarray(4.0))):
        change()
        assert jitted(x).tolist() == function(x).tolist()


def test_a_replaced_tensor_is_an_input_and_has_its_gradient():
    model, x = Model(xp.ones(2)), xp.ones(2)
    predict = jit(Model.predict)
    predict(model, x)
    counts = set()
    for model.step in range(2, 6):
        model.weight = xp.full(2, float(model.step))
        with GradientTape() as tape:
            tape.watch(model.weight)
            y = predict(model, x)
        assert (y.item(), tape.gradient(y, model.weight).tolist()) == (2 * model.step**2, [2 * model.step] * 2)
        counts.add(len(model.traces))
    assert len(counts) == 1
    model.weight = xp.ones((3, 1))
    assert predict(model, x).item() == 6


def test_a_weight_that_the_differentiated_function_puts_in_place_has_higher_derivatives():
    model = Model(xp.asarray(1.0))
    predict = jit(model.predict)
    predict(1.0)
    loss = lambda w: setattr(model, "weight", w) or predict(3.0)  # noqa: E731
    assert [grad(loss)(2.0).item(), grad(grad(loss))(2.0).item()] == [12, 6]
    assert autodiff.jvp(loss, (5.0,), (1.0,))[1].item() == 30


@pytest.mark.parametrize("make", [float, np.asarray, torch.tensor, jnp.asarray])
def test_a_constant_that_keeps_changing_stops_compiling(make, compilations):
    model, x = Model(None), xp.ones(2)
    predict = jit(autodiff.value_and_grad(model.predict))
    for step in range(1, 8):
        model.weight = make(float(step))
        if step == 5:
            assert compilations
            compilations.clear()
        value, gradient = predict(x)
        assert (value.item(), gradient.tolist()) == (2 * step**2, [step**2] * 2)
    assert not compilations


def test_a_torch_weight_follows_its_optimizer_and_keeps_refusing_to_lose_a_gradient():
    layer = torch.nn.Linear(2, 1)
    predict, x = jit(lambda x: x @ layer.weight.T), xp.ones(2, dtype=xp.float32)
    with torch.no_grad():
        for value in range(4):
            layer.weight.data.fill_(value)
            assert predict(x).item() == 2 * value
    with pytest.raises(RuntimeError, match="torch is differentiating"):
        predict(x)


def test_a_static_argument_of_a_transform_is_guarded_only_on_what_is_read():
    model = Model(2.0)
    slope = jit(grad(Model.predict, argnums=1))
    for model.step in range(3):
        assert slope(model, 1.0).item() == 4
    assert len(model.traces) == 1
    model.weight = 3.0
    assert slope(model, 1.0).item() == 9


def test_two_modes_alternate_without_tracing():
    mode, traces = types.SimpleNamespace(), []
    function = jit(lambda x: traces.append(None) or (x / 2 if mode.training else x))
    for mode.training in [True, False] * 3:
        assert function(2.0).item() == 2 - mode.training
    assert len(traces) == 2


def test_programs_that_differ_in_more_than_constants_are_not_confused():
    options = {}
    function = jit(lambda x: options["op"](x, options["n"]))
    for options["op"] in (xp.add, xp.multiply, xp.pow):
        for options["n"] in (2, 3, 0.5):
            assert function(xp.asarray(4.0)).item() == options["op"](xp.asarray(4.0), options["n"]).item()


@pytest.mark.parametrize("draw", [lambda generator: generator.random(2), lambda _: np.random.rand(2)])
def test_a_random_draw_is_refused_at_every_call(draw):
    function, generator = jit(lambda x, generator: x * draw(generator)), np.random.default_rng(0)
    for _ in range(2):
        with pytest.raises(TypeError, match="random generator"):
            function(1.0, generator)


def test_a_call_on_another_thread_does_not_lose_its_gradient_silently():
    model = Model(xp.ones(2))
    predict = jit(model.predict)
    with GradientTape() as tape, ThreadPoolExecutor(1) as pool:
        tape.watch(model.weight)
        y = pool.submit(predict, 1.0).result() + xp.sum(model.weight)
    with pytest.raises(RuntimeError, match="thread"):
        tape.gradient(y, model.weight)


class Stepping:
    def __init__(self):
        self.weight, self.step, self.steps, self.table = xp.asarray(2.0), 0, iter(range(1, 9)), {}

    def counts(self, x):
        self.step += 1
        return x * self.weight * self.step

    def iterates(self, x):
        return x * self.weight * next(self.steps)

    def remembers(self, x):
        return x * self.weight * self.table.setdefault("scale", 3)


@pytest.mark.parametrize("method", [Stepping.counts, Stepping.iterates])
def test_a_function_that_changes_what_it_reads_runs_once_for_each_call(method):
    model, function = Stepping(), jit(method)
    assert [function(model, 1.0).item() for _ in range(4)] == [2, 4, 6, 8]
    model, slope = Stepping(), jit(grad(method, argnums=1))
    assert [slope(model, 1.0).item() for _ in range(4)] == [2, 4, 6, 8]


def test_such_a_function_has_the_right_derivative_or_raises():
    iterates, remembers = grad(jit(Stepping().iterates)), grad(jit(Stepping().remembers))
    assert [iterates(1.0).item() for _ in range(3)] == [2, 4, 6]
    assert [remembers(1.0).item() for _ in range(3)] == [6, 6, 6]
    with pytest.raises(RuntimeError, match="changes something that it also reads"):
        grad(jit(Stepping().counts))(1.0)


def test_a_jitted_method_frees_its_object_once_no_derivative_needs_it():
    predict, dropped = jit(Model.predict), []

    def on_a_temporary(weight):
        model = Model(weight)
        dropped.append(weakref.ref(model))
        return predict(model, 3.0)

    assert grad(grad(on_a_temporary))(2.0).item() == 6
    assert on_a_temporary(np.ones(1)).item() == 3
    gc.collect()
    assert [reference() for reference in dropped] == [None, None]


def test_a_dropped_function_frees_what_it_read():
    model = Model(xp.ones(2))
    predict, dropped = jit(model.predict), [weakref.ref(model), weakref.ref(model.weight)]
    predict(1.0)
    model.weight = xp.ones(2)
    assert dropped[1]() is None
    del model, predict
    gc.collect()
    assert dropped[0]() is None
