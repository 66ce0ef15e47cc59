"""A change is seen in each kind of object that a function can read."""

import collections
import contextvars
import copy
import dataclasses
import enum
import functools
import importlib
import itertools
import os
import queue
import sys
import threading
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch

import tensor as xp
from tests.autodiff.guards.support import Base, Model, guarded, rate_of

RATE = 1.0


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float = 1.0


class Dotted(dict):
    def __getattr__(self, name):
        return self[name]


class Mode(enum.Enum):
    TRAIN, TEST = 1, 2


def assign(name, value):
    return lambda holder: setattr(holder, name, value)


def put(key, value):
    return lambda holder: holder.__setitem__(key, value)


def namespace(value):
    return lambda: types.SimpleNamespace(value=value)


def thread_local():
    local = threading.local()
    local.rate = 1
    return local


def chain():
    return functools.reduce(lambda rest, _: types.SimpleNamespace(rest=rest), range(3000), None)


def length_of(node):
    count = 0
    while node is not None:
        node, count = node.rest, count + 1
    return count


def matching(held):
    match held:
        case Model(rate=rate):
            return rate


CHANGES = {
    "slot": (Slotted, lambda held: held.rate, assign("rate", 2.0)),
    "escaped slot": (Slotted, dataclasses.astuple, assign("rate", 2.0)),
    "__getattr__": (lambda: Dotted(rate=1), lambda held: held.rate, put("rate", 2)),
    "thread local": (thread_local, lambda held: held.rate, assign("rate", 2)),
    "new attribute": (Model, lambda held: hasattr(held, "bias"), assign("bias", 1)),
    "shadowed method": (Model, lambda held: held.scaled(), assign("scaled", float)),
    "class attribute": (lambda: type("A", (), {"rate": 1})(), lambda a: a.rate, lambda a: setattr(type(a), "rate", 2)),
    "class": (lambda: type("A", (), {"rate": 1}), lambda kind: kind().rate, assign("rate", 2)),
    "type": (namespace(1), lambda held: held.value, assign("value", True)),
    "sign of zero": (namespace(0.0), lambda held: held.value, assign("value", -0.0)),
    "enum": (namespace(Mode.TRAIN), lambda held: held.value is Mode.TRAIN, assign("value", Mode.TEST)),
    "function": (namespace(jnp.tanh), lambda held: held.value(1.0), assign("value", jax.nn.relu)),
    "dtype": (namespace(jnp.float32), lambda held: jnp.ones(1, held.value), assign("value", jnp.float16)),
    "JAX array": (namespace(jnp.ones(1)), lambda held: held.value.sum(), assign("value", jnp.zeros(1))),
    "JAX array's item": (namespace(jnp.ones(1)), lambda held: held.value.at[0].get(), assign("value", jnp.zeros(1))),
    "shape": (namespace(jnp.ones(1)), lambda held: held.value.shape, assign("value", jnp.ones(2))),
    "get": (dict, lambda held: held.get("rate", 1), put("rate", 2)),
    "variable key": (lambda: {1: 1}, lambda held: held[int(RATE)], put(1, 2)),
    "keys": (dict, lambda held: [key for key in held], put(1, 2)),
    "length": (list, len, lambda held: held.append(1)),
    "truth": (list, lambda held: 1 if held else 2, lambda held: held.append(1)),
    "array's truth": (lambda: np.zeros(1), lambda held: not held, put(0, 1)),
    "array's length": (namespace(np.zeros(1)), lambda held: len(held.value), assign("value", np.zeros(2))),
    "key": (dict, lambda held: "rate" in held, put("rate", 2)),
    "member": (lambda: [1], lambda held: 2 in held, put(0, 2)),
    "kind": (namespace(Model()), lambda held: isinstance(held.value, Model), assign("value", Base())),
    "type()": (lambda: type("A", (), {"rate": 1})(), lambda a: type(a).rate, lambda a: setattr(type(a), "rate", 2)),
    "equal element": (lambda: [0.0, 1], sum, put(0, -0.0)),
    "equal value": (lambda: {"a": 1}, lambda held: [*held.values()], put("a", True)),
    "event": (threading.Event, lambda held: held.is_set(), lambda held: held.set()),
    "last": (lambda: [1], lambda held: held[-1], lambda held: held.append(2)),
    "slice": (lambda: [1, 2], lambda held: held[1:], put(1, 3)),
    "item of a slice": (lambda: [[1, 2]], lambda held: held[:1][0][1], lambda held: held[0].__setitem__(1, 3)),
    "set": (set, lambda held: 1 in held, lambda held: held.add(1)),
    "deque": (lambda: collections.deque([1], 1), sum, lambda held: held.append(2)),
    "long chain": (chain, lambda held: [held], assign("rest", None)),
    "escaped thread local": (thread_local, lambda held: [held][0].rate, assign("rate", 2)),
    "context variable": (lambda: contextvars.ContextVar("rate"), lambda held: held.get(1), lambda held: held.set(2)),
    "pattern": (Model, matching, assign("rate", 2)),
    "constructed class": (Model, lambda held: [Model(), copy.copy(held)], assign("step", 2)),
    "record": (lambda: np.zeros(1, [("rate", "f")])[0], lambda held: held["rate"], put("rate", 1)),
    "ndarray": (lambda: np.zeros((3, 4)).T, lambda held: held.sum(), put((3, 2), 1)),
    "order": (lambda: np.arange(3), lambda held: held * 2, put(slice(None), [2, 1, 0])),
    "mask": (lambda: np.ma.zeros(2), lambda held: held.sum(), put(0, np.ma.masked)),
    "bytearray": (lambda: bytearray(1), lambda held: held[0], put(0, 1)),
    "Tensor": (lambda: xp.zeros(2), lambda held: held.tolist(), put(0, 1)),
    "bfloat16": (lambda: torch.zeros(2, dtype=torch.bfloat16), lambda held: held.sum(), lambda held: held.data.add_(1)),
    "sparse": (lambda: torch.eye(2).to_sparse(), lambda held: held.sum(), lambda held: held.values().add_(1)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(change):
    make, read, alter = CHANGES[change]
    held = make()
    holds = guarded(lambda: read(held))
    assert holds()
    alter(held)
    assert not holds()


@pytest.mark.parametrize(
    ("refer", "read"),
    [
        (weakref.ref, lambda reference: reference().rate),
        (weakref.proxy, lambda proxy: proxy.rate),
        (lambda model: weakref.WeakMethod(model.scaled), lambda reference: reference()()),
        (lambda model: vars(model).values(), list),
        (lambda model: types.MappingProxyType(vars(model)), lambda view: view["rate"]),
        (lambda model: optax.adam(lambda _: model.rate), lambda adam: adam.update(1.0, adam.init(1.0))),
    ],
)
def test_an_indirect_reference_is_followed(refer, read):
    model = Model()
    reference = refer(model)
    holds = guarded(lambda: read(reference))
    assert holds()
    model.rate = 2.0
    assert not holds()


def test_a_container_that_is_only_measured_is_not_opened():
    rows, table, history = [{"a": 1}], {"a": [1]}, [1.0]
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.zeros(4)), 2)
    holds = guarded(lambda: len(rows) + len(loader) + ("a" in table) + (1 if history else 0))
    rows[0]["a"] = table["a"][0] = loader.dataset.tensors[0][0] = 2
    history.append(2.0)
    assert holds()
    loader.dataset.tensors = (torch.zeros(6),)
    assert not holds()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_is_guarded_on_its_contents(library):
    frame = pytest.importorskip(library).DataFrame({"a": [1]})
    holds = guarded(lambda: frame["a"].sum())
    assert holds()
    (frame.loc if library == "pandas" else frame)[0, "a"] = 2
    assert not holds()


