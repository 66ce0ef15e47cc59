"""The array type."""

import cython

from tensor.producer import Producer
from tensor.view import View


@cython.cclass
class Tensor(Producer):
    """An array that shares memory with NumPy, PyTorch and JAX. Make one with `asarray` or `from_dlpack`."""

    def __init__(self) -> None:
        raise TypeError("make a Tensor with tensor.asarray or tensor.from_dlpack")


@cython.cfunc
def tensor_on(view: View) -> Tensor:
    """A new Tensor that shows what `view` shows."""
    tensor: Tensor = Tensor.__new__(Tensor)
    tensor.alias(view)
    return tensor
