"""Compiles once for traces that differ only in their constants, such as an annealed temperature or a NumPy weight."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
import xxhash
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from autodiff.compilation import jax_internals
from autodiff.compilation.xla import Flat

_MOST_EXECUTABLES = 32


class ExecutableCache:
    """Functions are told apart by their text as XLA gets it, so two that share an executable do compute the same."""

    def __init__(self) -> None:
        # An entry is a list, which is empty until its executable has been compiled.
        self._entry_for: Callable[[Hashable], list[Any]] = functools.lru_cache(_MOST_EXECUTABLES)(lambda key: [])

    def compile(
        self, function: Flat, inputs: Sequence[Any], compiler: Callable[[Flat, int], Any], options: Hashable = None
    ) -> tuple[Any, list[Any]]:
        """What `compiler` made of an equal function with equal `options`, and the arrays to pass after the inputs.

        `compiler` is also told how many those are. `inputs` give shapes and dtypes. The result is for running: JAX must
        not differentiate it, since it may have another trace's derivative rules.
        """
        general, constants = _without_constants(jax.make_jaxpr(function)(*inputs))
        text = jax.jit(general, keep_unused=True).lower(*inputs, *constants).as_text()
        if "callback" in text:  # the text does not say which Python function is called
            return compiler(general, len(constants)), constants
        entry = self._entry_for((xxhash.xxh3_128_digest(text.encode()), options))
        if not entry:
            entry.append(compiler(general, len(constants)))
        return entry[0], constants


def _without_constants(traced: ClosedJaxpr) -> tuple[Flat, list[Any]]:
    """A function of the inputs and the constants, and those: the arrays, and a vector of scalars for each dtype."""
    jaxpr, scalars = jax_internals.without_float_literals(traced.jaxpr) if jax_internals.work() else (traced.jaxpr, {})
    input_count, array_count = len(traced.in_avals), len(traced.consts)

    def general(*arrays: Any) -> list[Any]:
        constants = list(arrays[input_count : input_count + array_count])
        for vector in arrays[input_count + array_count :]:
            constants += jax.numpy.unstack(vector)
        return jaxpr_as_fun(ClosedJaxpr(jaxpr, constants))(*arrays[:input_count])

    vectors = [np.array(values, dtype) for dtype, values in scalars.items()]
    with jax.core.eval_context():
        return general, [jax.numpy.array(constant) for constant in (*traced.consts, *vectors)]
