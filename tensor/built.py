"""Refuses to import extensions that are missing, were compiled from other sources, or would run without the GIL.

A build in place leaves a record of its sources, which setup.py makes with this module. A wheel has no record.
"""

import importlib.util
import os
import sys
from collections.abc import Iterable

_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))  # pathlib would add a tenth to our import
RECORD = f"{_ROOT}/.built-{sys.implementation.cache_tag}"


def describe_sources(names: Iterable[str]) -> str:
    """The text of a record: a line for each file, with its date, its hash and its name."""
    return "".join(f"{_date(name)} {_hash(name)} {name}\n" for name in names)


def changed_sources() -> list[str]:
    """The files that have been edited or deleted since the last build in place."""
    if not os.path.exists(RECORD):
        return []
    with open(RECORD) as record:
        entries = [line.rstrip().split(" ", 2) for line in record]
    return [name for date, digest, name in entries if _has_changed(name, date, digest)]


def _has_changed(name: str, date: str, digest: str) -> bool:
    try:
        return _date(name) != date and _hash(name) != digest
    except FileNotFoundError:
        return True


def _date(name: str) -> str:
    return str(os.stat(f"{_ROOT}/{name}").st_mtime_ns)


def _hash(name: str) -> str:
    with open(f"{_ROOT}/{name}", "rb") as file:
        return importlib.util.source_hash(file.read()).hex()


def _require_current_build() -> None:
    core = importlib.util.find_spec("tensor.core.view")
    if core is not None and str(core.origin).endswith(".py"):
        raise ImportError(
            f"{core.origin} has not been compiled for this Python; "
            "start Python in another folder if tensorferry is installed, or run `pip install -e .` in the clone"
        )
    if changed := changed_sources():
        raise ImportError(
            f"the extensions in {_ROOT} are stale, since these have changed: {', '.join(changed)}; "
            "run `make build` there, or `python setup.py build_ext --inplace`"
        )


def _require_gil() -> None:
    """Free-threaded Python turns the GIL on for our extensions, whose pools and counts rely on it, unless forbidden."""
    if getattr(sys.flags, "gil", None) == 0:
        raise ImportError("tensorferry needs the GIL; start Python without PYTHON_GIL=0 or -X gil=0")


if __package__:  # and not when setup.py runs this file
    _require_gil()
    _require_current_build()
