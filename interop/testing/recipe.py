"""Arrays as plain data: a recipe prints as the call that rebuilds it, and builds in any framework."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

import tensor
from interop.testing import abi
from interop.testing.descriptors import Descriptor, compact_strides, short_repr
from interop.testing.raw_producer import aligned_copy
from tensor.core import extras

if TYPE_CHECKING:
    import jax
    import torch

FRAMEWORKS = ("numpy", "torch", "jax", "tensor")
# Each layout, and the smallest shape on which it differs from the others.
SMALLEST_SHAPES: dict[str, tuple[int, ...]] = {
    "contiguous": (2,),
    "0-d": (),
    "empty": (0,),
    "transposed": (2, 2),  # the first axis varies fastest
    "stepped": (2,),  # every second element of the last axis
    "sliced": (2, 2),  # all columns but the last
    "reversed": (2,),  # a negative stride on the first axis
    "broadcast": (2,),  # a zero stride on the first axis
    "offset": (2,),  # one element past an aligned address
    "unaligned": (2,),  # one byte past it
    "read-only": (2,),
}
LAYOUTS = tuple(SMALLEST_SHAPES)
SHAPE_LAYOUTS = ("contiguous", "0-d", "empty")  # those that say nothing of strides, address or flags


def _require_framework(framework: str) -> None:
    if framework not in FRAMEWORKS:
        raise ValueError(f"{framework!r} is not one of the frameworks {FRAMEWORKS}")
    if framework in ("torch", "jax"):
        extras.require(framework)


def layout_names(framework: str = "numpy") -> tuple[str, ...]:
    """The layouts that an array of this framework can be given."""
    _require_framework(framework)
    if framework == "jax":
        return SHAPE_LAYOUTS
    return tuple(name for name in LAYOUTS if framework != "torch" or name not in ("reversed", "read-only"))


def dtype_names(framework: str = "numpy") -> tuple[str, ...]:
    """The dtypes that an array of this framework can have; for JAX, under the current setting of x64."""
    _require_framework(framework)
    if framework == "torch":
        import torch

        # torch names some sub-byte types, but cannot read or write their values.
        return tuple(name for name, (_, bits, _) in abi.DTYPES.items() if bits >= 8 and hasattr(torch, name))
    if framework == "jax":
        import jax

        # JAX names the float6 formats and the 32-bit complex ones, but cannot put them in an array on the CPU.
        usable = [name for name in abi.DTYPES if "float6_" not in name and "complex32" not in name]
        named = [name for name in usable if hasattr(jax.numpy, name)]
        return tuple(name for name in named if jax.dtypes.canonicalize_dtype(abi.numpy_dtype(name)).name == name)
    return tuple(abi.DTYPES)


def component_bits(dtype: str) -> int:
    """The bits that make one number, or one half of a complex number."""
    return 1 if dtype == "bool" else abi.DTYPES[dtype][1] // (2 if "complex" in dtype else 1)


def component_dtype(dtype: str) -> np.dtype[Any]:
    """The NumPy dtype of that number."""
    halves = {"complex32": "float16", "bcomplex32": "bfloat16", "complex64": "float32", "complex128": "float64"}
    return abi.numpy_dtype(halves.get(dtype, dtype))


@dataclasses.dataclass(frozen=True, repr=False)
class Recipe:
    """An array's dtype, shape, layouts and contents.

    `layouts` are names from `LAYOUTS`, and combine. `bits` are the bit patterns of the numbers in memory, repeated
    to fill it; without them the memory counts up from 1.

    >>> Recipe("int32", (2, 2), ("transposed",)).build().tolist()
    [[1, 3], [2, 4]]
    """

    dtype: str = "float32"
    shape: tuple[int, ...] = (2,)
    layouts: tuple[str, ...] = ()
    bits: tuple[int, ...] = ()

    __repr__ = short_repr

    @classmethod
    def smallest(cls, dtype: str = "float32", layout: str = "contiguous") -> "Recipe":
        """The smallest array that shows a layout."""
        return cls(dtype, SMALLEST_SHAPES[layout], () if layout in SHAPE_LAYOUTS else (layout,))

    def __post_init__(self) -> None:
        if self.dtype not in abi.DTYPES:
            raise ValueError(f"{self.dtype!r} is not one of the dtypes {tuple(abi.DTYPES)}")
        if not set(self.layouts) <= set(LAYOUTS):
            raise ValueError(f"layouts must be a tuple of names from {LAYOUTS}, not {self.layouts!r}")

    @property
    def length(self) -> int:
        """How many elements its memory holds, with those in any gaps."""
        return self._geometry()[2]

    def descriptor(self) -> Descriptor:
        """The array as a DLPack struct with its memory. Sub-byte types are padded, as in NumPy."""
        itemsize = abi.numpy_dtype(self.dtype).itemsize
        strides, first, length = self._geometry()
        misalignment = int("unaligned" in self.layouts)
        padded = abi.IS_SUBBYTE_TYPE_PADDED if abi.DTYPES[self.dtype][1] < 8 else 0
        return Descriptor(
            shape=self.shape,
            strides=strides,
            dtype=abi.DTYPES[self.dtype],
            flags=padded | (abi.READ_ONLY if "read-only" in self.layouts else 0),
            start=misalignment + first * itemsize,
            data=bytes(misalignment) + self._contents(length),
        )

    @overload
    def build(self, framework: Literal["numpy"] = "numpy") -> np.ndarray: ...
    @overload
    def build(self, framework: Literal["torch"]) -> "torch.Tensor": ...
    @overload
    def build(self, framework: Literal["jax"]) -> "jax.Array": ...
    @overload
    def build(self, framework: Literal["tensor"]) -> tensor.Tensor: ...
    @overload
    def build(self, framework: str) -> Any: ...
    def build(self, framework: str = "numpy") -> Any:
        """A new array, on memory of its own that is 64-byte aligned unless a layout says otherwise."""
        possible = dtype_names(framework) + layout_names(framework)
        for name in (self.dtype, *self.layouts):
            if name not in possible:
                raise ValueError(f"an array of {framework} cannot be {name}")
        if framework == "torch":
            return self._build_torch()
        descriptor, dtype = self.descriptor(), abi.numpy_dtype(self.dtype)
        assert isinstance(descriptor.data, bytes)
        byte_strides = [stride * dtype.itemsize for stride in self._geometry()[0]]
        array = np.ndarray(self.shape, dtype, aligned_copy(descriptor.data), descriptor.start, byte_strides)
        array.flags.writeable = "read-only" not in self.layouts
        if framework == "jax":
            import jax

            return jax.device_put(array, jax.devices("cpu")[0], may_alias=False).block_until_ready()
        if framework == "tensor":
            return tensor.from_dlpack(array)
        return array

    def _build_torch(self) -> Any:
        import torch

        strides, first, length = self._geometry()
        dtype, contents = getattr(torch, self.dtype), self._contents(length)
        if "unaligned" in self.layouts:
            memory = torch.frombuffer(aligned_copy(bytes(1) + contents), dtype=dtype, offset=1)
        else:
            memory = torch.frombuffer(bytearray(contents), dtype=torch.uint8).clone().view(dtype)
        return memory.as_strided(self.shape, strides, first)

    def _geometry(self) -> tuple[tuple[int, ...], int, int]:
        """The strides, the position of the first element, and the length of the memory, all in elements."""
        first = int("offset" in self.layouts)
        if not self.shape:
            return (), first, first + 1
        room = [max(extent, 1) for extent in self.shape]
        room[-1] = room[-1] * (2 if "stepped" in self.layouts else 1) + ("sliced" in self.layouts)
        length = first + math.prod(room)
        if "transposed" in self.layouts:
            *others, fastest = compact_strides((*room[1:], room[0]))
            strides = [fastest, *others]
        else:
            strides = list(compact_strides(tuple(room)))
        if "stepped" in self.layouts:
            strides[-1] *= 2
        if "broadcast" in self.layouts:
            strides[0] = 0
        if "reversed" in self.layouts:
            first += strides[0] * max(self.shape[0] - 1, 0)
            strides[0] *= -1
        return tuple(strides), first, length

    def _contents(self, length: int) -> bytes:
        width = component_bits(self.dtype)
        component = np.dtype(f"u{math.ceil(width / 8)}")
        count = length * (2 if "complex" in self.dtype else 1)
        if self.bits:
            return np.resize(np.array(self.bits, component), count).tobytes()
        counting = np.arange(1, count + 1)
        if width <= 8:  # too few values to count with, so count in bit patterns
            return (counting % 2**width).astype(component).tobytes()
        if width == 16 and "int" not in self.dtype:
            counting %= 251  # bfloat16 counts exactly only up to 256
        return counting.astype(component_dtype(self.dtype)).tobytes()
