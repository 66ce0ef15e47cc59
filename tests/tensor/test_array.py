import operator

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import tensor as xp

BINARY = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne matmul".split()  # noqa: SIM905


@pytest.mark.parametrize("name", BINARY)
def test_operators_on_either_side_and_in_place(name):
    left, right = np.array([[5, 2], [3, 7]], "int32"), np.array([[1, 2], [3, 2]], "int32")
    apply = getattr(operator, name)
    expected = apply(left, right).tolist()
    for other in (xp.asarray, np.asarray, torch.tensor, jnp.asarray):
        assert apply(xp.asarray(left), other(right)).tolist() == expected
        assert apply(other(left), xp.asarray(right)).tolist() == expected
    in_place = getattr(operator, f"i{name.rstrip('_')}", None)
    if in_place is not None and name != "truediv":
        x = xp.asarray(left)
        assert in_place(x, xp.asarray(right)) is x
        assert left.tolist() == expected


def test_scalars_and_methods():
    x = xp.reshape(xp.arange(6.0), (2, 3))
    assert (len(x), [row.tolist() for row in x], x.T.shape) == (2, x.tolist(), (3, 2))
    assert (float(x.sum()), int(x.max()), bool(x.min()), f"{x.mean():.2f}") == (15, 5, False, "2.50")
    assert x.reshape(3, 2).shape == x.reshape((3, -1)).shape == x.reshape([3, 2]).shape == (3, 2)
    assert (x == None) is False  # noqa: E711
    with pytest.raises(ValueError, match="one element"):
        bool(x)
    with pytest.raises(TypeError, match="integer"):
        [0, 1][x[0, 1]]


def test_an_element_is_a_copy_and_a_slice_is_a_view():
    x = xp.arange(3)
    x[0], x[2] = x[2], x[0]
    tail = x[1:]
    tail[0] = 9
    assert x.tolist() == [2, 9, 0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: xp.from_dlpack(jnp.ones(2)),
        lambda: xp.from_dlpack(jnp.ones(4))[:2],
        lambda: xp.from_dlpack(np.frombuffer(np.ones(2).tobytes())),
        lambda: xp.broadcast_to(xp.ones(1), (2,)),
    ],
)
def test_read_only_memory_refuses_writes(make):
    x = make()
    for write in (lambda: x.__setitem__(0, 5), lambda: x.__setitem__([0], 5), lambda: x.__iadd__(1)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert x.tolist() == [1, 1]


def test_an_expanded_torch_tensor_refuses_writes():
    with pytest.raises(ValueError, match="share one address"):
        xp.from_dlpack(torch.ones(1).expand(3)).__iadd__(1)


def test_small_floats_convert_and_compare():
    packed = xp.from_dlpack(jnp.asarray([0.5, -1.5], jnp.float4_e2m1fn))
    assert packed.tolist() == packed.astype("float8_e5m2").astype(xp.float32).tolist() == [0.5, -1.5]
    assert (xp.asarray([0.1], dtype=xp.bfloat16) == 0.1).tolist() == [True]


@pytest.mark.parametrize("make", [np.ones, torch.ones])
def test_another_librarys_array_is_updated_in_place(make):
    array = alias = make(2)
    array -= xp.asarray([1.0, 3.0])
    array *= xp.asarray([1.0, 2.0])
    assert array is alias and alias.tolist() == [0, -4]


def test_numpy_and_jax_functions_take_a_tensor():
    x = xp.asarray([1.0, 3.0], dtype=xp.float32)
    assert [float(reduce(x)) for reduce in (np.sum, np.mean, np.max, np.min, np.prod)] == [4, 2, 3, 1, 3]
    assert np.square(x).tolist() == (jnp.asarray(x) ** 2).tolist() == [1, 9]
