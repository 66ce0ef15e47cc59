"""Which names see a write, in NumPy code under each transform."""

import contextlib
import copy

import numpy as np
import pytest

import autodiff
import tensor as xp
from autodiff.compilation import functions
from autodiff.compilation.executables import Executable
from tensor.engine.dependents import DEPENDENTS

POINT = np.array([0.5, -1.0, 2.0, 0.3])


def running_totals(x, rate=0.5):
    total, history = 0.0, []
    for power in range(3):
        total += rate * -np.sum(x**power) / np.float64(2)
        history.append(total)
    largest = start = np.float64(2) * np.exp(np.max(x))
    largest *= x
    return np.concatenate([np.stack([*history, start]), largest])


def running_totals_of_elements(x):
    total, history = 0.0, []
    for element in x:
        total += element**2
        history.append(total)
    for start in (x[0], x.sum(), x @ x, -x[1], x.std(), x[2].copy(), np.std(xp.asarray(POINT)), twice(x[3])):
        running = start
        running *= x[1]
        history += [start, running]
    return np.stack(history)


@autodiff.custom_gradient
def twice(x):
    same = x
    same *= 2
    return same + 0 * x, lambda gradient: 2 * gradient


def arrays_made_of_scalars(x):
    total = x.sum()
    for array in (total[None], total[...], total.reshape(1), np.atleast_1d(total), np.ravel(total), xp.asarray(total)):
        array += 1
    for array in (xp.reshape(total, (1,)), np.squeeze(a=total), np.expand_dims(total, 0)):
        array += 1
    return total * x


def views_without_axes(x):
    point = x * 1
    first, second = point[..., 0], point[1, ...]
    first *= x[2]
    np.multiply(x[3], 5, out=point[..., 2])
    point[1] = x[0] ** 2
    return point * second


def arrays_without_axes(x):
    total = alias = np.zeros_like(x[0])
    total += np.sum(x)
    same = np.multiply(total, 2, out=total)
    same += 1
    return alias * x


def parts_of_complex_numbers(x):
    z = x * (1 + 2j)
    real, imaginary = np.real(z)[1:], z[1:].imag
    before = real * imaginary
    z *= z
    z[2] = 1j * x[0]
    return before + real * imaginary


def windows(x):
    signal = x * 1
    pairs = np.lib.stride_tricks.sliding_window_view(signal, 2)
    signal[1] = x[3] ** 2
    return pairs * pairs


def reshaped_views(x):
    matrix = np.outer(x, POINT)
    for view in (matrix.T, matrix[:, :2], matrix[1:3], matrix.T.T[2:].reshape(4, 2), matrix.T[::2].reshape(2, 2, 2)):
        flat = view.reshape(-1)  # a copy or a view, by the strides
        flat += x[0]
    return matrix * matrix


def results_of(function, transform):
    def run(x):
        return autodiff.value_and_grad(lambda x: np.sum(function(x)))(x)

    if transform == "vmap":
        return [rows[1] for rows in autodiff.vmap(run)(np.stack([-POINT, POINT]))]
    return (autodiff.jit(run) if transform == "jit" else run)(POINT)


