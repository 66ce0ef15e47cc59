"""The protocols through which other libraries read a Tensor."""

import cython

from tensor.view import View


@cython.cclass
class Producer(View):
    """A view that speaks DLPack, `__array__` and the buffer protocol."""

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.dl.device.device_type, self.dl.device.device_id
