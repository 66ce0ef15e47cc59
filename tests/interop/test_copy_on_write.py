"""Read-only memory reaches torch without a copy, and nothing that comes of the result can write to it."""

import copy
import gc
import sys
import weakref

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import interop
import tensor as xp
from interop.testing import Recipe
from tensor.exchange.frameworks.torch.copy_on_write import copy_on_write_source
from tests.isolation import run_isolated

with_the_hook = pytest.mark.needs("torch", "2.13")  # an older one gets copies


def frozen(values):
    values = np.array(values, np.float32)
    values.flags.writeable = False
    return values


@with_the_hook
def test_no_alias_writes_to_a_mapped_file(tmp_path):
    program = f"""
        import copy, gc, numpy as np, torch, interop, tensor
        from interop import shares_memory, to_jax, to_numpy, to_tensor, to_torch
        np.ones(64, "f").tofile({str(tmp_path / "weights")!r})
        mapped = np.memmap({str(tmp_path / "weights")!r}, "f", "r")  # a write to it would end the process
        for alias_of in (
            lambda t: t,
            lambda t: t[:8],
            lambda t: t.data,
            lambda t: torch.nn.Parameter(t).detach(),
            lambda t: torch.empty(0).set_(t.untyped_storage()),
            torch.Tensor.share_memory_,
            torch.Tensor.numpy,
            np.from_dlpack,
            to_numpy,
            to_tensor,
            lambda t: to_torch(to_jax(t)),
            lambda t: to_numpy([t[:8]], copy=False)[0],
        ):
            shared = to_torch(mapped, copy=False)
            assert (shared @ shared).item() == 64 and shares_memory(shared, mapped)
            alias_of(shared)[0] = 5
            assert shared[:2].tolist() == [5, 1] and not shares_memory(shared, mapped)
            alone = alias_of(to_torch(mapped))
            gc.collect()
            alone[0] = 5
        kept = to_torch(mapped)  # until the interpreter exits
        print(mapped.sum())
    """
    assert run_isolated(program) == "64.0"


@with_the_hook
@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space as only Linux can")
def test_threads_may_start_the_move_together_even_after_one_has_failed():
    program = """
        import concurrent.futures, resource, signal, threading, numpy as np, torch, interop
        signal.alarm(120)
        def protected(*shape):
            source = np.zeros(shape, "f")
            source.flags.writeable = False
            return interop.to_torch(source)

        too_large, limits = protected(1 << 28), resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (0, limits[1]))
        try:
            too_large.data_ptr()
        except RuntimeError:
            resource.setrlimit(resource.RLIMIT_AS, limits)
            print("out of memory")

        def write(row):
            barrier.wait()
            shared[row].add_(row)
        barrier = threading.Barrier(4)
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            for _ in range(10):
                shared = protected(4000, 1000)
                list(pool.map(write, range(4)))
                assert shared[:5, 0].tolist() == [0, 1, 2, 3, 0]
    """
    assert run_isolated(program) == "out of memory"


def test_an_alias_follows_the_tensor_after_its_move(convert):
    source = frozen([1, 2])
    shared = interop.to_torch(source)
    alias = convert(shared)
    shared += 1
    assert (interop.to_numpy(alias).tolist(), source.tolist()) == ([2, 3], [1, 2])


@with_the_hook
def test_inspection_leaves_the_tensor_where_it_is_and_explains_the_copy_to_come(target):
    source = Recipe("float32", (64,), ("read-only", "offset")).build()
    (row,) = interop.explain(source, "torch")
    assert row.status == "shared" and "first written" in row.cause
    shared = interop.to_torch(source)
    statuses = [interop.explain(part, target)[0].status for part in (shared, shared[15:])]
    interop.to_like(np.ones(1), shared)
    interop.map_arrays(len, [shared])
    assert interop.to_torch(shared, dtype="float32", device="cpu") is shared
    assert interop.to_torch(shared[3:], dtype="float64").tolist() == source[3:].tolist()
    assert interop.shares_memory(shared[3:4], source[3:4]) and not interop.shares_memory(shared[3:4], source[4:])
    shared.data_ptr()
    assert statuses == [interop.explain(part, target)[0].status for part in (shared, shared[15:])]


@with_the_hook
def test_the_source_lives_as_long_as_any_view_of_the_tensor():
    source = frozen(range(8))
    alive = weakref.ref(source)
    part = interop.to_torch(source)[2:4]
    del source
    gc.collect()
    assert alive() is not None and copy.deepcopy(part).tolist() == [2, 3]
    del part
    assert alive() is None


def test_a_lent_weight_trains():
    source = frozen([[1, 2]])
    layer = torch.nn.Linear(2, 1, bias=False)
    layer.load_state_dict(interop.to_torch({"weight": source}), assign=True)
    layer(torch.ones(2)).backward()
    torch.optim.SGD(layer.parameters(), lr=1).step()
    assert (layer.weight.tolist(), source.tolist()) == ([[0, 1]], [[1, 2]])


