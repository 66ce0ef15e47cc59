"""`pad`, which is NumPy's and not in the standard."""

from typing import Any

import numpy as np

from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_operand, as_tensor
from tensor.ops.creation import FULL_LIKE
from tensor.ops.data_types import ASTYPE, astype
from tensor.ops.indexing import SLICE, TAKE
from tensor.ops.manipulation import BROADCAST_TO, CONCAT
from tensor.ops.operands import along, integer_array, require_countable, with_extent

__all__ = ["pad"]

_SOURCES = {  # for each mode, the element of an axis of length `n` that a place outside it shows
    "edge": lambda place, n: np.clip(place, 0, n - 1),
    "wrap": lambda place, n: place % n,
    "reflect": lambda place, n: np.minimum(place % max(2 * n - 2, 1), -place % max(2 * n - 2, 1)),
    "symmetric": lambda place, n: np.minimum(place % (2 * n), (-1 - place) % (2 * n)),
}


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_axis = {np.lib.array_utils.normalize_axis_index(axis, ndim): width for axis, width in pad_width.items()}
        return [_widths(by_axis.get(axis, 0), 1)[0] for axis in range(ndim)]
    try:
        widths = np.broadcast_to(pad_width, (ndim, 2))
    except ValueError as error:
        raise ValueError(
            f"pad_width is one width, one pair, or a pair for each of {ndim} axes; not {pad_width!r}"
        ) from error
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad_width must hold integers, static under jit, not {pad_width!r}")
    if (widths < 0).any():
        raise ValueError(f"pad_width cannot be negative, as in {pad_width!r}")
    return widths.tolist()


def _constants(x: Tensor, constant_values: Any) -> Tensor:
    """A pair for each axis."""
    values = as_operand(constant_values)
    if isinstance(values, float) and x.dtype.kind.endswith("integer"):
        values = int(values)  # which refuses NaN and the infinities
    values = (
        astype(values, x.dtype, device=x.device) if isinstance(values, Tensor) else FULL_LIKE(x, (), values, x.dtype)
    )
    if values.shape[-1:] not in ((), (1,), (2,)) or values.shape[:-1] not in ((), (1,), (x.ndim,)):
        raise ValueError(
            f"constant_values is one value, one pair, or a pair for each axis; not of shape {values.shape}"
        )
    return BROADCAST_TO(values, (x.ndim, 2))


def _margin(x: Tensor, sources: np.ndarray, axis: int) -> Tensor:
    """`take`, as a view where it can be one, since the gradient of a view is far cheaper."""
    first, width = int(sources[0]) if sources.size else 0, sources.size
    steps = np.diff(sources)
    if not steps.any():
        return BROADCAST_TO(SLICE(x, along(axis, slice(first, first + 1))), with_extent(x.shape, axis, width))
    if (steps == steps[0]).all():
        stop = first + width * int(steps[0])
        return SLICE(x, along(axis, slice(first, stop if stop >= 0 else None, int(steps[0]))))
    return TAKE(x, integer_array(x, sources.tolist()), axis)


def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """`x` with `pad_width` more elements at the ends of its axes, as `numpy.pad` gives it.

    `pad_width` is one width, one (before, after) pair, a pair for each axis, or a dict of some axes' widths. `mode` is
    "constant", "edge", "reflect", "symmetric" or "wrap".

    >>> import tensor as xp
    >>> xp.pad([1, 2, 3], (2, 1), "reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    padded = x = as_tensor(x)
    if mode != "constant" and mode not in _SOURCES:
        raise ValueError(f"mode must be 'constant', {', '.join(map(repr, _SOURCES))}; not {mode!r}")
    if mode != "constant" and not (isinstance(constant_values, int) and constant_values == 0):
        raise ValueError(f"the mode {mode!r} takes no constant_values")
    constants = _constants(x, constant_values) if mode == "constant" else None
    for axis, (before, after) in enumerate(_widths(pad_width, x.ndim)):
        if not before and not after:
            continue
        extent = x.shape[axis]
        require_countable("pad", before + extent + after)
        if constants is not None:
            ends = [
                BROADCAST_TO(constants[axis, end, ...], with_extent(padded.shape, axis, width))
                for end, width in enumerate((before, after))
            ]
        elif extent:
            places = np.arange(-before, 0), np.arange(extent, extent + after)
            ends = [_margin(padded, _SOURCES[mode](place, extent), axis) for place in places]
        else:
            raise ValueError(f"axis {axis} is empty, so only the mode 'constant' can pad it")
        padded = CONCAT(ends[0], padded, ends[1], axis)
    return ASTYPE(x, x.dtype) if padded is x else padded
