"""Takes another library's array as a Tensor."""

from typing import Any

import cython
from cython.cimports.tensor.core.view import PACKED
from cython.cimports.tensor.exchange.conversion import convert_array
from cython.cimports.tensor.exchange.frameworks.registry import framework_named, framework_of
from cython.cimports.tensor.exchange.plan import make_request

from tensor.core.descriptor import Descriptor
from tensor.core.errors import NotAnArrayError
from tensor.core.view import View
from tensor.engine.array import Tensor
from tensor.exchange.frameworks.base import Framework
from tensor.exchange.transfers import library_for


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A Tensor with the values of any array, on the same memory wherever that is sound.

    `copy=False` raises CopyRequiredError instead of copying, and `copy=True` always copies.

    >>> import torch
    >>> source = torch.zeros(2)
    >>> from_dlpack(source)[0] = 5
    >>> source
    tensor([5., 0.])
    """
    return import_array(x, None, device, copy)


@cython.ccall
def import_array(x: Any, dtype: Any = None, device: Any = None, copy: Any = None) -> Tensor:
    """`from_dlpack`, with a checked cast."""
    return convert_array(x, _source_of(x), framework_named("tensor"), make_request(dtype, device, copy, False))


def descriptor_of(x: Any) -> Descriptor:
    view: View = _source_of(x).peek(x, False)
    byte_offset = view.dl.byte_offset
    is_packed = bool(view.flags & PACKED)
    return Descriptor(
        view.dtype,
        view.shape,
        view.strides,
        view.device,
        view.address - byte_offset,
        byte_offset,
        view.readonly,
        is_packed,
    )


@cython.cfunc
def _source_of(x: Any) -> Framework:
    source: Framework = framework_of(x)
    if source is None:
        raise NotAnArrayError(f"{type(x).__name__} is not an array: it has no __dlpack__, __array__ or buffer")
    return source


def native_array(tensor: Tensor) -> Any:
    """The Tensor's memory as an array of the library that computes on it. It must never reach a user."""
    return library_for(tensor).adopt(tensor)
