"""The functions of `tensor.random`. Each turns the bits of a key into numbers, by ordinary ops."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.core.dtypes import DTYPES, DType, as_dtype
from tensor.engine.array import Tensor
from tensor.engine.axes import as_shape
from tensor.engine.dispatch import as_operand, as_tensor
from tensor.engine.promotion import FLOAT32, FLOAT64, INT64, widened
from tensor.engine.recording import current_trace
from tensor.ops.checks import CHECKED
from tensor.ops.data_types import finfo, iinfo, to_device
from tensor.ops.elementwise import isfinite, log, nextafter, sqrt, tan
from tensor.ops.indexing import TAKE
from tensor.ops.manipulation import CONCAT, RESHAPE, STACK, broadcast_shapes
from tensor.ops.operands import Shape, cast, not_scalar, real_tensor, require_countable
from tensor.ops.philox import LOW_HALF, RANDOM_BITS, high_half, high_product
from tensor.ops.searching import WHERE
from tensor.ops.sorting import ARGSORT

__all__ = ["bernoulli", "integers", "key", "normal", "permutation", "split", "uniform"]

_INT32, _UINT32, _UINT64 = DTYPES["int32"], DTYPES["uint32"], DTYPES["uint64"]
_WORD_OF = {FLOAT32: _INT32, FLOAT64: INT64}
_SIGN_BIT = -(2**63)
_SPLIT, _UNIFORM, _NORMAL, _INTEGERS, _PERMUTATION = range(5)  # the streams of a key


def as_key(value: Any) -> Tensor:
    found = as_tensor(value) if hasattr(value, "shape") else None
    if found is not None and found.dtype is _UINT32 and found.shape == (2,):
        return found
    given = type(value).__name__ if found is None else f"an array of {found.dtype} with shape {found.shape}"
    raise TypeError(
        f"the first argument must be one key, from tensor.random.key(seed) or split(key), not {given}; "
        "to draw with several keys at once, use autodiff.vmap"
    )


def _number_or_tensor(value: Any) -> Any:
    value = as_operand(value)
    if isinstance(value, (Tensor, complex)):
        return real_tensor(value)
    return value


def _required(value: Any, is_valid: Any, message: str) -> Any:
    """`value`, once `is_valid` holds. Either may be a Python number or a Tensor."""
    if isinstance(is_valid, Tensor):
        return CHECKED(value, is_valid, message)
    if not is_valid:
        raise ValueError(message)
    return value


def _shape_for(shape: Shape | None, *parameters: Any) -> tuple[int, ...]:
    """The shape of a draw: the one asked for, which the parameters must broadcast to, or else theirs."""
    shapes = [parameter.shape for parameter in parameters if isinstance(parameter, Tensor)]
    extents = broadcast_shapes(*shapes) if shape is None else as_shape(shape)
    if min(extents, default=0) < 0:
        raise ValueError(f"a shape cannot have a negative extent, as {extents} does")
    if shapes and broadcast_shapes(extents, *shapes) != extents:
        raise ValueError(f"parameters of shapes {shapes} do not broadcast to the shape of the draw, {extents}")
    require_countable("this draw", 16 * math.prod(extents))
    return extents


def as_probability(name: str, value: Any, shape: Shape | None) -> Any:
    value = _number_or_tensor(value)
    _shape_for(shape, value)
    return _required(value, (value >= 0) & (value <= 1), f"{name} is a probability, so it must be from 0 to 1")


def _float_dtype(dtype: Any) -> DType:
    dtype = FLOAT64 if dtype is None else as_dtype(dtype)
    if dtype.kind != "real floating":
        raise TypeError(f"this draw gives real floats, not {dtype}")
    return dtype


def key(seed: Any, /) -> Tensor:
    """The key for an integer `seed` of up to 64 bits. It is a Tensor of two uint32.

    >>> from tensor import random
    >>> first, second = random.split(random.key(0))
    >>> random.normal(first, 3).tolist() == random.normal(first, 3).tolist() != random.normal(second, 3).tolist()
    True
    """
    if isinstance(seed, int) and not _SIGN_BIT <= seed < 2**64:
        raise OverflowError(f"a seed has at most 64 bits, and {seed} has more")
    number = as_tensor(seed) if isinstance(seed, int) or hasattr(seed, "shape") else None
    if number is None or number.ndim or not number.dtype.kind.endswith("integer"):
        raise TypeError(f"a seed must be one integer, not {seed!r}")
    word = cast(number, INT64)
    return cast(STACK(high_half(word), word & LOW_HALF, 0), _UINT32)


def split(key: Any, /, count: int = 2) -> Tensor:
    """`count` new keys, as the rows of one Tensor. Their draws are independent of each other's, and of `key`'s."""
    (count,) = _shape_for(operator.index(count))
    return RESHAPE(RANDOM_BITS(as_key(key), 2 * count, _UINT32, _SPLIT), (count, 2))


def _unit_interval(key: Tensor, shape: tuple[int, ...], dtype: DType) -> Tensor:
    """Multiples of the step between the floats of `dtype` just under one, so that none rounds. They come widened."""
    wide, step = widened(dtype), finfo(dtype).eps / 2
    words = RANDOM_BITS(key, math.prod(shape), _WORD_OF[wide], _UNIFORM)
    words &= int(1 / step) - 1
    return cast(RESHAPE(words, shape), wide) * step


def uniform(key: Any, /, shape: Shape | None = None, dtype: Any = None, low: Any = 0, high: Any = 1) -> Tensor:
    """Floats from `low` up to but not including `high`, in float64 by default. The bounds have gradients."""
    key, dtype, low, high = as_key(key), _float_dtype(dtype), _number_or_tensor(low), _number_or_tensor(high)
    unit = _unit_interval(key, _shape_for(shape, low, high), dtype)
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and (low, high) == (0, 1):
        return not_scalar(cast(unit, dtype))
    low, high = (cast(cast(_beside(key, bound), dtype), unit.dtype) for bound in (low, high))
    width = high - low
    width = CHECKED(width, (width >= 0) & isfinite(width), f"uniform needs low <= high, and a width that fits {dtype}")
    values, low, high = (cast(array, dtype) for array in (unit * width + low, low, high))
    return WHERE(values < high, values, nextafter(high, low))  # rounding can reach the upper bound


def _beside(key: Tensor, value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else to_device(as_tensor(float(value)), key.device)


def _tangent(angle: Tensor) -> Tensor:
    """For angles up to a right one. XLA does not vectorise `tan`, so a trace takes Lambert's continued fraction."""
    if current_trace() is None:
        return tan(angle)
    square, denominator = angle * angle, cast(as_tensor(25), angle.dtype)
    for odd in range(23, 0, -2):
        denominator = odd - square / denominator
    return angle / WHERE(denominator == 0, finfo(angle.dtype).eps ** 2, denominator)


