"""The kinds of state that a torch function can advance, each saved as bytes and loaded again."""

import weakref
from typing import Any

import numpy as np
import torch

from interop.bridges.traits import Slot


def to_bytes(tensor: torch.Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def _from_bytes(state: bytes) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(state, np.uint8).copy())


def generator_slot(generator: torch.Generator) -> Slot:
    return Slot(lambda: generator.get_state().numpy().tobytes(), lambda state: generator.set_state(_from_bytes(state)))


def storage_slot(storage: torch.UntypedStorage) -> Slot:
    """Memory that is updated in place."""
    reference, device = weakref.ref(storage), storage.device

    def whole() -> torch.Tensor:
        tensor = torch.empty(0, dtype=torch.uint8, device=device)
        return tensor if (found := reference()) is None else tensor.set_(found)

    return Slot(
        lambda: to_bytes(whole()), lambda state: whole().copy_(_from_bytes(state)), lambda: reference() is not None
    )


def attribute_slot(owner: Any, name: str) -> Slot:
    """An attribute that is given a new tensor on each call."""
    reference = weakref.ref(owner)

    def load(state: bytes) -> None:
        present = getattr(reference(), name)
        setattr(reference(), name, _from_bytes(state).view(present.dtype).reshape(present.shape).to(present.device))

    def exists() -> bool:
        return isinstance(getattr(reference(), name, None), torch.Tensor)

    return Slot(lambda: to_bytes(getattr(reference(), name)), load, exists)
