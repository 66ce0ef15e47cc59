"""Finds each framework's caller and callee. Its folder is imported at the first use, and the framework with it."""

import functools
import importlib

from interop.bridges.core.callee import Callee
from interop.bridges.core.caller import Caller


@functools.cache
def caller_named(name: str) -> Caller:
    return importlib.import_module(f"interop.bridges.{name}.caller").CALLER


def callee_named(name: str) -> Callee:
    return importlib.import_module(f"interop.bridges.{name}.callee").CALLEE