def normal(key: Any, /, shape: Shape = (), dtype: Any = None) -> Tensor:
    """Floats from the standard normal distribution, in float64 by default."""
    key, shape, dtype = as_key(key), _shape_for(shape), _float_dtype(dtype)
    wide, size = widened(dtype), math.prod(shape)
    pairs, largest = (size + 1) // 2, iinfo(_WORD_OF[wide]).max
    # Box and Muller's transform. All the bits of a word go into the radius, which lengthens the tails.
    words = RANDOM_BITS(key, 2 * pairs, _WORD_OF[wide], _NORMAL)
    radius = sqrt(log((cast(words[:pairs] & largest, wide) + 0.5) * (1 / (largest + 1))) * -2)
    # The tangent of half the angle gives its sine and its cosine, in a fraction of their time.
    tangent = _tangent(cast(words[pairs:], wide) * (math.pi / 2 / (largest + 1)))
    scale = radius * 2 / (tangent * tangent + 1)
    return cast(RESHAPE(CONCAT(scale - radius, (scale * tangent)[: size - pairs], 0), shape), dtype)


def bernoulli(key: Any, /, p: Any = 0.5, shape: Shape | None = None) -> Tensor:
    """Bools that are true with probability `p`. By default they have the shape of `p`."""
    key, p = as_key(key), as_probability("p", p, shape)
    return not_scalar(_unit_interval(key, _shape_for(shape, p), FLOAT64) < p)


