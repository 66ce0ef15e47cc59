"""What makes guards fail besides a change from outside, and what they keep alive."""

import dataclasses
import gc
import itertools
import logging
import subprocess
import sys
import weakref

import jax
import numpy as np
import pytest
import torch

from autodiff.guards import Guards
from tests.autodiff.guards.support import Model, guarded


def test_what_a_function_only_writes_is_not_guarded():
    traces, counts, total = [], {"calls": 0}, 0

    def function():
        nonlocal total
        total += 1
        counts["calls"] += 1
        return traces.append(None) or 1

    first, second = guarded(function), guarded(function)
    assert first() and second()
    traces.clear()
    assert first()


def test_a_function_that_changes_what_it_reads_must_run_again():
    def count(model):
        model.step += 1
        return model.step

    keys = itertools.count()
    assert not guarded(count, Model())()
    assert not guarded(lambda: next(keys))()


def test_an_equal_static_is_read_afresh():
    @dataclasses.dataclass(frozen=True)
    class Options:
        inner: tuple
        rate: float = dataclasses.field(compare=False)

    with Guards(dataclasses.astuple, [None, Options((1, "a"), 1.0)]) as guards:
        pass
    assert guards.hold([None, Options((1, "a"), 1.0)])
    assert not guards.hold([None, Options((1, "a"), 2.0)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.device("cpu"),
        lambda: jax.P("x"),
        lambda: frozenset({1}),
        lambda: slice(1),
        lambda: logging.getLogger("guards").info,
    ],
)
def test_a_static_that_is_made_afresh_holds(make):
    first = make()
    with Guards(lambda option: [option], [first], [first]) as guards:
        pass
    assert guards.hold([make()])


def test_an_object_that_two_paths_shared_is_guarded_on_both():
    pair = [Model()] * 2
    holds = guarded(lambda: pair[0].rate + pair[1].rate)
    pair[1] = Model()
    pair[1].rate = 2
    assert not holds()


def test_guards_keep_neither_statics_nor_replaced_arrays():
    model = Model()
    model.rate = np.ones(1)
    dropped = [weakref.ref(model), weakref.ref(model.rate)]
    with Guards(lambda model: [model], [model], [model]) as guards:
        pass
    del model
    gc.collect()
    assert [reference() for reference in dropped] == [None, None]
    assert not guards.hold([Model()])


def test_importing_guards_imports_no_framework():
    program = "import sys, autodiff.guards; assert not {'jax', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
