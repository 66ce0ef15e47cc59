"""The check that a cast only rounds, for values that are not known until a compiled program runs."""

import math
from typing import Any

from tensor.core.dtypes import DType
from tensor.core.errors import cast_refusal
from tensor.engine.array import Tensor
from tensor.engine.backends import TraceBackend
from tensor.engine.promotion import is_complex, is_floating
from tensor.host.losses import range_of


def check_cast(trace: TraceBackend, x: Tensor, dtype: DType) -> None:
    """Makes the traced program raise where the checked cast of `x` to `dtype` would."""
    xp, values = trace.xp, trace.array_of(x)
    if not is_complex(x.dtype):
        is_lost = _misfits(xp, values, x.dtype, dtype)
    else:
        is_imaginary_lost = _misfits(xp, values.imag, x.dtype, dtype) if is_complex(dtype) else values.imag != 0
        is_lost = _misfits(xp, values.real, x.dtype, dtype) | is_imaginary_lost
    trace.raise_when(xp.any(is_lost), cast_refusal(x.dtype.name, dtype.name, "a value would not fit", False))


def _misfits(xp: Any, values: Any, source: DType, target: DType) -> Any:
    room = range_of(target)
    if not is_floating(source):
        given = range_of(source)
        lowest = xp.asarray(math.floor(max(given.below, room.below)) + 1, values.dtype)
        highest = xp.asarray(math.ceil(min(given.above, room.above)) - 1, values.dtype)
        return (values < lowest) | (values > highest)
    wide, below = values.astype(xp.float64), float(room.below)
    is_too_low = wide <= below if below == room.below else wide < below  # the bound of int64 is no float
    is_outside = xp.where(xp.isinf(wide), not room.has_infinity, is_too_low | (wide >= float(room.above)))
    return xp.where(xp.isnan(wide), not room.has_nan, is_outside)
