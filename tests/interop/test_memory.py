"""Memory stays protected, and lives as long as its last view and no longer. A failure here is often a crash."""

import gc
import weakref

import numpy as np
import pytest
import torch

import interop
from interop.testing import RawProducer, Recipe
from tests.isolation import run_isolated


def test_a_read_only_file_is_never_writable_from_torch(tmp_path):
    program = f"""
        import mmap, jax, numpy as np, torch, interop, tensor
        from interop import to_jax, to_numpy, to_tensor, to_torch
        np.ones(16, "f").tofile({str(tmp_path / "weights")!r})
        mapped = np.memmap({str(tmp_path / "weights")!r}, "f", "r")
        assert to_jax(mapped).unsafe_buffer_pointer() == mapped.ctypes.data
        for source in (
            mapped,
            memoryview(mapped),
            to_tensor(mapped),
            to_jax(mapped),
            to_tensor(to_jax(mapped)),
            to_numpy(to_jax(mapped)),
            to_jax(to_tensor(to_jax(mapped))),
            jax.dlpack.from_dlpack(to_tensor(mapped)),
        ):
            assert to_torch(source).add_(1).tolist() == [2] * 16
            assert torch.from_dlpack(to_tensor(source)).add_(1).tolist() == [2] * 16
            assert not to_numpy(source).flags.writeable
        assert torch.from_dlpack(to_tensor(np.arange(3)[::-1])).tolist() == [2, 1, 0]
        print(mapped.sum())
    """
    assert run_isolated(program) == "16.0"


def test_a_legacy_capsule_counts_as_read_only():
    producer = RawProducer(version=None)
    assert not interop.to_numpy(producer).flags.writeable
    assert interop.to_torch(producer).data_ptr() != producer.address  # which asks to write


def test_protection_ends_with_the_jax_array():
    source = Recipe("float32", (4,)).build()
    frozen = source.view()
    frozen.flags.writeable = False
    interop.to_jax(frozen)
    assert interop.to_torch(interop.to_jax(source)).data_ptr() == source.ctypes.data


@pytest.mark.parametrize("uses_internals", [True, False])
def test_a_view_survives_what_torch_does_to_its_source(uses_internals):
    program = f"""
        import contextlib, gc, numpy as np, torch, interop
        from tensor.exchange.frameworks.registry import framework_named
        framework_named("torch").uses_internals = {uses_internals}
        changes = [
            lambda t: setattr(t, "data", torch.zeros(1)),
            lambda t: t.set_(torch.zeros(1, dtype=t.dtype)),
            lambda t: t.resize_(1 << 25),
            lambda t: t.untyped_storage().resize_(0),
            *([torch.Tensor.share_memory_] if {uses_internals} else []),
        ]
        makers = [
            lambda: torch.ones(1 << 24),
            lambda: torch.ones(1 << 24, dtype=torch.bfloat16),
            lambda: torch.from_numpy(np.ones(1 << 24, "f")),
            lambda: interop.to_torch(np.ones(1 << 24, "f")),
        ]
        for change in changes:
            for make, convert in zip(makers, (interop.to_jax, interop.to_numpy, interop.to_tensor, interop.to_numpy)):
                source = make()
                view = convert(source)
                with contextlib.suppress(RuntimeError):
                    change(source)
                del source
                assert float(np.asarray(view)[-1]) == float(np.asarray(view)[0]) == 1
        print("kept")
    """
    assert run_isolated(program) == "kept"


def test_tensors_that_are_not_shared_stay_resizable(either_branch):
    empty, copied, explained = torch.empty(0), torch.ones(4), torch.ones(4)
    results = interop.to_numpy(empty), interop.to_numpy(copied, copy=True), interop.explain(explained)
    interop.shares_memory(explained, results[1])
    for tensor in (empty, copied, explained):
        assert tensor.resize_(100).shape == (100,)


def test_shared_memory_is_still_known_to_torch_as_shared():
    source = torch.ones(4).share_memory_()
    view = interop.to_numpy(source)
    assert source.is_shared()
    with pytest.raises(RuntimeError, match="not resizable"):
        source.resize_(100)
    assert view.tolist() == [1] * 4


def test_memory_goes_with_its_last_view(convert, either_branch):
    source = Recipe("float32", (4,)).build()
    alive = weakref.ref(source)
    view = convert(interop.to_tensor(interop.to_torch(source)))
    del source
    gc.collect()
    assert alive() is not None
    del view
    assert alive() is None


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_tensor_that_is_an_attribute_of_its_source_is_collected(framework, either_branch):
    source = Recipe("float32", (4,)).build(framework)
    source.view_of_itself = interop.to_tensor(source)
    alive = weakref.ref(source)
    del source
    gc.collect()
    assert alive() is None


@pytest.mark.base_only
def test_round_trips_do_not_grow_a_chain_of_owners():
    program = """
        import resource, torch, interop
        def trips(array, count):
            for _ in range(count):
                array = interop.to_torch(interop.to_jax(interop.to_tensor(interop.to_numpy(array))))
            return array, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        array, before = trips(torch.ones(16), 10_000)
        print(trips(array, 100_000)[1] - before)
    """
    assert int(run_isolated(program)) < 2000


def test_a_long_chain_through_another_library_is_freed_without_recursion():
    program = """
        import numpy as np, tensor
        array = np.ones(1)
        for _ in range(200_000):
            array = np.from_dlpack(tensor.from_dlpack(array))
        del array
        print("freed")
    """
    assert run_isolated(program) == "freed"


def test_changing_an_ndarray_in_place_leaves_its_tensor_whole():
    source = np.arange(4.0)
    tensor = interop.to_tensor(source)
    source.resize((2, 2))
    assert tensor.shape == np.asarray(tensor).shape == (4,)
