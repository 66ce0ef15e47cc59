import numpy as np
import pytest

from tensor.host.statistics import pooled


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, np.flip])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((5, 3), (0, 1)), ((301, 703), (0, 1)), ((1, 200_003), (0, 1)), ((200_003, 1), (0, 1)), ((90, 3, 310, 2), (0, 2))],
)
def test_a_pooled_cell_has_its_largest_magnitude_or_nan(shape, axes, dtype, layout):
    random = np.random.default_rng(0)
    array = random.normal(size=shape).astype(dtype)
    array.flat[random.choice(array.size, 4, replace=False)] = np.nan, -np.nan, np.inf, -np.inf
    array = layout(array)

    found = pooled(array, axes, 7)
    assert found.shape == tuple(min(shape[axis], 7) for axis in axes)
    rows, columns = (
        np.arange(shape[axis]) * count // shape[axis] for axis, count in zip(axes, found.shape, strict=True)
    )
    for row, column in np.ndindex(found.shape):
        cell = array.compress(rows == row, axes[0]).compress(columns == column, axes[1])
        np.testing.assert_equal(found[row, column], cell.min() if -cell.min() > cell.max() else cell.max())
