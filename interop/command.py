"""The `tensorferry` command, which is also `python -m interop`."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track

from interop.demo import checkpoints, samples
from interop.demo.round_trip import RoundTrip
from tensor.core import extras
from tensor.core.formatting import printable

_DESCRIPTION = """\
Send a model's weights through torch, NumPy, Tensor and JAX and back, leaving out the frameworks that are not installed.
Prints what each hop shares, what it copies and why. No file is changed."""
_EXIT_STATUS = "The exit status is 1 if a checkpoint cannot be read or a tensor comes back changed."
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tensorferry", description=_DESCRIPTION, epilog=_EXIT_STATUS)
    parser.add_argument(
        "paths",
        metavar="CHECKPOINT",
        nargs="*",
        type=Path,
        help="a .safetensors file, a .safetensors.index.json, or a model's folder (default: a small built-in model)",
    )
    paths = parser.parse_args(arguments).paths
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # tensors' names, and our arrows, on a terminal that lacks them
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    try:
        is_right = _show_checkpoints(console, paths) if paths else _show_demo(console)
    except (checkpoints.CheckpointError, BufferError) as error:
        parser.exit(1, printable(f"tensorferry: {error}") + "\n")
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0 if is_right else 1


def _show_checkpoints(console: Console, paths: list[Path]) -> bool:
    files = [file for path in paths for file in checkpoints.files_of(path)]
    trip = RoundTrip()
    # A file at a time, so that a sharded model needs only the memory of its largest shard.
    for file in track(files, "Converting", console=console, transient=True, disable=not console.is_terminal):
        trip.send(checkpoints.read(file))
    return trip.show(console)


def _show_demo(console: Console) -> bool:
    has_torch = extras.is_installed("torch")
    state = samples.torch_transformer() if has_torch else samples.numpy_weights()
    trip = RoundTrip()
    trip.send(state)
    is_right = trip.show(console)
    if has_torch:  # its gradients are the reference for ours
        from interop.demo import gradients

        is_right &= gradients.show_on_the_tape(console, state["embedding.weight"])
        if extras.is_installed("jax"):
            is_right &= gradients.show_through_bridges(console)
    return is_right