def test_the_environment_is_guarded(monkeypatch):
    holds = guarded(lambda: os.getenv("GUARDED_RATE"))
    assert holds()
    monkeypatch.setenv("GUARDED_RATE", "2")
    assert not holds()


def test_a_function_that_takes_from_a_queue_must_run_again():
    batches = queue.Queue()
    assert guarded(lambda: batches.put(1))()
    assert not guarded(lambda: batches.get())()


INSTALLED = """
import itertools
RATE, counter = 1, itertools.count()

def rate():
    return RATE

class Base:
    def __call__(self):
        return next(counter) * 0 + self.hook() * self.scale

    def hook(self): ...
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (tmp_path / "installed-1.0.dist-info").mkdir()
    (tmp_path / "installed.py").write_text(INSTALLED)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("installed")
    del sys.modules["installed"]


def test_an_installed_package_is_followed_if_it_defines_the_function(installed):
    checks = guarded(functools.partial(jax.jit(installed.rate))), guarded(lambda: installed.RATE)
    assert all(holds() for holds in checks)
    installed.RATE = 2
    assert not any(holds() for holds in checks)


def test_another_installed_package_is_a_library(installed, monkeypatch):
    model = type("Derived", (installed.Base,), {"hook": lambda self: RATE, "__module__": __name__})()
    model.scale = 1
    holds = guarded(lambda: model())
    assert holds()
    model.scale = 2
    assert not holds()
    holds = guarded(lambda: model())
    monkeypatch.setitem(globals(), "RATE", 2.0)
    assert not holds()


def test_an_iterator_that_is_never_named_is_harmless():
    model = Model()
    model.batches = itertools.count()
    assert guarded(lambda: rate_of([model][0]))()
    assert not guarded(lambda: next([model][0].batches))()


def test_a_loop_is_followed_along_a_chain():
    last = types.SimpleNamespace(rest=None)
    holds = guarded(functools.partial(length_of, types.SimpleNamespace(rest=types.SimpleNamespace(rest=last))))
    last.other = 1
    assert holds()
    last.rest = types.SimpleNamespace(rest=None)
    assert not holds()


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.unread = torch.nn.Linear(1, 1)
        self.register_buffer("scale", torch.ones(1))

    def forward(self):
        return self.scale * self.training


class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([Layer(), Layer()])

    def forward(self):
        total = 0
        for layer in self.layers:
            total = total + layer()
        return total


@pytest.mark.parametrize(
    "change",
    [
        lambda stack: stack.eval(),
        lambda stack: stack.layers[1].scale.data.mul_(2),
        lambda stack: stack.double(),
        lambda stack: stack.layers.append(Layer()),
        lambda stack: stack.layers[0].register_forward_hook(lambda *_: 0),
    ],
)
def test_a_module_is_guarded_on_what_it_reads(change):
    stack = Stack()
    holds = guarded(lambda self: self(), stack)
    stack.layers[0].unread.weight.data.add_(1)
    assert holds()
    change(stack)
    assert not holds()
