"""Convolution, pooling and padding at their edges. The catalogue has the ordinary calls."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import autodiff
import interop
import tensor as xp
from tensor import nn
from tensor.ops import convolution

eager_and_jit = pytest.mark.parametrize("transform", [lambda function: function, autodiff.jit], ids=["eager", "jit"])


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(len(shape)))


def assert_same_with_gradients(ours, theirs, *operands, transform=lambda function: function):
    expected, torch_pull_back = torch.func.vjp(theirs, *operands)
    weights = normal(*expected.shape)

    def both(*operands):
        result, pull_back = autodiff.vjp(ours, *operands)
        return result, pull_back(weights)

    found = interop.to_torch(transform(both)(*operands))
    torch.testing.assert_close(found, (expected, torch_pull_back(weights)), equal_nan=True)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_batch_that_is_convolved_in_parts(monkeypatch, groups):
    monkeypatch.setattr(convolution, "_WINDOW_BYTES", 16_000)  # two examples
    ours, theirs = (lambda x, w, f=f: f(x, w, padding=1, groups=groups) for f in (nn.conv, functional.conv2d))
    assert_same_with_gradients(ours, theirs, normal(5, 4, 5, 5), normal(6, 4 // groups, 3, 3))


@pytest.mark.parametrize("in_axes", [(0, None), (0, 0), (None, 0)])
@pytest.mark.parametrize(("filters", "groups"), [(6, 1), (4, 2)])
def test_the_rows_of_vmap_are_convolved_in_parts(monkeypatch, in_axes, filters, groups):
    def loss(x, w):
        return xp.sum(xp.sin(nn.conv(x, w, padding=1, groups=groups)))

    mapped = autodiff.vmap(autodiff.grad(loss, (0, 1)), in_axes)
    shapes = (2, 4, 5, 5), (filters, 4 // groups, 3, 3)
    arguments = [
        normal(*shape) if axis is None else normal(5, *shape) for shape, axis in zip(shapes, in_axes, strict=True)
    ]
    expected, sizes, columns = mapped(*arguments), [], convolution._columns
    monkeypatch.setattr(convolution, "_WINDOW_BYTES", 16_000)  # two examples
    monkeypatch.setattr(convolution, "_columns", lambda *given: sizes.append((taps := columns(*given)).nbytes) or taps)
    torch.testing.assert_close(*interop.to_torch((mapped(*arguments), expected)))
    assert max(sizes) <= 16_000


@eager_and_jit
def test_a_long_filter(transform):
    ours, theirs = (lambda x, w, f=f: f(x, w, stride=3, dilation=2, padding=4) for f in (nn.conv, functional.conv1d))
    assert_same_with_gradients(ours, theirs, normal(2, 2, 300), normal(3, 2, 100), transform=transform)


@pytest.mark.parametrize(
    ("options", "widths"),
    [
        ({"padding": "same"}, (1, 2, 1, 1)),
        ({"padding": "same", "stride": 2}, (1, 2, 0, 1)),
        ({"padding": "same", "dilation": 2}, (3, 3, 2, 2)),
        ({"padding": [(0, 2), 1]}, (1, 1, 0, 2)),
    ],
)
def test_uneven_padding(options, widths):
    assert_same_with_gradients(
        lambda x, w: nn.conv(x, w, **options),
        lambda x, w: functional.conv2d(functional.pad(x, widths), w, **options | {"padding": 0}),
        *(normal(1, 2, 6, 7), normal(3, 2, 3, 4)),
    )


@pytest.mark.parametrize("space", [(1,), (4, 1), (3, 2), (2, 3, 7)])
def test_a_tap_past_the_end_of_a_row_reads_padding(space):
    ours, theirs = nn.conv, getattr(functional, f"conv{len(space)}d")
    x, weight = normal(1, 2, *space), normal(2, 2, *[3] * len(space))
    assert_same_with_gradients(*(lambda x, w, f=f: f(x, w, padding=3, dilation=3) for f in (ours, theirs)), x, weight)
    x[(0,) * x.ndim] = torch.nan
    ours, theirs = nn.max_pool, getattr(functional, f"max_pool{len(space)}d")
    torch.testing.assert_close(interop.to_torch(ours(x, 3, 1, 1)), theirs(x, 3, 1, 1), equal_nan=True)


@pytest.mark.parametrize("batch", [1, 2])
def test_results_can_be_written_on_the_tape(batch):
    def written(conv, pool):
        def function(x, weight):
            y = conv(x, weight, padding=1)
            y[0, 1] *= 3
            pooled = pool(y, 2)
            pooled[0, 0] *= 2
            return pooled

        return function

    ours, theirs = written(nn.conv, nn.max_pool), written(functional.conv2d, functional.max_pool2d)
    assert_same_with_gradients(ours, theirs, normal(batch, 2, 4, 4), normal(3, 2, 3, 3))


@eager_and_jit
def test_an_empty_batch(transform):
    def loss(x, weight):
        return nn.avg_pool(nn.max_pool(nn.conv(x, weight, padding=1), 2), 2, 1).sum()

    by_x, by_weight = transform(autodiff.grad(loss, (0, 1)))(xp.ones((0, 1, 6)), xp.ones((2, 1, 3)))
    assert (by_x.shape, by_weight.tolist()) == ((0, 1, 6), [[[0, 0, 0]]] * 2)


@eager_and_jit
def test_the_first_maximum_takes_the_gradient(transform):
    x = normal(2, 2, 7, 7).round()
    x[0, 0], x[1, 1, 3, 3] = -torch.inf, torch.nan  # the padding ties with the first, and must not win
    ours, theirs = (lambda x, f=f: f(x, 3, 2, 1) for f in (nn.max_pool, functional.max_pool2d))
    assert_same_with_gradients(ours, theirs, x, transform=transform)


def test_a_window_of_hundreds_of_taps():
    ours, theirs = (lambda x, f=f: f(x, 20, 3) for f in (nn.max_pool, functional.max_pool2d))
    assert_same_with_gradients(ours, theirs, normal(1, 2, 24, 24).round())


def test_integers():
    x = xp.asarray([-7, -9, -8], dtype=xp.int8)
    pooled = nn.max_pool(x, (2,), padding=1)
    assert (pooled.dtype, pooled.tolist()) == (xp.int8, [-7, -8])
    assert nn.avg_pool(x, (2,), ceil_mode=True).tolist() == [-8.0, -8.0]
    assert nn.conv(x[None], xp.full((1, 1, 2), 100, dtype=xp.int8)).tolist() == [[-1600.0, -1700.0]]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("widths", [2, (1, 9), [(0, 3), (2, 0), (1, 1)], [[4], [1], [0]]])
def test_pad_is_numpys(mode, widths):
    x = np.arange(12).reshape(3, 1, 4)
    keywords = {"constant_values": [(1, 2), (3, 4), (5, 6)]} if mode == "constant" else {}
    np.testing.assert_array_equal(xp.pad(x, widths, mode, **keywords), np.pad(x, widths, mode, **keywords), strict=True)


def test_pad_takes_widths_by_axis():
    assert xp.pad([[1], [2]], {-1: (0, 1)}).tolist() == [[1, 0], [2, 0]]


IMAGES, WEIGHT = xp.ones((1, 4, 5, 5)), xp.ones((3, 4, 3, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv(IMAGES, WEIGHT[0, 0]), "needs a weight of shape"),
        (lambda: nn.conv(IMAGES[0, 0], WEIGHT), "needs an input of 4 axes"),
        (lambda: nn.conv(IMAGES, WEIGHT[:, :3]), "needs 3 channels"),
        (lambda: nn.conv(IMAGES, WEIGHT[:, :2], groups=2), "do not divide"),
        (lambda: nn.conv(IMAGES, WEIGHT, xp.ones(4)), "need a bias"),
        (lambda: nn.conv(IMAGES, WEIGHT, dilation=3), "does not fit"),
        (lambda: nn.conv(IMAGES, WEIGHT, stride=0), "stride must be"),
        (lambda: nn.conv(IMAGES, WEIGHT, padding=-1), "padding must be"),
        (lambda: nn.conv(IMAGES, WEIGHT, padding=(1, 1, 1)), "each of 2 axes"),
        (lambda: nn.conv(IMAGES, WEIGHT, padding="full"), "'valid', 'same'"),
        (lambda: nn.max_pool(IMAGES[0, 0], 2), "cannot pool"),
        (lambda: nn.avg_pool(IMAGES, 2, padding=2), "fill a whole window"),
        (lambda: xp.pad(IMAGES, (1, 1, 2, 2)), "a pair for each of 4 axes"),
        (lambda: nn.max_pool(IMAGES[..., :0], 2, padding=1), "empty axis"),
        (lambda: xp.pad([1, 2], 1, constant_values=np.nan), "NaN to integer"),
        (lambda: xp.pad(IMAGES, 1, "edge", constant_values=2), "takes no constant_values"),
        (lambda: xp.pad(IMAGES, -1), "negative"),
        (lambda: xp.pad(IMAGES, 1, "replicate"), "'edge'"),
        (lambda: xp.pad(IMAGES[:0], 1, "edge"), "is empty"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_convolution_with_one_filter_in_each_group_is_row_major():
    result = nn.conv(np.ones((2, 4, 5), np.float32), np.ones((2, 2, 2), np.float32), groups=2)
    assert interop.to_numpy(result).flags.c_contiguous
