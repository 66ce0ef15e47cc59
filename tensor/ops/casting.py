# cython: annotation_typing=False
"""Changes of dtype and of device."""

from typing import Any

from tensor.core.devices import as_device
from tensor.core.dtypes import as_dtype
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.engine.operators import all_primitives
from tensor.engine.promotion import BOOL, is_complex
from tensor.fastpaths.loops import Conversion

ASTYPE = Primitive("astype", lambda xp, x, *, dtype: xp.astype(x, dtype, copy=True), shortcut=Conversion())
TO_DEVICE = Primitive(  # `origin` is where a gradient must return to
    "to_device", lambda x, *, device, origin: storage.convert_values(x, device=device), composed=True
)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """A copy of `x` in `dtype`. With `copy=False`, `x` itself if it has that dtype already."""
    x, dtype = as_tensor(x), as_dtype(dtype)
    if device is not None:
        x = to_device(x, device)
    if dtype is x.dtype:
        return ASTYPE(x, dtype) if copy or storage.is_weak(x) else x  # a traced Python number becomes an array
    if is_complex(x.dtype) and not is_complex(dtype):
        if dtype is BOOL:
            return all_primitives()["not_equal"](x, 0)
        raise TypeError(f"a cast from {x.dtype} to {dtype} would lose the imaginary part; take real(x) or abs(x) first")
    return ASTYPE(x, dtype)


def to_device(x: Tensor, device: Any) -> Tensor:
    """`x` itself if it is on `device`, and otherwise a copy there."""
    device = as_device(device)
    if device == x.device or storage.is_traced(x):  # XLA places a compiled function's values itself
        return x
    return TO_DEVICE(x, device, x.device)
