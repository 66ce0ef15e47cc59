"""The DLPack boundary: the ABI, the dtype table, validation, and capsules in and out."""

from typing import TYPE_CHECKING, Any

from tensor.engine.importing import descriptor_of

if TYPE_CHECKING:
    from tensor.core.descriptor import Descriptor

__all__ = ["describe"]


def describe(x: Any, /) -> "Descriptor":
    """The validated descriptor of any array or capsule. It copies no element, and leaves a capsule unused.

    >>> import torch
    >>> descriptor = describe(torch.ones(2, 3, dtype=torch.bfloat16).T)
    >>> descriptor.dtype, descriptor.strides
    (bfloat16(code=4, bits=16, lanes=1), (1, 3))
    """
    return descriptor_of(x)
