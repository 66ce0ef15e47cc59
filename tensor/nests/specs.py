"""What a compiled program knows of an array."""

from typing import Any, NamedTuple

from tensor.core.devices import CPU, Device


class Spec(NamedTuple):
    """An array's shape, the name of its dtype, and its device, in any framework.

    >>> import numpy
    >>> Spec.of(numpy.ones(3, "f")).batched(2)[:2]
    ((2, 3), 'float32')
    """

    shape: tuple[int, ...]
    dtype: str
    device: Device = CPU
    is_weak: bool = False  # it stands for a Python number, which takes the dtype of the arrays that it meets

    @classmethod
    def of(cls, array: Any, device: Device = CPU) -> "Spec":
        dtype = array.dtype
        return cls(tuple(array.shape), getattr(dtype, "name", None) or str(dtype).removeprefix("torch."), device)

    @property
    def is_differentiable(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    @property
    def is_symbolic(self) -> bool:
        """Whether it stands for many shapes, as under `torch.compile`."""
        return not all(isinstance(extent, int) for extent in self.shape)

    def batched(self, size: int) -> "Spec":
        return self._replace(shape=(size, *self.shape))