def _integer_bound(value: Any, offset: int, dtype: DType) -> Any:
    """The bits of `value + offset` as int64, if that number fits in `dtype`."""
    value, limits = as_operand(value), iinfo(dtype)
    message = f"the range of integers does not fit in {dtype}"
    if not isinstance(value, int) and not (isinstance(value, Tensor) and value.dtype.kind.endswith("integer")):
        raise TypeError(f"the bounds of integers must be integers, not {getattr(value, 'dtype', value)}")
    if isinstance(value, int):
        return _wrapped(_required(value + offset, limits.min <= value + offset <= limits.max, message))
    own = iinfo(value.dtype)
    is_valid = (value >= max(limits.min - offset, own.min)) & (value <= min(limits.max - offset, own.max))
    return cast(CHECKED(value, is_valid, message), INT64) + offset


def _wrapped(word: Any) -> Any:
    """A Python integer as int64 would hold it. A Tensor has wrapped round already."""
    return word if isinstance(word, Tensor) else (word - _SIGN_BIT) % 2**64 + _SIGN_BIT


def integers(key: Any, /, low: Any, high: Any = None, shape: Shape | None = None, dtype: Any = None) -> Tensor:
    """Integers from `low` up to but not including `high`, or from zero up to `low`; in int64 by default."""
    key, dtype = as_key(key), INT64 if dtype is None else as_dtype(dtype)
    if not dtype.kind.endswith("integer"):
        raise TypeError(f"this draw gives integers, not {dtype}")
    if isinstance(high, tuple):
        raise TypeError(f"high is a tuple; write shape={high} for a shape, or give bounds as an array or a list")
    low, high = (0, low) if high is None else (low, high)
    first, last = _integer_bound(low, 0, dtype), _integer_bound(high, -1, dtype)
    shape = _shape_for(shape, first, last)
    flip = _SIGN_BIT if dtype is _UINT64 else 0  # orders unsigned words as signed ones
    span = _required(_wrapped(last - first + 1), (first ^ flip) <= (last ^ flip), "integers needs low < high")
    return not_scalar(cast(_below(key, span, shape) + first, dtype))


def _below(key: Tensor, span: Any, shape: tuple[int, ...]) -> Tensor:
    """The whole part of the unsigned `span` times a random fraction. Zero stands for a span of 2**64.

    The fraction has 64 bits, or 128 for a span of over 32 bits, so that no value is likelier than another by 2**-32.
    """
    is_long = high_half(span) != 0
    is_short = not isinstance(span, Tensor) and span != 0 and not is_long
    count = 1 if is_short else 2
    words = RESHAPE(RANDOM_BITS(key, count * math.prod(shape), INT64, _INTEGERS), (count, *shape))
    upper = words[0, ...]
    if is_short:
        return high_half(high_half(upper) * span + high_half((upper & LOW_HALF) * span))
    fraction = upper * span
    carries = ((fraction + high_product(words[1, ...], span)) ^ _SIGN_BIT) < (fraction ^ _SIGN_BIT)
    return high_product(upper, span) + (carries & is_long) + upper * (span == 0)


def permutation(key: Any, x: Any, /, axis: int = 0) -> Tensor:
    """The slices of `x` along `axis` in a random order. For an integer, the numbers below it."""
    key = as_key(key)
    if isinstance(x, (int, np.integer)):
        return _random_order(key, *_shape_for(int(x)))
    x = as_tensor(x)
    if not x.ndim:
        raise TypeError(
            "permutation needs an array with an axis to shuffle, or a Python integer that is static under jit"
        )
    axis = normalize_axis_index(axis, x.ndim)
    return TAKE(x, to_device(_random_order(key, x.shape[axis]), x.device), axis)


def _random_order(key: Tensor, count: int) -> Tensor:
    return ARGSORT(RANDOM_BITS(key, count, INT64, _PERMUTATION), 0, False, True)
