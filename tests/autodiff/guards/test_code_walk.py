"""Each reader gives a number, and must be told of a change exactly when that change could alter the number."""

import collections
import functools
import logging
import sys
import types
import warnings

import jax
import numpy as np
import pytest
import torch

from autodiff.guards import Guards
from tests.autodiff.guards.support import Base, Model, guarded, rate_of

LOGGER = logging.getLogger("guards")
RATE = 1.0
settings = types.ModuleType("settings")


def through_an_alias(model):
    other = model
    return other.rate


def in_a_loop(model):
    total = 0
    for _ in range(2):
        total += model.rate if model is not None else 0
    return total


def after_writing(model):
    model.calls += 1
    model.log.append(None)
    model.scratch = object()
    LOGGER.warning("traced")
    return model.scratch and model.rate


def in_a_handler(model):
    try:
        raise KeyError
    except KeyError:
        return model.rate


def reporting(model):
    model.calls += 1
    print(f"trace {model.calls} of {model!r:>9}", model.step)
    LOGGER.info("%s at %d", model, model.step)
    if model.rate < 0:
        warnings.warn(f"{model.step}", stacklevel=1)
        raise ValueError(f"{type(model).__name__} at step {model.step}")
    return model.rate


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def lengthening(*args):
    return lengthening(0, *args) if len(args) < 3 else args[-1].rate


def reordering(*args):
    args = args[::-1]
    return rate_of(*args[:1])


PRECISE_READERS = {
    "reports": reporting,
    "decorator": passing_on(passing_on(rate_of)),
    "leading argument": lambda model, *args, **kwargs: rate_of(model, *args, **kwargs),
    "star": lambda model: rate_of(*[model]),
    "type": lambda model: isinstance(model, Base) and callable(model) and model.rate,
    "truth": lambda model: model.rate if model else not model,
    "text": lambda model: float(f"{model.rate:.3f}"),
    "attribute": lambda model: model.rate,
    "helper": lambda model: rate_of(model, offset=1),
    "keyword": lambda model: rate_of(model=model),
    "super": lambda model: model.scaled(),
    "unbound": lambda model: Base.scaled(model),
    "property": lambda model: model.doubled,
    "property's result": lambda model: model.itself.itself.rate,
    "decorated": lambda model: model.decorated(),
    "call": lambda model: model(),
    "getattr": lambda model: getattr(model, "rate", 0),
    "nested": lambda model: (lambda: model.rate)(),
    "comprehension": lambda model: sum([model.rate * n for n in range(3)]),
    "generator": lambda model: sum(model.rate for _ in range(3)),
    "alias": through_an_alias,
    "loop": in_a_loop,
    "writes": after_writing,
    "handler": in_a_handler,
}
WIDE_READERS = {
    "vars": lambda model: vars(model)["rate"],
    "dict": lambda model: model.__dict__["ra" + "te".lower()],
    "computed name": lambda model: getattr(model, "RATE".lower()),
    "list": lambda model: sum(item.rate for item in [model]),
    "map": lambda model: max(map(rate_of, [model])),
    "item of *args": lambda *args: args[0].rate,
    "after *": lambda model: (lambda *_, last=None: _[-1].rate)(*range(2), model),
    "**": lambda model: rate_of(**{"model": model}),
    "recursion": lengthening,
    "reassigned *args": reordering,
    "recursive property": lambda model: model.root.rate,
    "returned": lambda model: (lambda: model)().rate,
    "choice": lambda model: (model if RATE else None).rate,
    "format": lambda model: float("{0.rate}".format(model)),  # noqa: UP030, UP032
    "writes": lambda model: after_writing([model][0]),
}
ROUTES = {
    "argument": lambda reader, model: (reader, model),
    "closure": lambda reader, model: (lambda: reader(model),),
    "default": lambda reader, model: (lambda held=model: reader(held),),
    "partial": lambda reader, model: (functools.partial(reader, model),),
    "bound": lambda reader, model: (types.MethodType(reader, model),),
    "items": lambda reader, model: (functools.partial(lambda table: reader(table["a"][0]), {"a": [model]}),),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("reader", PRECISE_READERS)
def test_only_what_is_read_is_guarded(reader, route):
    model = Model()
    holds = guarded(*ROUTES[route](PRECISE_READERS[reader], model))
    model.step, model.calls, model.rate = 1, 7, float("1")
    model.log.clear()
    assert holds()
    model.rate = 2.0
    assert not holds()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("reader", WIDE_READERS)
def test_an_object_that_escapes_is_guarded_whole(reader, route):
    model = Model()
    call = ROUTES[route](WIDE_READERS[reader], model)
    guarded(*call)  # which may add an attribute
    holds = guarded(*call)
    assert holds()
    model.rate = 2.0
    assert not holds()


def global_rate():
    return RATE


class ReadsGlobal:
    def value(self):
        return global_rate()


def imports_settings():
    from settings import RATE

    return RATE


@pytest.mark.parametrize(
    "fn",
    [
        global_rate,
        jax.jit(global_rate),
        jax.checkpoint(global_rate),
        lambda: jax.lax.cond(True, global_rate, global_rate),
        lambda: ReadsGlobal().value(),
        functools.partial(lambda models: next(iter(models)).value(), [ReadsGlobal()]),
        lambda: settings.RATE,
        lambda: [settings][0].RATE,
        imports_settings,
        lambda: sys.modules[__name__].RATE,
    ],
)
def test_globals_are_guarded(fn, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", settings)
    settings.RATE = 1.0
    holds = guarded(fn)
    assert holds()
    monkeypatch.setitem(globals(), "RATE", 2.0)
    settings.RATE = 2.0
    assert not holds()


def test_a_library_attribute_that_raises_is_harmless_on_a_branch_not_taken():
    assert guarded(lambda: RATE or torch.classes.absent.Absent)()


def test_the_methods_of_a_nests_containers_are_followed(monkeypatch):
    point = type("Point", (collections.namedtuple("Point", "x"), ReadsGlobal), {})(np.ones(1))
    with Guards(lambda points: points[0].value(), [], [[point]]) as guards:
        pass
    assert guards.hold([])
    monkeypatch.setitem(globals(), "RATE", 2.0)
    assert not guards.hold([])
