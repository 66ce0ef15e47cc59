"""Interpreter exit, reference cycles, failed allocations and Ctrl-C all end cleanly."""

import gc
import importlib.util
import weakref

import numpy as np
import pytest
import torch

import interop
from interop.testing import FRAMEWORKS, RawProducer, abi
from tests.isolation import run_python

conversions = pytest.mark.parametrize(
    "convert", [getattr(interop, f"to_{name}") for name in FRAMEWORKS], ids=FRAMEWORKS
)


@pytest.fixture
def collect():
    """Collects what the test has made, without walking all that the frameworks have."""
    gc.freeze()
    yield lambda: [gc.collect() for _ in range(3)]
    gc.unfreeze()


def test_a_process_survives_ctrl_c_and_failed_allocations_then_exits_with_live_views():
    programs = ["interrupt_conversions", "fail_each_allocation", "exit_with_live_views"]
    if not importlib.util.find_spec("_testcapi"):  # some builds of CPython leave it out
        programs.remove("fail_each_allocation")
    finished = run_python("-m", "tests.proof.endings", *programs, PYTHONMALLOC="debug")
    assert finished.returncode == 0, finished.stderr
    assert (finished.stdout.split(), finished.stderr) == (programs, "")


@conversions
def test_a_copy_too_large_for_memory_releases_its_source(convert, collect):
    producer = RawProducer(shape=(2**50,), strides=(0,))
    with pytest.raises(MemoryError):
        convert(producer, copy=True)
    collect()
    assert producer.deleter_calls == 1


@conversions
def test_ctrl_c_in_a_producer_comes_through_and_releases_the_other_leaves(convert, collect):
    class Interrupted(RawProducer):
        def __dlpack__(self, **request):
            raise KeyboardInterrupt

    earlier = RawProducer()
    with pytest.raises(KeyboardInterrupt):
        convert([earlier, Interrupted()])
    collect()
    assert earlier.deleter_calls == 1


@conversions
def test_a_cycle_that_holds_a_view_and_a_capsule_is_collected(convert, collect):
    producer = RawProducer()
    view = convert(producer)
    cycle = [view, interop.to_tensor(view).__dlpack__(max_version=abi.VERSION)]
    cycle.append(cycle)
    del view, cycle
    collect()
    assert producer.deleter_calls == 1


@conversions
def test_a_torch_tensor_that_holds_a_view_of_itself_is_collected(convert, collect):
    source = torch.ones(4)
    source.alias = convert(interop.to_tensor(source))
    source.capsule = interop.to_tensor(source).__dlpack__()
    reference = weakref.ref(source)
    del source
    collect()
    assert reference() is None


class Annotated(np.ndarray):
    """An ndarray that can have attributes."""


def test_an_ndarray_that_holds_a_tensor_of_itself_is_collected(collect):
    source = Annotated(4)
    source.alias = interop.to_tensor(source)
    reference = weakref.ref(source)
    del source
    collect()
    assert reference() is None


def test_a_cycle_through_a_capsule_keeps_its_memory_until_it_is_broken(collect):
    # The collector cannot see into a capsule. What matters is that it does not clear what the capsule relies on.
    source = Annotated(4)
    source[:] = 7
    source.capsule = interop.to_tensor(source).__dlpack__(max_version=abi.VERSION)
    reference = weakref.ref(source)
    del source
    collect()
    assert interop.to_numpy(vars(reference()).pop("capsule")).tolist() == [7] * 4
    assert reference() is None
