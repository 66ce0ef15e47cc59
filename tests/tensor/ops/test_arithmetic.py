"""Assignments that overlap, long sums in float32, and sizes that overflow."""

import functools
import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import autodiff
import tensor as xp
from tests.isolation import run_isolated

PLACES = [
    *[
        slice(start, start + 4 * step if step > 0 else start + 3 * step - 1, step)
        for start, step in [(0, 1), (1, 1), (0, 3), (2, 2), (7, -1), (9, -2)]
    ],
    np.arange(12) % 3 == 1,
    np.array([3, 2, 1, 5]),
]


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_an_assignment_reads_before_it_writes(dtype, is_recorded):
    for target, source in itertools.product(PLACES, repeat=2):
        expected, y = np.arange(12.0), xp.arange(12.0, dtype=dtype)
        expected[target] = expected[source].copy()
        expected[target] += expected[source].copy()
        with autodiff.GradientTape() as tape:
            tape.watch([y] if is_recorded else [])
            y[target] = y[source]
            y[target] += y[source]
        assert y.tolist() == expected.tolist()


def test_an_index_is_read_before_it_is_overwritten():
    y, mask = xp.asarray([1, 2, 3, 0]), xp.asarray([True, False, False, True])
    y[y] = xp.asarray([0, 0, 7, 8])
    mask[1:][mask[:3]] = True
    assert (y.tolist(), mask.tolist()) == ([8, 0, 0, 7], [True, True, False, True])


def test_an_update_of_overlapping_windows_changes_each_element_once():
    values = np.zeros(5)
    windows = xp.asarray(sliding_window_view(values, 3, writeable=True))
    windows += 1
    assert values.tolist() == [1] * 5


def unaligned(values):
    moved = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    moved[...] = values
    return moved


LAYOUTS = {
    "contiguous": lambda x: x,
    "with gaps": lambda x: x[:, :, :5],
    "strided": lambda x: x[::2, :, ::2],
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, :, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "unaligned": unaligned,
    "complex": lambda x: x.view(np.complex64),
    "complex with gaps": lambda x: x.view(np.complex64)[::-1, :, 1:].T,
}


@pytest.mark.parametrize("shape", [(20_000, 3, 10), (2, 4000, 6), (50, 40, 30), (1003, 21, 38)])
@pytest.mark.parametrize("lay_out", LAYOUTS.values(), ids=LAYOUTS)
def test_a_float32_sum_is_accurate_on_any_layout_and_axis(lay_out, shape):
    x = lay_out(np.random.default_rng(0).choice(np.float32([0.3, 0.1]), shape))
    for axis in [None, 0, 1, 2, (0, 1), (0, 2), (1, 2)]:
        for name in ("sum", "mean"):
            result = getattr(xp, name)(x, axis=axis)
            assert result.dtype.name == x.dtype.name
            np.testing.assert_allclose(result, getattr(x.astype(np.complex128), name)(axis), rtol=5e-7)


def test_sizes_that_overflow_raise():
    run_isolated("""
        import pytest
        import autodiff
        import tensor as xp

        vast, four = 1 << 62, xp.ones(4)
        row = xp.broadcast_to(xp.ones(1, dtype=xp.int8), (vast,))
        long = xp.broadcast_to(four[0], (1 << 32,))
        for call in [
            lambda: xp.concat([row] * 4),
            lambda: xp.concat([row.reshape((1,) * 8 + (vast,))] * 4, axis=8),
            lambda: xp.stack([row] * 4),
            lambda: xp.repeat(four, vast),
            lambda: xp.repeat(four, -vast),
            lambda: xp.repeat(four, [vast]),
            lambda: xp.repeat(four, [vast, vast, vast, vast + 5]),
            lambda: xp.tile(row, (4,)),
            lambda: xp.arange(2 * vast),
            lambda: xp.arange(0.0, 2.0 * vast),
            lambda: xp.linspace(0, 1, 2 * vast),
            lambda: xp.fft.rfftfreq(4 * vast - 2),
            lambda: xp.zeros((1 << 32, 1 << 32)),
            lambda: long[:, None] + long,
            lambda: autodiff.jit(lambda x: xp.broadcast_to(x, (vast, 4)) + 1)(four),
        ]:
            pytest.raises((ValueError, MemoryError), call)
    """)


EDGES = {
    "float64": [255.9, 256, -0.9, -1, -(2.0**63), 2.0**63, 65519, 65520, 1e39, np.inf, np.nan],
    "int64": [-1, 0, 255, 256, 65519, 65520, 2**63 - 1],
    "uint64": [2**63 - 1, 2**63],
    "complex128": [1, 1j, 1e39j, 256],
}


@pytest.mark.parametrize("source", EDGES)
def test_a_checked_cast_refuses_the_same_values_under_jit(source):
    def outcome(cast, value):
        try:
            return str(cast(xp.asarray(np.array([value], source))).tolist())
        except BufferError:
            return "refused"

    for target in ("uint8", "int64", "float16", "complex64"):
        cast = functools.partial(xp.asarray, dtype=target)
        compiled = autodiff.jit(cast)
        assert [outcome(compiled, x) for x in EDGES[source]] == [outcome(cast, x) for x in EDGES[source]]


def test_a_checked_cast_under_jit_sees_a_later_write_to_an_outside_tensor():
    counts = xp.ones(2, dtype=xp.int64)
    add = autodiff.jit(lambda x: x + xp.asarray(counts, dtype=xp.uint8))
    assert add(xp.ones(2)).tolist() == [2, 2]
    counts[0] = 256
    with pytest.raises(BufferError, match="fit"):
        add(xp.ones(2))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_compiled_division_is_not_rearranged(dtype):
    def quotients(x, y):
        return x / x / x, x / (x / x), x / x[0], y / 49, y / y[1], x / 1e25 / 1e25

    x, y = np.array([1e25, 3e25], dtype), np.array([49, 98], dtype)
    for result, expected in zip(autodiff.jit(quotients)(x, y), quotients(x, y), strict=True):
        np.testing.assert_allclose(result, expected, 0 if dtype is np.float32 else 1e-6)
