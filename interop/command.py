"""The `tensorferry` command, which is also `python -m interop`.

A sharded checkpoint goes round one shard at a time. Without a checkpoint, and with torch, the command also compares our
gradients with torch's.
"""

import argparse
import contextlib
import io
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track

from interop.demo import checkpoints, samples
from interop.demo.round_trip import RoundTrip
from interop.measures.comparisons import compare
from tensor.core import extras
from tensor.core.formatting import printable

_DESCRIPTION = """\
Send a model's weights through torch, NumPy, Tensor and JAX and back, leaving out the frameworks that are not installed.
Prints what each hop shares, what it copies and why. No file is changed.
`tensorferry compare A B` compares two checkpoints instead."""
_EXIT_STATUS = "The exit status is 1 if a checkpoint cannot be read or a tensor comes back changed."
_CHECKPOINT = "a .safetensors file, a .safetensors.index.json, or a model's folder"
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    is_comparison = bool(arguments) and arguments[0] == "compare"
    parser = _comparison_parser() if is_comparison else _round_trip_parser()
    options = parser.parse_args(arguments[is_comparison:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # tensors' names, and our arrows, on a terminal that lacks them
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    try:
        if is_comparison:
            is_right = _show_comparison(console, options)
        else:
            is_right = _show_checkpoints(console, options.paths) if options.paths else _show_demo(console)
    except (checkpoints.CheckpointError, BufferError) as error:
        parser.exit(1, printable(f"tensorferry: {error}") + "\n")
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0 if is_right else 1


def _round_trip_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tensorferry", description=_DESCRIPTION, epilog=_EXIT_STATUS)
    parser.add_argument(
        "paths",
        metavar="CHECKPOINT",
        nargs="*",
        type=Path,
        help=f"{_CHECKPOINT} (default: a small built-in model)",
    )
    return parser


def _comparison_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorferry compare",
        description="Compare two checkpoints, tensor by tensor, with the worst first. No file is changed.",
        epilog="The exit status is 1 if they are not close, or if one cannot be read.",
    )
    parser.add_argument("a", metavar="A", type=Path, help=_CHECKPOINT)
    parser.add_argument("b", metavar="B", type=Path, help="the reference, in any of the same forms")
    for name, kind in (("--rtol", "relative"), ("--atol", "absolute")):
        parser.add_argument(name, type=_tolerance, help=f"the {kind} tolerance (default: by dtype)")
    return parser


def _tolerance(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a finite number of at least 0")


def _show_comparison(console: Console, options: argparse.Namespace) -> bool:
    a, b = checkpoints.read_whole(options.a), checkpoints.read_whole(options.b)
    comparison = compare(a, b, rtol=options.rtol, atol=options.atol)
    console.print(repr(comparison))
    return comparison.close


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
