"""XLA's buffers inside a callback, as Tensors. They ignore `stream=` and refuse `copy=`, so we take their capsules."""

from typing import Any

from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.host.copying import copy_into

from interop.conversions import to_tensor
from tensor.core.view import View

_VERSION = (1, 0)  # an older capsule could not say that a result is writable


def as_tensors(buffers: tuple) -> list:
    return [to_tensor(buffer.__dlpack__(max_version=_VERSION)) for buffer in buffers]


def write_all(outputs: Any, buffers: tuple, narrow: Any) -> None:
    """`narrow(values, destination)` gets the outputs of another dtype or shape. A token may follow in `buffers`."""
    for position in range(len(outputs)):
        destination: View = to_tensor(buffers[position].__dlpack__(max_version=_VERSION))
        values: View = to_tensor(outputs[position])
        if values.element_type is not destination.element_type or values.extents() != destination.extents():
            values = narrow(values, destination)
        if is_host(values.dl.device) and is_host(destination.dl.device) and not values.element_type.is_subbyte:
            copy_into(destination, values)
        else:
            tensor: Any = destination
            tensor[...] = to_tensor(values, device=destination.device)
