"""The `tensorferry` command, which is also `python -m interop`."""

import argparse
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from safetensors import SafetensorError

from interop.demo import round_trip, weights
from tensor.formatting import printable


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tensorferry",
        description="Send a model's weights from torch through NumPy, Tensor and JAX and back, explaining every copy.",
    )
    parser.add_argument("file", nargs="?", type=Path, help="a .safetensors file (default: a small transformer)")
    file = parser.parse_args(arguments).file
    console = Console(markup=False, emoji=False, highlight=False)
    try:
        state = weights.small_transformer() if file is None else weights.load(file, console)
        is_right = round_trip.show(console, state)
        if file is None:
            is_right &= _show_gradients(console, state)
        return 0 if is_right else 1
    except (OSError, SafetensorError, BufferError, ModuleNotFoundError) as error:
        problem = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        if isinstance(error, SafetensorError):
            problem = f"not a whole safetensors file ({problem})"
        parser.exit(
            1, printable(f"tensorferry: {problem}" if file is None else f"tensorferry: {file}: {problem}") + "\n"
        )


def _show_gradients(console: Console, state: dict[str, Any]) -> bool:
    from interop.demo import tape_gradient  # these import the frameworks

    console.print()
    is_right = tape_gradient.show(console, state)
    if importlib.util.find_spec("jax"):
        from interop.demo import bridged_gradient

        console.print()
        bridged_gradient.show(console)
    return is_right
