"""Checks that a cast would only round, without making it."""

import functools
import importlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensor.core.dtypes import DType

_BLOCK_SIZE = 1 << 16  # stays in cache between the passes over it


class _Range(NamedTuple):
    """Values strictly between `below` and `above` survive a cast to the dtype."""

    below: float
    above: float
    has_infinity: bool
    has_nan: bool


class RangeMasks(NamedTuple):
    """Test every value in a word of eight bytes at once. They may flag a value that fits, but never miss a misfit.

    A float's `magnitude` bits order as its size does. Adding `reach_limit` to them sets its bit of `carries` if it is
    too large, and adding `reach_exempt` does so if it is an infinity or NaN that the target has. An integer fits if it
    has no `forbidden` bit, where a bit of `neighbours` counts only if it differs from the one below.
    """

    magnitude: int = 0
    reach_limit: int = 0
    reach_exempt: int = 0
    carries: int = 0
    neighbours: int = 0
    forbidden: int = 0


def range_masks(source: DType, target: DType) -> RangeMasks | None:
    """A test for the values that surely fit, or None for the rare dtypes that have no such test."""
    room = range_of(target)
    is_complex = source.kind == "complex floating"
    width = source.bits // 2 if is_complex else source.bits
    if width < (8 if source.kind.endswith("integer") else 16) or room.below >= 0:
        return None
    if is_complex and target.kind != source.kind:
        return None
    sign = 1 << (width - 1)
    has_negatives = room.below < -1
    if source.kind.endswith("integer"):
        is_signed = source.kind == "signed integer"
        digits = min(int(room.above).bit_length() - 1, width - is_signed)
        if is_signed and has_negatives:  # the bits above the digits must all repeat the sign
            masks = RangeMasks(neighbours=2 * sign - 1, forbidden=2 * sign - (2 << digits))
        else:
            masks = RangeMasks(forbidden=2 * sign - (1 << digits))
    else:
        floats = _limits_of(source).finfo(source.numpy)
        edges = np.array([min(room.above, float(floats.max)), math.inf], np.float64).astype(floats.dtype)
        limit, infinity = edges.view(f"u{width // 8}").tolist()
        exempt = sign - infinity if room.has_infinity and room.has_nan else 0
        masks = RangeMasks(sign - 1, sign - limit, exempt, sign, forbidden=0 if has_negatives else sign)
    return RangeMasks(*[mask * ((2**64 - 1) // (2**width - 1)) for mask in masks])


def find_loss(values: np.ndarray[Any, Any], source: DType, target: DType) -> str | None:
    """What a cast of `values` would lose, or None."""
    if is_lossless(source, target):
        return None
    limits = range_of(target)
    for block in _blocks(values, source):
        if block.dtype.kind != "c":
            parts = [block]
        elif target.kind == "complex floating":
            parts = [block.real, block.imag]
        elif block.imag.any():
            return f"the imaginary part of {block[block.imag != 0][0]} would be lost in {target}"
        else:
            parts = [block.real]
        for part in parts:
            misfit = _first_misfit(part, limits)
            if misfit is not None:
                outcome = "become inf" if limits.has_infinity else "not fit"
                return f"the value {misfit} would {outcome} in {target}"
    return None


@functools.cache
def is_lossless(source: DType, target: DType) -> bool:
    """Whether the cast can do nothing worse than round, whatever the values."""
    if target.kind == "bool":  # it asks whether a value is zero
        return True
    if source.kind == "complex floating" and target.kind != source.kind:
        return False
    given, room = range_of(source), range_of(target)
    return (
        room.below <= given.below
        and given.above <= room.above
        and room.has_infinity >= given.has_infinity
        and room.has_nan >= given.has_nan
    )


@functools.cache
def range_of(dtype: DType) -> _Range:
    limits = _limits_of(dtype)
    if dtype.kind == "bool":
        return _Range(-1, 2, False, False)
    if dtype.kind.endswith("integer"):
        integers = limits.iinfo(dtype.numpy)
        return _Range(int(integers.min) - 1, int(integers.max) + 1, False, False)
    floats = limits.finfo(dtype.numpy)
    largest = float(floats.max)
    half_step = 2.0 ** (math.frexp(largest)[1] - 2 - floats.nmant)  # from here on a value rounds up, out of range
    with np.errstate(all="ignore"):
        infinity, nan = np.array([np.inf, np.nan], np.float32).astype(floats.dtype).astype(np.float64)
    above = largest + half_step
    return _Range(-above if floats.min < 0 else 0.0, above, math.isinf(infinity), math.isnan(nan))


def _limits_of(dtype: DType) -> Any:
    """The module whose `finfo` and `iinfo` know the dtype."""
    return np if dtype.numpy.isbuiltin == 1 else importlib.import_module("ml_dtypes")


def _blocks(values: np.ndarray[Any, Any], dtype: DType) -> Iterator[np.ndarray[Any, Any]]:
    """The values, a block at a time, in a dtype that NumPy compares quickly."""
    wide = dtype.numpy
    if dtype.kind == "complex floating" and dtype.bits < 64:
        wide = np.dtype(np.complex64)
    elif dtype.is_subbyte or (dtype.kind == "real floating" and dtype.bits < 32):
        wide = np.dtype(np.float32)
    if values.size <= _BLOCK_SIZE:
        return iter([values.astype(wide, copy=False).reshape(-1)] if values.size else [])
    flags: Any = ["external_loop", "buffered"]
    return np.nditer(values, flags, op_dtypes=[wide], casting="unsafe", buffersize=_BLOCK_SIZE)  # type: ignore[return-value]


def _first_misfit(block: np.ndarray[Any, Any], limits: _Range) -> float | None:
    # Python compares its integers with its floats exactly, which NumPy does not.
    lowest, highest = block.min().item(), block.max().item()
    if not (math.isfinite(lowest) and math.isfinite(highest)):
        if not limits.has_nan and math.isnan(lowest):
            return math.nan
        if not limits.has_infinity and np.isinf(block).any():
            return block[np.isinf(block)][0].item()
        finite = block[np.isfinite(block)]
        return _first_misfit(finite, limits) if finite.size else None
    if lowest <= limits.below:
        return lowest
    return highest if highest >= limits.above else None
