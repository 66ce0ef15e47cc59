"""Runs a JAX computation that another one may be waiting for.

On the CPU, XLA runs callbacks on the threads that also do its arithmetic. If all of them are inside callbacks, a
computation started from there never finishes. So it runs on a spare client, which has threads of its own.
"""

from typing import Any

import jax

from interop.bridges.core.callee import Flat
from interop.bridges.core.signature import Arrays
from interop.bridges.jax import private
from interop.conversions import to_numpy

_idle_devices: list[Any] = []


def run_nested(jitted: Flat, arguments: Arrays) -> list[Any]:
    """Takes and returns ndarrays, which belong to no client."""
    if jax.default_backend() != "cpu" or not private.can_make_clients():
        return jax.block_until_ready(jitted(*arguments))
    try:
        device = _idle_devices.pop()
    except IndexError:
        device = private.new_cpu_device()
    try:
        with jax.default_device(device):
            return [to_numpy(output) for output in jitted(*map(to_numpy, arguments))]
    finally:
        _idle_devices.append(device)
