"""Takes another library's array as a Tensor."""

from typing import Any

import cython
from cython.cimports.tensor.exchange.conversion import convert_array
from cython.cimports.tensor.exchange.frameworks.registry import framework_named, source_of
from cython.cimports.tensor.exchange.plan import make_request

from tensor.engine.array import Tensor
from tensor.exchange.frameworks.base import Framework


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
    source: Framework = source_of(x)
    target: Framework = framework_named("tensor")
    if dtype is None and device is None and copy is None:  # a Tensor shares any plain array, so it needs no plan
        result: Tensor = Tensor.__new__(Tensor)
        if source.read_plain(x, result):
            result.held_memory.claim()
            return result
    return convert_array(x, source, target, make_request(dtype, device, copy, False))
