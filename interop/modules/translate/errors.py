"""Says what cannot be translated, and on which of the user's lines."""

import itertools
import linecache
import sys
from collections.abc import Iterator
from types import FrameType

from autodiff.guards import is_library

Line = tuple[str, int] | None  # a file and a number


class Unsupported(Exception):
    """An op's translation does not cover these arguments. The interpreter adds the op and the line."""


def users_line() -> Line:
    """The innermost running line that is not in Python itself, torch, JAX or this project."""
    frame = next(itertools.dropwhile(_is_in_library, _running_frames()), None)
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def library_functions() -> list[tuple[str, str]]:
    """The module and name of each function that is running below the user's line."""
    frames = itertools.takewhile(_is_in_library, _running_frames())
    return [(frame.f_globals["__name__"], frame.f_code.co_name) for frame in frames]


def _running_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_in_library(frame: FrameType) -> bool:
    module = sys.modules.get(frame.f_globals.get("__name__", ""))
    return module is not None and is_library(module)


def place_of(line: Line) -> str:
    """The end of an error's message."""
    return "" if line is None else f"\n  at {line[0]}:{line[1]}: {linecache.getline(*line).strip()}".rstrip(": ")


def refusal(what: object, reason: str, line: Line) -> NotImplementedError:
    return NotImplementedError(
        f"cannot translate {what}: {reason}{place_of(line)}\n"
        "interop.torch_function runs torch code as it is, and can be called from JAX too."
    )
