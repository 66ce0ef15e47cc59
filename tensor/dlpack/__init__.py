"""The DLPack boundary: the ABI, the dtype table, validation, and capsules in and out."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensor.dlpack.descriptor import Descriptor


def describe(x: Any, /) -> "Descriptor":
    """The validated descriptor of any array or capsule. It copies no element, and leaves a capsule unused."""
    from tensor.exchange import descriptor_of  # which stands on this package

    return descriptor_of(x)
