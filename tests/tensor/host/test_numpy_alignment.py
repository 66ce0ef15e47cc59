"""`aligned_numpy`: every way in which NumPy allocates, and every way into and out of the context."""

import asyncio
import copy
import inspect
import io
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import interop
from interop import aligned_numpy
from tensor.host.allocation import pool_bytes
from tests.isolation import run_isolated

MIB = 1 << 20


def is_on():
    return get_handler_name() == "tensorferry"


@pytest.fixture(autouse=True)
def leaves_the_allocator_as_it_was():
    yield
    assert get_handler_name() == "default_allocator"


def resized(x, _path):
    x = x.copy()
    x.resize(3 * x.size, refcheck=False)
    return x


def loaded(x, path):
    np.save(path / "x.npy", x)
    return np.load(path / "x.npy")


def loaded_from_archive(x, path):
    np.savez_compressed(path / "x.npz", x=x)
    with np.load(path / "x.npz") as archive:
        return archive["x"]


def read_from_text_file(x, path):
    x.tofile(path / "x.txt", sep=" ")
    return np.fromfile(path / "x.txt", x.dtype, sep=" ")  # resizes without the GIL


def emptied(x, _path):
    result = np.empty_like(x)
    result[...] = x
    return result


ALLOCATIONS = {
    "empty": emptied,
    "zeros": lambda x, _: np.zeros(x.shape, x.dtype),
    "full": lambda x, _: np.full(x.shape, 7, ml_dtypes.bfloat16),
    "arange": lambda x, _: np.arange(x.size, dtype=np.int32),
    "list": lambda x, _: np.array(x.tolist(), x.dtype),
    "ufunc": lambda x, _: np.sqrt(x * 2 + 1),
    "comparison": lambda x, _: x > 3,
    "reduction": lambda x, _: np.stack([x, x]).sum(0),
    "matmul": lambda x, _: x[:, None] @ x[None, :2],
    "indexing": lambda x, _: x[x % 2 == 0],
    "concatenate": lambda x, _: np.concatenate([x, x]),
    "astype": lambda x, _: x.astype(np.float16),
    "deepcopy": lambda x, _: copy.deepcopy(x),
    "sort": lambda x, _: np.sort(x[::-1]),
    "fft": lambda x, _: np.fft.fft(x),
    "linalg": lambda x, _: np.linalg.inv(np.diag(x[:9] + 1)),
    "random": lambda x, _: np.random.default_rng(0).random(x.size, np.float32),
    "fromiter": lambda x, _: np.fromiter(iter(x), x.dtype),
    "loadtxt": lambda x, _: np.loadtxt(io.StringIO("1 2\n" * x.size), np.float32),
    "resize": resized,
    "load": loaded,
    "npz": loaded_from_archive,
    "fromfile": read_from_text_file,
}


@pytest.mark.parametrize("name", ALLOCATIONS)
def test_jax_shares_what_numpy_allocates(name, tmp_path):
    for size in (1, 5, 300, 20_000):
        source = np.arange(size, dtype=np.float32)
        with aligned_numpy():
            result = ALLOCATIONS[name](source, tmp_path)
        shared = interop.to_jax(result, copy=False)
        assert shared.unsafe_buffer_pointer() == result.ctypes.data
        np.testing.assert_array_equal(shared, ALLOCATIONS[name](source, tmp_path))


def test_explain_names_it_as_the_cure():
    with aligned_numpy():
        part = np.ones(100, np.float32)[1:]
        before, after = interop.explain([part, part.copy()], to="jax")
    assert before.status == "copied" and "interop.aligned_numpy()" in before.cure
    assert after.status == "shared"


def test_zeros_on_a_used_block_are_zero():
    with aligned_numpy():
        for size in (1, 1000, MIB):
            np.ones(size)
            assert not np.zeros(size).any()
            np.ones(size)
            assert np.empty(size, object)[-1] is None


def test_an_array_stays_aligned_and_whole_through_resizes_after_the_context():
    before = pool_bytes()[0]
    with aligned_numpy():
        x = np.empty(0, np.uint8)
    pattern = np.resize(np.arange(1, 252, dtype=np.uint8), 70 * MIB)
    unpooled = [33 * MIB, 33 * MIB + 1, 70 * MIB, 40 * MIB]
    for size in [1, 64, 65, 5000, 5001, 4999, 100, 32 * MIB, *unpooled, 32 * MIB, 3, 0]:
        kept = min(x.size, size)
        x.resize(size, refcheck=False)
        assert x.ctypes.data % 64 == 0
        assert np.array_equal(x[:kept], pattern[:kept]) and not x[kept:].any()
        x[:] = pattern[:size]
    del x
    assert pool_bytes()[0] <= before