@with_the_hook
def test_repeats_and_wide_gaps_are_copied():
    row, wide = frozen([1, 2, 3]), frozen(np.zeros((1000, 1000)))
    for source in (np.broadcast_to(row, (2, 3)), np.lib.stride_tricks.sliding_window_view(row, 2), wide[:, :2]):
        assert interop.to_torch(source).untyped_storage().nbytes() == source.nbytes
        with pytest.raises(xp.CopyRequiredError, match="repeats or wide gaps"):
            interop.to_torch(source, copy=False)
    for source in (wide[:, :500], wide.T, row[None][::-1]):
        assert interop.to_torch(source, copy=False).tolist() == source.tolist()


@pytest.mark.filterwarnings("ignore")
def test_modes_and_traces_get_the_values():
    source = frozen([1, 2])
    with FakeTensorMode(), torch.device("meta"):
        made_in_a_mode = interop.to_torch(source)

    def shifted(x):
        return x + interop.to_torch(source)

    assert made_in_a_mode.tolist() == [1, 2]
    if hasattr(torch.jit, "trace"):  # torch 2.16 has dropped it
        assert torch.jit.trace(shifted, torch.ones(2))(torch.zeros(2)).tolist() == [1, 2]
    assert torch.func.vmap(shifted)(torch.zeros(1, 2)).tolist() == [[1, 2]]


@with_the_hook
def test_without_internals_it_is_copied(either_branch):
    source = frozen([1, 2])
    assert interop.shares_memory(interop.to_torch(source), source) == (either_branch == "internals")


@with_the_hook
def test_arrow_columns_and_images_are_not_copied():
    column = pytest.importorskip("pyarrow").array([1.0, 2.0])
    assert interop.shares_memory(interop.to_torch(column, copy=False), column)
    image = pytest.importorskip("PIL.Image").new("L", (2, 1), 7)
    assert interop.to_torch(image, copy=False).add_(1).tolist() == [[8, 8]]
    assert image.getpixel((0, 0)) == 7


@with_the_hook
def test_torch_makes_no_lazy_clone_that_could_outlive_the_source():
    source = frozen([1, 2])
    cloner = copy_on_write_source(source)
    for protected in (interop.to_torch(source), cloner.clone()):
        with pytest.raises(RuntimeError):
            torch._lazy_clone(protected)
        assert interop.shares_memory(protected, source)


def test_an_alias_of_the_moved_tensor_does_not_keep_the_source():
    source = frozen([1, 2])
    alive = weakref.ref(source)
    alias = interop.to_numpy(interop.to_torch(source))
    del source
    assert alive() is None and alias.tolist() == [1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says whether a page is writable")
def test_a_mapped_file_that_jax_borrowed_is_not_written_to(tmp_path):
    program = f"""
        import jax, numpy as np
        from interop import shares_memory, to_numpy, to_tensor, to_torch
        np.ones(64, "f").tofile({str(tmp_path / "weights")!r})
        mapped = np.memmap({str(tmp_path / "weights")!r}, "f", "r")
        borrowed, own = jax.device_put(mapped), jax.numpy.ones(64)
        assert shares_memory(borrowed, mapped)
        for alias in (to_torch(borrowed), to_numpy(to_torch(borrowed)), to_torch(to_tensor(borrowed))):
            alias += 1
            assert alias.sum() == 128
        assert shares_memory(to_torch(own).add_(1), own)
        print(mapped.sum())
    """
    assert run_isolated(program) == "64.0"


def test_a_view_of_an_unguarded_block_outlives_share_memory():
    """Pinned memory takes this path, and so does all memory without torch's internals."""
    program = """
        import torch, interop
        from tensor.exchange.frameworks.registry import framework_named
        framework_named("torch").uses_internals = False
        source = torch.ones(10_000_000, dtype=torch.int32)  # so large that freeing it unmaps it
        views = [interop.to_numpy(source), interop.to_numpy(source[1:])]
        try:
            source.share_memory_().add_(1)
            assert source.is_shared() and source.sum() == 20_000_000
        except BufferError:
            assert not hasattr(torch.UntypedStorage, "_swap_data_ptr_")
        del source
        print(views.pop().sum(), views.pop().sum())
    """
    assert run_isolated(program) == "9999999 10000000"


def test_two_tensors_on_one_source_are_not_tied():
    source = frozen([1, 2])
    first, second = interop.to_torch(source), interop.to_torch(source)
    copies = interop.to_torch([first, first[:], second], copy=True)
    assert copies[0] is copies[1] and copies[0] is not copies[2]
    interop.map_arrays(torch.neg_, [first, first[:], second])
    assert first.tolist() == second.tolist() == [-1, -2]
