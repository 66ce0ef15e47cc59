"""Inspects what an array says of itself through DLPack."""

from typing import Any

from tensor.core.descriptor import Descriptor
from tensor.exchange.conversion import descriptor_of

__all__ = ["describe"]


def describe(x: Any, /) -> Descriptor:
    """The validated descriptor of any array or capsule. It copies no element, and leaves a capsule unused.

    >>> import torch
    >>> descriptor = describe(torch.ones(2, 3, dtype=torch.bfloat16).T)
    >>> descriptor.dtype, descriptor.strides
    (bfloat16(code=4, bits=16, lanes=1), (1, 3))
    """
    return descriptor_of(x)