def test_arrays_that_grow_past_each_other_keep_their_values():
    with aligned_numpy():
        arrays = [np.empty(0, np.int16) for _ in range(5)]
    for size in range(1, 3000, 7):
        for x in arrays:
            kept = x.size
            x.resize(size, refcheck=False)
            x[kept:] = np.arange(kept, size)
            assert x.ctypes.data % 64 == 0
    assert all(np.array_equal(x, np.arange(x.size)) for x in arrays)


def test_a_failed_allocation_is_a_memory_error_that_spoils_nothing():
    with aligned_numpy():
        for allocate in (np.empty, np.zeros):
            with pytest.raises(MemoryError):
                allocate(2**60, np.uint8)
        for size in (10, 33 * MIB):
            x = np.ones(size, np.uint8)
            with pytest.raises(MemoryError):
                x.resize(2**60, refcheck=False)
            assert x.size == size and x.all()


def test_arrays_outlive_their_thread_and_the_interpreter():
    program = """
        import threading, numpy as np, interop
        kept = []
        thread = threading.Thread(target=interop.aligned_numpy()(lambda: kept.extend([np.ones(9), np.ones(10**7)])))
        thread.start()
        thread.join()
        np.kept = kept
        interop.aligned_numpy().__enter__()
        print(kept[0].sum(), kept[1].sum())
    """
    assert run_isolated(program, PYTHONMALLOC="debug", MALLOC_PERTURB_="165") == "9.0 10000000.0"


def test_one_object_nests_and_an_error_leaves_it():
    context = aligned_numpy()
    with pytest.raises(KeyError), context:
        with context:
            assert is_on()
        assert is_on()
        raise KeyError


def test_numpy_warns_and_tensor_does_not_as_outside():
    with aligned_numpy():
        assert float(interop.to_tensor(np.ones(())) / 0) == np.inf
        assert is_on()
        with pytest.warns(RuntimeWarning, match="divide by zero"):
            np.ones(1) / 0


def test_blocks_may_close_out_of_order_or_on_another_thread():
    def suspended():
        with aligned_numpy():
            yield

    next(generator := suspended())
    with aligned_numpy():
        generator.close()
        assert is_on()
    assert not is_on()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, generator := suspended()).result()
    generator.close()


def test_threads_share_a_decorated_function_and_leave_others_alone():
    inside = threading.Barrier(4)

    @aligned_numpy()
    def work(number):
        inside.wait(60)
        inside.wait(60)
        return [np.full(size, number) + 1 for size in range(1, 20_000, 97)]

    with ThreadPoolExecutor(3) as pool:
        results = pool.map(work, range(3))
        inside.wait(60)
        was_on = is_on()
        inside.wait(60)
        assert not was_on
        for number, arrays in enumerate(results):
            assert all(x.ctypes.data % 64 == 0 and (x == number + 1).all() for x in arrays)
        assert not pool.submit(is_on).result()


def test_a_decorated_method_keeps_its_name_and_signature():
    class Loader:
        @aligned_numpy()
        def load(self, depth=2):
            return is_on() and (not depth or self.load(depth=depth - 1)) and is_on()

    assert Loader().load()
    assert (Loader.load.__name__, str(inspect.signature(Loader.load))) == ("load", "(self, depth=2)")


@pytest.mark.parametrize("other", [3, dict, staticmethod(is_on)])
def test_only_functions_are_decorated(other):
    with pytest.raises(TypeError, match="decorates a function"):
        aligned_numpy()(other)


def test_a_generator_has_it_only_while_it_runs():
    seen = []

    @aligned_numpy()
    def batches():
        try:
            seen.append((yield np.ones(3)))
            yield is_on()
        except KeyError:
            yield is_on()
        finally:
            seen.append(is_on())
        return "end"

    generator = batches()
    first = weakref.ref(next(generator))
    assert first() is None and not is_on()
    assert generator.send("sent") and generator.throw(KeyError())
    with pytest.raises(StopIteration, match="end"):
        next(generator)
    next(generator := batches())
    generator.close()
    assert seen == ["sent", True, True]


def test_a_coroutine_has_it_and_other_tasks_do_not():
    async def look():
        await asyncio.sleep(0)
        return is_on(), await asyncio.to_thread(is_on)

    async def both():
        return await asyncio.gather(aligned_numpy()(look)(), look())

    assert asyncio.run(both()) == [(True, True), (False, False)]


def test_an_async_generator_has_it_only_while_it_runs():
    endings = []

    @aligned_numpy()
    async def batches():
        try:
            for _ in range(2):
                await asyncio.sleep(0)
                yield is_on()
        finally:
            endings.append(is_on())

    async def consume():
        await anext(abandoned := batches())
        await abandoned.aclose()
        return [(inside, is_on()) async for inside in batches()]

    assert asyncio.run(consume()) == [(True, False)] * 2 and endings == [True, True]
