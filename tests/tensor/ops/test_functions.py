"""What the recipes do not reach: ops with no array operand, special values, and bad input."""

import cmath
import math
import operator

import array_api_strict
import numpy as np
import pytest

import autodiff
import interop
import tensor as xp

STANDARD_DTYPES = list(xp.__array_namespace_info__().dtypes())


@pytest.mark.parametrize("dtype", [None, "float32", "bfloat16"])
@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("arange", (600,), {}),
        ("arange", (1, -2, -0.5), {}),
        ("linspace", (0, 1, 7), {}),
        ("linspace", (2, 1, 4), {"endpoint": False}),
        ("eye", (2, 3), {"k": 1}),
        ("zeros", ((2, 3),), {}),
        ("ones", (4,), {}),
        ("full", ((2,), 7), {}),
        ("fft.fftfreq", (5,), {"d": 0.25}),
        ("fft.rfftfreq", (6,), {}),
    ],
)
def test_creation(name, arguments, keywords, dtype):
    made = operator.attrgetter(name)(xp)(*arguments, **keywords, dtype=dtype)
    expected = operator.attrgetter(name)(np)(*arguments, **keywords)
    np.testing.assert_array_equal(
        interop.to_numpy(made), expected.astype(made.dtype.numpy if dtype else expected.dtype), strict=True
    )
    assert made.address % 64 == 0 and dtype in (None, made.dtype.name)


def test_empty():
    for made in (xp.empty((2, 3), dtype=xp.int8), xp.empty_like(np.ones((2, 3), np.int8))):
        assert (made.shape, made.dtype, made.address % 64) == ((2, 3), xp.int8, 0)


def test_broadcast_shapes():
    assert xp.broadcast_shapes() == ()
    assert xp.broadcast_shapes((3, 1), (), (2, 1, 0)) == (2, 3, 0)


@pytest.mark.parametrize("name", STANDARD_DTYPES)
def test_dtype_functions_agree_with_the_reference_wherever_it_has_an_answer(name):
    ours, theirs = getattr(xp, name), getattr(array_api_strict, name)
    for kind in ("bool", "signed integer", "integral", "real floating", "numeric", ("bool", "complex floating")):
        assert xp.isdtype(ours, kind) == array_api_strict.isdtype(theirs, kind)
    for other in STANDARD_DTYPES:
        try:
            expected = array_api_strict.result_type(theirs, getattr(array_api_strict, other))
        except TypeError:
            continue
        assert getattr(array_api_strict, xp.result_type(xp.ones(1, dtype=ours), other).name) == expected
        assert xp.can_cast(ours, other) == array_api_strict.can_cast(theirs, getattr(array_api_strict, other))
    if name != "bool":
        describe = "iinfo" if "int" in name else "finfo"
        info, expected = getattr(xp, describe)(ours), getattr(array_api_strict, describe)(theirs)
        assert info[:-1] == tuple(getattr(expected, field) for field in info._fields[:-1])


def test_dtypes_beyond_the_standard():
    assert (xp.finfo(xp.bfloat16).eps, xp.finfo("float8_e4m3fn").max, xp.iinfo("int4").min) == (2**-7, 448, -8)
    assert xp.result_type(xp.bfloat16, 1.5) is xp.bfloat16
    assert xp.can_cast(xp.int16, xp.float32) and not xp.can_cast(xp.int32, xp.float32)


def test_a_stable_sort_keeps_equal_elements_in_order_in_both_directions():
    x = xp.asarray([0.0, math.nan, -0.0, 1.0])
    assert xp.argsort(x).tolist() == [0, 2, 3, 1]
    assert xp.argsort(x, descending=True).tolist() == [1, 3, 0, 2]
    assert xp.signbit(xp.sort(x, descending=True)).tolist() == [False, False, False, True]
    assert xp.signbit(xp.sort([0.0, -0.0] * 1000)).tolist() == [False, True] * 1000
    assert xp.sort(xp.arange(2000.0) % 1000, descending=True)[::2].tolist() == list(range(999, -1, -1))


def test_each_nan_is_unique():
    result = xp.unique_all([math.nan, 2.0, math.nan, 2.0])
    assert [part.tolist() for part in result[1:]] == [[1, 0, 2], [1, 0, 2, 0], [2, 1, 1]]


def test_complex_expm1_has_the_limits_of_exp():
    assert xp.expm1([complex(math.inf, 0), complex(-math.inf, math.inf), 800 + 0j]).tolist() == [math.inf, -1, math.inf]
    assert cmath.isclose(xp.expm1(1e-20 + 0j).item(), 1e-20)


def test_long_accumulations_of_bfloat16_round_once():
    ones = xp.ones(1024, dtype=xp.bfloat16)
    assert xp.cumulative_sum(ones)[-1].item() == xp.vecdot(ones, ones).item() == xp.einsum("i->", ones).item() == 1024
    assert xp.linalg.vector_norm(ones).item() == 32
    assert xp.var(ones * (xp.arange(1024) % 2)).item() == 0.25


def test_integers_are_taken_for_float64_where_floats_are_needed():
    x = xp.asarray([[2, 0], [0, 4]])
    assert xp.linalg.inv(x).tolist() == xp.linalg.pinv(x).tolist() == [[0.5, 0], [0, 0.25]]
    assert xp.var(x).item() == 2.75
    assert xp.linalg.vector_norm(x, ord=1).dtype is xp.float64


