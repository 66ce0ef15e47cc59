"""Notices any change to the arrays that a function reads from its closure.

torch counts in-place writes, but not those through `.data` or another library's alias. Only the values tell.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from interop import to_numpy


def fingerprint_of(weights: Iterable[Any]) -> int:
    """A 64-bit hash of torch tensors and Tensors, taken about as fast as memory can be read."""
    return hash(tuple(map(_fingerprint, weights)))


def _fingerprint(weight: Any) -> int:
    try:
        if getattr(weight, "is_cuda", False):
            return device_checksum(weight)
        return xxh3_64_intdigest(to_numpy(weight, device="cpu").ravel("K").view(np.uint8))
    except BufferError:  # a quantised tensor, or a subclass with no plain memory
        return 0 if weight.is_inference() else weight._version


def device_checksum(weight: Any) -> int:
    """Fletcher's, which tells positions apart, and needs no copy to the host."""
    import torch

    octets = weight.detach().resolve_conj().contiguous().view(-1).view(torch.uint8)
    words = octets.view(torch.int16) if weight.itemsize > 1 else octets
    return int(words.cumsum(0).sum())
