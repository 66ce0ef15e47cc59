"""Draws the contents of an array, as the bit patterns that a `Recipe` holds."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from hypothesis import strategies as st

from interop.testing import abi
from interop.testing.recipe import component_bits, component_dtype

Elements = Literal["ordinary", "bits"] | st.SearchStrategy[Any]

_MANTISSA_BITS = (23, 52, 10, 7, 3, 2)
# A larger array repeats its first numbers. These are primes, so that its rows still differ.
_MOST_ORDINARY, _MOST_DRAWN_SINGLY = 251, 61
_DTYPES_OF_KIND = {
    "b": ["bool"],
    "i": [name for name in abi.STANDARD_DTYPES if "int" in name],
    "f": ["float32", "float64"],
    "c": ["complex64", "complex128"],
}


def bit_patterns(dtype: str) -> st.SearchStrategy[int]:
    """The bits of one number: any at all, and often a signed zero, subnormal, limit, infinity or NaN with a payload."""
    width = component_bits(dtype)
    sign = 1 << (width - 1)
    magnitudes = {0, 1 % sign, sign - 1}
    for mantissa in _MANTISSA_BITS:
        if width / 4 <= mantissa < width - 1:
            infinity = sign - (1 << mantissa)
            quiet_nan = infinity + (1 << (mantissa - 1))
            magnitudes |= {infinity - 1, infinity, infinity + 1, quiet_nan, quiet_nan + 1}
    edges = sorted(magnitudes | {sign | magnitude for magnitude in magnitudes})
    return st.sampled_from(edges) | st.integers(0, 2**width - 1)


def draw_any_bits(draw: st.DrawFn, dtype: str) -> list[int]:
    return draw(st.lists(bit_patterns(dtype), max_size=7))


def draw_ordinary_bits(draw: st.DrawFn, dtype: str, length: int) -> list[int]:
    """Most arrays have only ordinary numbers, since one NaN would hide all else that a function does with them."""
    kind = draw(st.integers(0, 15))
    if kind == 0:
        return []  # the plainest array, which counts up from 1
    count = min(length * (2 if "complex" in dtype else 1), _MOST_ORDINARY)
    # One draw for all, since hypothesis takes as long for each number as NumPy does for the array.
    codes = np.frombuffer(draw(st.binary(min_size=2 * count, max_size=2 * count)), ">i2").astype(np.int64)
    bits = _bits_of(_ordinary_numbers(codes, dtype), dtype)
    if kind > 12:  # only one, since hypothesis dwells on the examples that have a list to vary
        bits[draw(st.integers(0, count - 1))] = draw(bit_patterns(dtype))
    return bits


def _ordinary_numbers(codes: np.ndarray, dtype: str) -> np.ndarray:
    """Integers up to 100, or floats from 0.01 to 100 and most often near 1, of either sign. Code 0 gives 0 or 1."""
    if dtype == "bool":
        return codes % 2
    least, greatest = _range_of(dtype)
    signs = 1 - 2 * (codes % 2) * (least < 0)
    if "int" in dtype:
        return np.clip(signs * (codes // 2 % (min(max(greatest, -least), 100) + 1)), least, greatest)
    position = codes / 2**15
    return np.clip(signs * 100 ** (position * abs(position)), least, greatest)


def _range_of(dtype: str) -> tuple[Any, Any]:
    if dtype == "bool":
        return 0, 1
    limits: Any = np
    if dtype not in abi.STANDARD_DTYPES:
        import ml_dtypes as limits
    if "int" in dtype:
        return int(limits.iinfo(abi.numpy_dtype(dtype)).min), int(limits.iinfo(abi.numpy_dtype(dtype)).max)
    return float(limits.finfo(component_dtype(dtype)).min), float(limits.finfo(component_dtype(dtype)).max)


def _bits_of(numbers: Any, dtype: str) -> list[int]:
    stored = np.array(numbers).astype(component_dtype(dtype))
    return [word % 2 ** component_bits(dtype) for word in stored.view(f"u{stored.itemsize}").tolist()]


def draw_numbers(draw: st.DrawFn, elements: st.SearchStrategy[Any], length: int) -> list[Any]:
    count = min(length, _MOST_DRAWN_SINGLY)
    numbers = draw(st.lists(elements, min_size=count, max_size=count))
    numbers = [number.item() if isinstance(number, np.generic) else number for number in numbers]
    for number in numbers:
        if not isinstance(number, int | float | complex):
            raise TypeError(f"elements= must draw numbers, not {number!r}")
    return numbers


def dtypes_that_hold(numbers: Sequence[Any], candidates: Sequence[str]) -> list[str]:
    """The standard dtypes of the numbers' own kind that hold them all, or else the widest of that kind."""
    types = set(map(type, numbers))
    kind = "c" if complex in types else "f" if float in types else "i" if int in types else "b"
    names = [name for name in _DTYPES_OF_KIND[kind] if name in candidates]
    return [name for name in names if all(_fits(number, name) for number in numbers)] or names[-1:]


def bits_of_numbers(numbers: Sequence[Any], dtype: str) -> list[int]:
    """A float may be rounded. Any other change of a number is a ValueError."""
    for number in numbers:
        if not _fits(number, dtype):
            raise ValueError(f"elements= drew {number!r}, which {dtype} cannot hold; bound it, or change dtype=")
    parts = [part for number in numbers for part in (number.real, number.imag)[: 2 if "complex" in dtype else 1]]
    if dtype == "bool" or "int" in dtype:
        return [int(part) % 2 ** component_bits(dtype) for part in parts]
    with np.errstate(invalid="ignore"):  # for a signalling NaN
        return _bits_of([float(part) for part in parts], dtype)


def _fits(number: Any, dtype: str) -> bool:
    if number.imag and "complex" not in dtype:
        return False
    least, greatest = _range_of(dtype)
    if dtype == "bool" or "int" in dtype:
        return least <= number.real <= greatest and number.real == int(number.real)
    return all(least <= part <= greatest or _is_kept(part, dtype) for part in (number.real, number.imag or number.real))


def _is_kept(part: Any, dtype: str) -> bool:
    """Whether it is an infinity or a NaN that the dtype has. Some of the small floats have neither."""
    if not isinstance(part, float) or math.isfinite(part):
        return False
    with np.errstate(invalid="ignore"):
        stored = float(np.array(part).astype(component_dtype(dtype)))
    return stored == part or (math.isnan(stored) and math.isnan(part))
