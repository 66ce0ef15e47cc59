"""NumPy runs its own functions on a Tensor that has no derivative to lose."""

import numpy as np
import pytest

import autodiff
import tensor as xp

VALUES = np.array([[0.5, 1.5], [2.0, 0.25]])
FUNCTIONS = "exp isnan std var prod argmax any transpose ravel squeeze cumsum real round sort unwrap median linalg.inv"


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_a_plain_tensor_gives_numpys_own_result(name):
    function = eval(f"np.{name}")
    with autodiff.GradientTape() as tape:
        tape.watch(xp.ones(1))
        result = function(xp.asarray(VALUES))
    assert type(result) is type(function(VALUES)) and np.array_equal(result, function(VALUES))


def test_a_tensor_is_plain_again_after_its_tape():
    x = xp.asarray(VALUES)
    with autodiff.GradientTape() as tape:
        tape.watch(x)
        assert type(np.exp(x)) is type(np.dot(VALUES, [x[0], x[1]] @ x)) is xp.Tensor
        with tape.stop_recording():
            assert type(np.exp(x)) is np.ndarray
    assert type(np.exp(x)) is type(np.concatenate([x, x])) is np.ndarray


def test_numpys_keywords_and_writes_serve_a_plain_tensor():
    x, out = xp.asarray(VALUES.copy()), np.zeros(2)
    assert np.std(x, axis=0, out=out) is out and out.tolist() == VALUES.std(0).tolist()
    np.fill_diagonal(x, 0)
    assert x.tolist() == [[0, 1.5], [2, 0]]


def test_another_librarys_array_still_gets_the_call():
    class Other:
        def __array_function__(self, function, types, arguments, keywords):
            return "theirs"

    assert np.concatenate([xp.ones(2), Other()]) == "theirs"


def test_a_custom_gradient_computes_in_numpy_itself():
    @autodiff.custom_gradient
    def unwrapped(x):
        return np.unwrap(x), lambda gradient: 3 * gradient

    assert autodiff.grad(lambda x: np.sum(unwrapped(x)))(np.ones(2)).tolist() == [3, 3]
