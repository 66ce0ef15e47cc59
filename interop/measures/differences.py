"""How two arrays of one shape differ."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from tensor.host.blocks import Blocks, Index, Position, Sliceable, Values
from tensor.host.measuring import Errors, as_floats
from tensor.host.statistics import pooled

_MOST_PERMUTED_AXES = 6
_MAP_CELLS = 80


class Tolerance(NamedTuple):
    rtol: float
    atol: float
    equal_nan: bool


class Differences(NamedTuple):
    """The errors are between finite values. `positions` has an index for "absolute", "relative" and "not finite"."""

    mismatches: int
    absolute: float
    relative: float
    nans: tuple[int, int]
    positions: dict[str, Position]


def differences(a: Values, b: Values, tolerance: Tolerance, stops_early: bool = False) -> Differences:
    blocks, errors = Blocks(a, b), Errors(tolerance.rtol, tolerance.atol)
    subtract = _subtraction_for(a.dtype, b.dtype)
    places: dict[str, Any] = {}
    unequal = nans_of_a = nans_of_b = 0
    for index in blocks:
        x, y = blocks.read(a, index), blocks.read(b, index)
        if subtract is _integer_errors and x.dtype == y.dtype and np.array_equal(x, y):
            continue  # as they mostly are, and their exact errors take several passes
        if not errors.add(x if subtract is None else subtract(x, y), y, index, subtract is not None):
            is_nan_in_x, is_nan_in_y, differs = _unequal_where_not_finite(x, y, tolerance.equal_nan)
            nans_of_a += int(np.count_nonzero(is_nan_in_x))
            nans_of_b += int(np.count_nonzero(is_nan_in_y))
            unequal += int(np.count_nonzero(differs))
            if differs.any():
                places.setdefault("not finite", (index, int(differs.argmax())))
        if stops_early and (unequal or errors.mismatches):
            break
    positions = {name: blocks.position(*place) for name, place in (errors.places | places).items()}
    mismatches, *nans = (count * blocks.repeats for count in (errors.mismatches + unequal, nans_of_a, nans_of_b))
    return Differences(mismatches, errors.absolute, errors.relative, (nans[0], nans[1]), positions)


def _subtraction_for(a: np.dtype, b: np.dtype) -> Any:
    """None if float64 holds both exactly, and otherwise what gives the error of each element."""
    if a.char in "fd" and b.char in "fd":
        return None
    if "complex" in a.name or "complex" in b.name:
        return _complex_errors
    return _integer_errors if any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in (a, b)) else None


def _wide(block: np.ndarray) -> np.ndarray:
    if block.dtype.char in "fd":
        return block
    return block.astype(np.complex128) if "complex" in block.dtype.name else as_floats(block).reshape(block.shape)


def _complex_errors(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(_wide(x).astype(np.complex128) - _wide(y)))


@np.errstate(invalid="ignore")  # of a signalling NaN
def _integer_errors(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each number is split in two that a float64 holds exactly, so that an error of 1 in 2**63 is not lost."""

    def parts(block: np.ndarray) -> tuple[Any, Any]:
        if block.dtype.kind not in "iu" or block.itemsize < 8:
            return _wide(block).astype(np.float64), 0.0
        # Beside a float, the parts of a small negative integer must not be large.
        low = block & 0xFFFF if x.dtype.kind in "iu" and y.dtype.kind in "iu" else np.fmod(block, 0x10000)
        return (block - low).astype(np.float64), low.astype(np.float64)

    (x_high, x_low), (y_high, y_low) = parts(x), parts(y)
    return np.asarray((x_high - y_high) + (x_low - y_low))


def _unequal_where_not_finite(x: np.ndarray, y: np.ndarray, equal_nan: bool) -> tuple[Any, Any, Any]:
    """Which elements are NaN in each, and which differ among those whose error is not a finite number."""
    with np.errstate(all="ignore"):
        x, y = _wide(x), _wide(y)
        is_skipped = ~(np.isfinite(abs(x)) & np.isfinite(abs(y)))
        if np.iscomplexobj(x) or np.iscomplexobj(y):
            is_skipped = ~(np.isfinite(abs(x - y)) & np.isfinite(abs(y)))
        is_nan_in_x, is_nan_in_y = np.isnan(x), np.isnan(y)
        return is_nan_in_x, is_nan_in_y, is_skipped & (x != y) & ~(is_nan_in_x & is_nan_in_y & equal_nan)


def transposition(a: Values, b: Values, tolerance: Tolerance) -> tuple[int, ...] | None:
    """The axes by which `a`, transposed, is close to `b`."""
    rank = len(a.shape)
    if not 2 <= rank <= _MOST_PERMUTED_AXES or sorted(a.shape) != sorted(b.shape):
        return None
    tried = {tuple(axis for axis in range(rank) if a.shape[axis] > 1)} if a.shape == b.shape else set()
    for axes in itertools.permutations(range(rank)):
        long_axes = tuple(axis for axis in axes if a.shape[axis] > 1)
        if tuple(a.shape[axis] for axis in axes) == b.shape and long_axes not in tried:
            tried.add(long_axes)
            if not differences(a.transpose(axes), b, tolerance, stops_early=True).mismatches:
                return axes
    return None


class ErrorMap(NamedTuple):
    """The largest error in each cell of a grid over the two longest `axes`. A vector is taken for one row."""

    errors: np.ndarray
    axes: tuple[int, ...]


def error_map(a: Values, b: Values, equal_nan: bool) -> ErrorMap:
    subtract, padding = _subtraction_for(a.dtype, b.dtype), max(2 - len(a.shape), 0)

    def errors_in(index: Index) -> np.ndarray:
        x, y = np.asarray(a[index[padding:]]), np.asarray(b[index[padding:]])
        with np.errstate(all="ignore"):
            errors = np.asarray(_wide(x) - _wide(y) if subtract is None else subtract(x, y))
            if math.isnan(errors.max()):
                errors[(_wide(x) == _wide(y)) | (np.isnan(_wide(x)) & np.isnan(_wide(y)) & equal_nan)] = 0
        return errors[(None,) * padding]

    shape = (1,) * padding + a.shape
    strides = [0] * padding + [first or second for first, second in zip(b.strides, a.strides, strict=True)]
    axes = sorted(sorted(range(len(shape)), key=shape.__getitem__)[-2:])
    errors = pooled(Sliceable(shape, strides, np.dtype(float), errors_in), axes, _MAP_CELLS)
    return ErrorMap(errors, tuple(axis - padding for axis in axes if axis >= padding))
