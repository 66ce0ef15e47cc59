"""Tensors and users' text as plain text."""

from typing import Any

import numpy as np


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_bytes(count: int) -> str:
    """A size in decimal units, such as `1.5 MB`."""
    size = float(count)
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{count} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def format_tensor(tensor: Any, values: np.ndarray[Any, Any] | None) -> str:
    """The repr of a Tensor, whose `values` are None if the host cannot read them."""
    if values is None:
        return f"Tensor(shape={tensor.shape}, dtype={tensor.dtype}, device={str(tensor.device)!r})"
    is_abridged = values.size == 0 or values.size > np.get_printoptions()["threshold"]
    shape = f", shape={tensor.shape}" if is_abridged or values.shape != tensor.shape else ""
    return f"Tensor({np.array2string(values, separator=', ', prefix='Tensor(')}{shape}, dtype={tensor.dtype})"
