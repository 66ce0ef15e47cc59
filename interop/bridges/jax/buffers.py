"""XLA's buffers inside a callback, as Tensors. They ignore `stream=` and refuse `copy=`, so we take their capsules.

On a GPU the callee stays on its library's own stream, where its weights are up to date. Events order that with XLA's.
"""

from typing import Any

from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.host.copying import copy_into

from interop.conversions import to_tensor
from tensor.core.streams import default_stream
from tensor.core.view import View

_VERSION = (1, 0)  # an older capsule could not say that a result is writable


def as_tensors(buffers: tuple, execution: Any) -> list:
    tensors = [to_tensor(buffer.__dlpack__(max_version=_VERSION)) for buffer in buffers]
    view: View
    for view in tensors:
        if not is_host(view.dl.device):
            streams = view.memory().streams
            streams.own_stream = _stream_of(execution, view)
            streams.writers = frozenset({streams.own_stream})
    return tensors


def _stream_of(execution: Any, view: View) -> Any:
    return execution.stream or default_stream(view.device.type)


def give_back(operands: list) -> None:
    """XLA reuses an operand's memory as soon as the callback returns, whoever still holds its Tensor."""
    view: View
    for view in operands:
        if not is_host(view.dl.device):
            view.memory().streams.before_release()


def write_all(outputs: Any, buffers: tuple, execution: Any, narrow: Any) -> None:
    """`narrow(values, destination)` gets the outputs of another dtype or shape. A token may follow in `buffers`."""
    for position in range(len(outputs)):
        destination: View = to_tensor(buffers[position].__dlpack__(max_version=_VERSION))
        values: View = to_tensor(outputs[position])
        if values.element_type is not destination.element_type or values.extents() != destination.extents():
            values = narrow(values, destination)
        if not is_host(destination.dl.device):
            _write_on_device(destination, values, _stream_of(execution, destination))
        elif is_host(values.dl.device) and not values.element_type.is_subbyte:
            copy_into(destination, values)
        else:
            tensor: Any = destination
            tensor[...] = to_tensor(values, device=destination.device)


def _write_on_device(destination: View, values: View, stream: int) -> None:
    """The driver makes this copy, since JAX, which may be the only library here, cannot write to an array."""
    if not values.count():
        return
    driver = destination.memory().streams.driver()
    if is_host(values.dl.device):
        values = to_tensor(values.ndarray().copy())  # pageable, so the driver has read it on return
        driver.copy(destination.address, values.address, values.nbytes, stream)
        return
    if values.device != destination.device or not values.is_c_ordered():
        values = to_tensor(values, device=destination.device, copy=True)
    streams = values.memory().streams
    streams.order(stream)
    streams.add_reader(stream)
    driver.copy(destination.address, values.address, values.nbytes, stream)
    streams.join()  # the function may have kept the array, and write to it at its next call