@pytest.mark.parametrize("subscripts", ["ij,ij->i", "ij,ij->j", "ij,ij", "ij,ik->kj", "...j,...j->..."])
def test_einsum_broadcasts_axes_of_size_one(subscripts):
    x, y = np.arange(6.0).reshape(2, 3), np.array([[2.0], [5.0]])
    assert xp.einsum(subscripts, x, y).tolist() == np.einsum(subscripts, x, y).tolist()


def test_a_chain_in_einsum_makes_no_large_intermediate():
    column, row = xp.ones((200_000, 1)), xp.ones((1, 200_000))
    assert xp.einsum("ij,jk,k->i", column, row, row[0])[0].item() == 200_000


@pytest.mark.parametrize("function", [xp.linalg.cholesky, xp.linalg.eigvalsh, lambda x: xp.linalg.eigh(x)[0]])
def test_hermitian_functions_read_the_lower_triangle_also_under_jit(function):
    expected = interop.to_numpy(function([[4.0, 1.0], [1.0, 3.0]]))
    for run in (function, autodiff.jit(function)):
        np.testing.assert_allclose(interop.to_numpy(run(xp.asarray([[4.0, 0.0], [1.0, 3.0]]))), expected)


@pytest.mark.parametrize("function", [xp.nonzero, xp.unique_values, lambda x: xp.repeat(x, x)])
def test_jit_refuses_a_shape_that_depends_on_values(function):
    with pytest.raises(TypeError, match=r"autodiff\.jit"):
        autodiff.jit(function)(xp.arange(3))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint64"])
def test_any_integer_dtype_serves_for_indices_counts_and_axes(dtype):
    x, indices, axis = xp.asarray([5.0, 7.0]), xp.asarray([1, 0], dtype=dtype), np.dtype(dtype).type(0)
    assert xp.take(x, indices, axis=axis).tolist() == xp.take_along_axis(x, indices, axis=axis).tolist() == [7, 5]
    assert xp.repeat(x, indices, axis=axis).tolist() == [5]
    assert xp.squeeze(xp.stack([xp.sort(x, axis=axis)], axis=axis), axis).tolist() == [5, 7]


MATRIX = xp.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: xp.arange(0, 1, 0), ValueError, "step"),
        (lambda: xp.broadcast_shapes((2,), (3,)), ValueError, "do not broadcast"),
        (lambda: xp.squeeze(MATRIX, 0), ValueError, "size is not one"),
        (lambda: xp.expand_dims(MATRIX, 4), IndexError, "out of bounds"),
        (lambda: xp.moveaxis(MATRIX, (0, 1), 0), ValueError, "one destination for each"),
        (lambda: xp.roll(MATRIX, (1, 2, 3), axis=(0, 1)), ValueError, "one shift"),
        (lambda: xp.stack([]), ValueError, "at least one"),
        (lambda: xp.stack([MATRIX, MATRIX.T]), ValueError, "shape"),
        (lambda: xp.tril(MATRIX[0]), ValueError, "needs a matrix"),
        (lambda: xp.take(MATRIX, [0]), ValueError, "needs an axis"),
        (lambda: xp.take(MATRIX, [0.5], axis=0), TypeError, "must be integers"),
        (lambda: xp.take(MATRIX, [2], axis=0), IndexError, "out of bounds"),
        (lambda: xp.sort(MATRIX * 1j), TypeError, "no order"),
        (lambda: xp.cumulative_sum(MATRIX), ValueError, "needs an axis"),
        (lambda: xp.diff(MATRIX, n=-1), ValueError, "-1 times"),
        (lambda: xp.tensordot(MATRIX, MATRIX, axes=1), ValueError, "cannot pair"),
        (lambda: xp.einsum("ij,jk", MATRIX, MATRIX), ValueError, "sizes 3 and 2"),
        (lambda: xp.einsum("ii", MATRIX), ValueError, "differ in size"),
        (lambda: xp.einsum("ijk", MATRIX), ValueError, "do not fit"),
        (lambda: xp.einsum("ij->k", MATRIX), ValueError, "output"),
        (lambda: xp.einsum("i1", MATRIX), ValueError, "letters"),
        (lambda: xp.einsum("ij,jk", MATRIX), ValueError, "2 operands"),
        (lambda: xp.linalg.inv(MATRIX), xp.linalg.LinAlgError, "square"),
        (lambda: xp.linalg.inv(xp.ones((2, 2))), xp.linalg.LinAlgError, "Singular"),
        (lambda: xp.linalg.solve(xp.eye(2), xp.ones(3)), ValueError, "right-hand side"),
        (lambda: xp.linalg.cross(MATRIX, MATRIX, axis=0), ValueError, "three elements"),
        (lambda: xp.linalg.matrix_norm(MATRIX, ord=3), ValueError, "ord must be"),
        (lambda: xp.fft.rfft(MATRIX * 1j), TypeError, "real input"),
        (lambda: xp.fft.fft(MATRIX, norm="unit"), ValueError, "norm must be"),
        (lambda: xp.fft.fftn(MATRIX, s=(2,), axes=(0, 1)), ValueError, "one size for each"),
        (lambda: xp.isdtype(xp.int8, "integer"), ValueError, "not a kind"),
        (lambda: xp.finfo(xp.int8), ValueError, "iinfo"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
