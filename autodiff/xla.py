"""Gets round two of XLA's costs on the CPU: the hand-over to another thread, and fresh pages for each call."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir

Flat = Callable[..., list[Any]]  # from arrays to a list of arrays

# Each argument and result of a jitted call costs microseconds, which is more than copying this many elements does.
FEW_ELEMENTS = 4096
_INLINE_BYTES = 4 << 20
_FRESH_PAGES_FROM = 32 << 20  # malloc gives a block of this size back to the system as soon as it is freed
_MOST_WORKSPACE_BYTES = 256 << 20
_MOST_WORKSPACE_BLOCKS = 8


def _lower_inline(context: Any, array: Any) -> list[Any]:
    unused = buffer_callback(lambda *_: None, jax.ShapeDtypeStruct((), np.uint8))
    mlir.lower_fun(unused, multiple_results=False)(
        context.replace(avals_in=[], avals_out=[jax.core.ShapedArray((), np.uint8)])
    )
    return [array]


# XLA hands a CPU computation to another thread, which takes longer to wake than a small one takes to run, unless the
# computation has a host callback. This identity function declares one, which XLA then drops as unused.
_inline_p = Primitive("run_on_calling_thread")
_inline_p.def_impl(lambda array: array)
_inline_p.def_abstract_eval(lambda aval: aval)
mlir.register_lowering(_inline_p, lambda context, array: [array])
mlir.register_lowering(_inline_p, _lower_inline, platform="cpu")


def jit_to_wait_for(function: Flat) -> Any:
    """`jax.jit`, for a caller that will wait for the results."""

    @jax.jit
    def jitted(*arguments: Any) -> list[Any]:
        outputs = list(function(*arguments))
        # A large computation gains nothing, and with a callback would miss JAX's persistent cache.
        if outputs and sum(array.nbytes for array in (*arguments, *outputs)) < _INLINE_BYTES:
            outputs[0] = _inline_p.bind(outputs[0])
        return outputs

    return jitted


_idle_blocks: weakref.WeakKeyDictionary["_WithWorkspace", list[Any]] = weakref.WeakKeyDictionary()


class _WithWorkspace:
    """A compiled function with some more outputs, which are donated to its next call.

    They are written last, so until then XLA uses them for its intermediate arrays. One such function at a time keeps
    them between calls.
    """

    def __init__(self, function: Flat, arguments: Sequence[Any], block_bytes: int, block_count: int) -> None:
        self._block_types = [jax.ShapeDtypeStruct((-(-block_bytes // 4),), np.uint32)] * block_count

        def run(blocks: list[Any], *arguments: Any) -> tuple[list[Any], list[Any]]:
            outputs = function(*arguments)
            after_all = sum(jnp.any(output.ravel()[:1] != 0).astype(np.uint32) for output in outputs)
            return outputs, [jnp.full_like(block, after_all + number) for number, block in enumerate(blocks)]

        self._jitted = jax.jit(run, donate_argnums=0, keep_unused=True)
        self.temporary_bytes = _temporary_bytes(self._jitted, [self._block_types, *arguments])

    def __call__(self, *arguments: Any) -> list[Any]:
        blocks = _idle_blocks.pop(self, None)
        _idle_blocks.clear()
        if blocks is None:
            blocks = [jnp.empty(block.shape, block.dtype) for block in self._block_types]
        outputs, _idle_blocks[self] = self._jitted(blocks, *arguments)
        return outputs


def _temporary_bytes(jitted: Any, arguments: Sequence[Any]) -> int:
    return jitted.lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def jit_with_workspace(function: Flat, arguments: Sequence[Any], largest_bytes: int) -> Flat:
    """`jit_to_wait_for`, but with a few large intermediate arrays in memory that the last call has touched already.

    Faulting their pages in would take as long as computing them. `largest_bytes` is the size of the largest array.
    """
    jitted = jit_to_wait_for(function)
    if largest_bytes * _MOST_WORKSPACE_BLOCKS < _FRESH_PAGES_FROM or jax.default_backend() != "cpu":
        return jitted
    temporary_bytes = _temporary_bytes(jitted, arguments)
    block_count = math.ceil(temporary_bytes / largest_bytes - 0.1)  # small temporaries need no block of their own
    if temporary_bytes < _FRESH_PAGES_FROM or not 0 < block_count <= _MOST_WORKSPACE_BLOCKS:
        return jitted
    if block_count * largest_bytes > _MOST_WORKSPACE_BYTES:
        return jitted
    candidate = _WithWorkspace(function, arguments, largest_bytes, block_count)
    return candidate if candidate.temporary_bytes <= temporary_bytes / 2 else jitted
