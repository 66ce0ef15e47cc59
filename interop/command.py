"""The `tensorferry` command, which is also `python -m interop`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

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
        return 0 if round_trip.show(console, state) else 1
    except (OSError, SafetensorError, BufferError, ModuleNotFoundError) as error:
        problem = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        if isinstance(error, SafetensorError):
            problem = f"not a whole safetensors file ({problem})"
        parser.exit(
            1, printable(f"tensorferry: {problem}" if file is None else f"tensorferry: {file}: {problem}") + "\n"
        )