@pytest.mark.parametrize("transform", ["grad", "vmap", "jit"])
@pytest.mark.parametrize(
    "function",
    [
        running_totals,
        running_totals_of_elements,
        arrays_made_of_scalars,
        views_without_axes,
        arrays_without_axes,
        parts_of_complex_numbers,
        windows,
        reshaped_views,
    ],
)
def test_as_in_numpy(function, transform):
    value, gradient = results_of(function, transform)
    differences = [np.sum(function(POINT + step) - function(POINT - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    assert value.item() == pytest.approx(np.sum(function(POINT)))
    assert gradient.tolist() == pytest.approx(differences, rel=1e-5)


def test_a_traced_python_number_leaves_a_scalar_one():
    np.testing.assert_allclose(autodiff.jit(running_totals)(POINT, 0.25), running_totals(POINT, 0.25))


SMALL_RESULTS = """v[0] v[0,...] v[...,0] v[np.int64(1)] v[np.array(1)] v[np.array(1),...] a[()] a[...] s[()] s[...]
a+1 -a a<s v.max() v.mean(where=v>0) a.sum() v.dot(v) v.argmax() v.any() v[:1].squeeze() v[:1].reshape(()) a.round()
a.clip(0,1) np.asarray(s,like=v) np.array(s,like=v) np.copy(s) np.where(s>0,s,a) np.linalg.slogdet(v[:1,None])[1]
np.einsum('->',a) np.flip(a) np.take(v,0) np.divmod(a,s)[0]"""
OF_BOTH = """x.copy() x.astype('float32') x.T x.real x.imag x.reshape(()) x.squeeze() x.transpose() (x*1j).real
(x*1j).imag (x*1j).conj() np.reshape(x,()) np.squeeze(x) np.real(x) copy.copy(x) copy.deepcopy(x) np.stack([x])"""


@pytest.mark.parametrize(
    "expression", [*SMALL_RESULTS.split(), *[each.replace("x", name) for each in OF_BOTH.split() for name in "as"]]
)
def test_what_numpy_gives_as_a_scalar_is_one(expression):
    def is_replaced(v):
        old = new = eval(expression, {"np": np, "copy": copy, "v": v * 1, "s": v.sum(), "a": np.copy(v[0])})
        with contextlib.suppress(ValueError):  # an array that is read-only
            new *= old
        return v[0], new is not old or type(old) is np.bool  # NumPy has one True

    assert autodiff.grad(is_replaced, has_aux=True)(POINT)[1] is is_replaced(POINT)[1]
    assert autodiff.jit(is_replaced)(POINT)[1] is is_replaced(POINT)[1]


@pytest.mark.parametrize("number", [2.0, np.float64(2), xp.ones(2).sum()])
def test_a_number_that_is_differentiated_stays_one(number):
    def product(x):
        following = x
        following += 1
        return x * following

    assert autodiff.grad(product)(number).item() == autodiff.jvp(product, (number,), (1.0,))[1].item() == 5
    assert number == 2


def test_a_jitted_function_takes_and_gives_scalars():
    def step(x, count):
        count += 1
        return x.sum(), count, xp.sum(x)

    results = autodiff.jit(step)(POINT, 1)
    before = [x.item() for x in results]
    for x in results:
        x += 1
    assert [x.item() for x in results] == [before[0], 2, before[2] + 1]


def test_a_scalar_stays_one_in_each_transform():
    def product(x):
        following, copied = x, x.copy()
        before = copied
        following += 1
        copied += 1
        return before * following * copied

    elements, expected = xp.asarray(POINT), [product(x) for x in POINT]
    slopes = [autodiff.grad(product)(x).item() for x in POINT]
    np.testing.assert_allclose(slopes, (POINT + 1) * (3 * POINT + 1))
    for function, wanted in ((product, expected), (autodiff.grad(autodiff.jit(product)), slopes)):

        def scanned(x, function=function):
            return autodiff.scan(lambda carry, row: (row, function(row) + 0 * function(carry)), xp.zeros(()), x)[1]

        for run in (autodiff.vmap(function), scanned, autodiff.jit(scanned)):
            np.testing.assert_allclose(run(POINT), wanted)
        np.testing.assert_allclose(list(map(autodiff.jit(function), elements)), wanted)


def test_jit_tells_a_scalar_from_an_array_and_compiles_once_if_they_act_alike(monkeypatch):
    def bump(x):
        x += 1
        return x

    bump = autodiff.jit(bump)
    assert bump(bump(bump(1.0))) == 4
    with pytest.raises(ValueError, match="read-only"):
        bump(xp.ones(()))

    compiled = []
    monkeypatch.setattr(functions, "Executable", lambda *call: compiled.append(call) or Executable(*call))
    halve = autodiff.jit(lambda x: x / 2)
    assert (halve(halve(halve(xp.ones(())))), len(compiled)) == (0.125, 1)


def test_numpy_cannot_write_to_a_scalar():
    def write(x):
        x = x * 1
        return np.add(x[0], 1, out=x[0])

    for run in (write, autodiff.grad(write)):
        with pytest.raises(TypeError, match="must be"):
            run(xp.asarray(POINT))
    total = xp.ones(2).sum()
    for function in (np.asarray, np.squeeze, np.ravel, np.atleast_1d, np.transpose):
        array = function(total)
        array += 1
    assert total == 2


def test_pythons_functions_of_numbers():
    number = xp.asarray([7.26])[0]
    assert (round(number), round(number, 1), divmod(number, 2), divmod(8, number)[0]) == (7, 7.3, divmod(7.26, 2), 1)


def test_the_steps_of_a_descent_from_a_number_stay_apart():
    weight, path = 1.0, []
    for _ in range(3):
        weight -= 0.25 * autodiff.grad(np.square)(weight)
        path.append(weight)
    assert np.stack(path).tolist() == [0.5, 0.25, 0.125]


def test_a_parameter_with_no_axes_is_updated_in_place():
    key, data = xp.random.key(0), xp.asarray(POINT)
    parameters = [xp.asarray(1.0), xp.zeros(()), xp.asarray(data.mean()), xp.var(data), xp.random.uniform(key)]
    expected = [x.item() - 1 for x in parameters]
    for x in parameters:
        x -= 1
    assert [x.item() for x in parameters] == expected


def test_a_gradient_is_no_scalar_of_numpys():
    gradient = alias = autodiff.grad(lambda weight: weight * np.exp(weight))(0.0)
    gradient *= 3
    assert alias.item() == 3


def test_the_parts_of_a_plain_tensor_follow_it_while_they_live():
    z, count = xp.asarray([1 + 2j, 3j]), len(DEPENDENTS)
    real, imaginary = z.real, z.imag
    z *= z
    z[1] = 5
    assert (real.tolist(), imaginary.tolist()) == ([-3, 5], [4, 0])
    del real, imaginary
    assert len(DEPENDENTS) <= count


@pytest.mark.parametrize(
    "transform", [autodiff.jacobian, autodiff.jit, lambda function: lambda x: autodiff.vmap(function)(x[None])]
)
def test_an_ndarray_view_cannot_show_a_later_followed_write(transform):
    def program(x, keeps_view):
        out = np.zeros((2, 2), like=x)
        view = np.transpose(out)[1]
        view = view if keeps_view else view.copy()
        out[0] = x[:2]
        return view * out[0]

    transform(lambda x: program(x, False))(POINT)
    with pytest.raises(TypeError, match=r"numpy\.transpose made an ndarray view|shares memory"):
        transform(lambda x: program(x, True))(POINT)


def test_running_totals_of_constant_data_and_of_elements():
    def totals(x, data):
        of_data, of_elements, history = 0.0, np.sum(x), []
        for row in range(len(x)):
            of_data += np.sum(data[row:])
            of_elements += x[row]
            history += [of_data, of_elements]
        return np.stack(history) * x[0]

    def with_data(x):
        return totals(x, data)

    data = xp.asarray(POINT)
    for run in (with_data, autodiff.jit(with_data), lambda x: autodiff.vjp(with_data, x)[0]):
        np.testing.assert_allclose(run(xp.asarray(POINT)), totals(POINT, POINT))


def test_one_tile_is_a_copy():
    x = xp.ones(3)
    np.tile(x, (1, 1))[:] = 0
    assert x.tolist() == [1, 1, 1]


def test_indices_that_a_trace_cannot_take_say_what_to_write():
    for transform in (autodiff.jit, autodiff.vmap):
        with pytest.raises(BufferError, match=r"asarray\(table\)"):
            transform(lambda x: np.eye(2)[np.argmax(x)])(np.eye(2))
    with pytest.raises(IndexError, match=r"tensor\.where"):
        autodiff.jit(lambda x: x[x > 0])(POINT)
