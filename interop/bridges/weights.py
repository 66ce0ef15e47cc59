"""Notices any change to the arrays that a function reads from its closure.

torch counts in-place writes, but not those through `.data` or another library's alias. Only the values tell.
"""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from interop import to_numpy
from tensor.devices import CPU


def fingerprint_of(weight: Any) -> int:
    """A 64-bit hash of a torch tensor or a Tensor, taken about as fast as memory can be read."""
    try:
        if getattr(weight, "is_cuda", False):
            return device_checksum(weight)
        values = to_numpy(weight, device=CPU)
        layout = hash((values.shape, values.strides))  # `t_()` changes no byte
        return xxh3_64_intdigest(values.ravel("K").view(np.uint8), layout)
    except BufferError:  # a quantised tensor, or a subclass with no plain memory
        return 0 if weight.is_inference() else weight._version


def parameter_of(module: Any, name: str) -> Any:
    """A module's own parameter, or None. Unlike `getattr`, this runs no parametrization that has taken its name."""
    import torch

    try:
        found = torch.nn.Module.__getattr__(module, name)
    except AttributeError:
        return None
    return found if isinstance(found, torch.nn.Parameter) else None


def device_checksum(weight: Any) -> int:
    """Fletcher's, which tells positions apart, and needs no copy to the host."""
    import torch

    octets = weight.detach().resolve_conj().contiguous().view(-1).view(torch.uint8)
    words = octets.view(torch.int16) if weight.itemsize > 1 else octets
    return int(words.cumsum(0).sum())
