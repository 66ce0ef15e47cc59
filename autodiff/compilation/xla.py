"""Gets round three costs of a jitted call on the CPU: waking another thread, many arguments, and fresh pages."""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autodiff.compilation import jax_internals
from autodiff.compilation.moved_names import find_top_trace, subjaxprs

Flat = Callable[..., list[Any]]  # from arrays to a list of arrays
SmallType = tuple[tuple[int, ...], Any]  # a shape and a dtype

# Each argument and result of a jitted call costs microseconds, which is more than copying this many elements does.
FEW_ELEMENTS = 4096
_FEWEST_PACKED = 4
_INLINE_BYTES = 1 << 20
_WORKSPACE_FROM_BYTES = 4 << 20
_FRESH_PAGES_FROM = 32 << 20  # malloc gives a block of this size back to the system as soon as it is freed
_MOST_WORKSPACE_BYTES = 256 << 20
_MOST_WORKSPACE_BLOCKS = 8


with jax.core.eval_context():
    _EAGER = find_top_trace(())


def is_eager() -> bool:
    """Whether a jitted call would run now, rather than become part of a trace."""
    return find_top_trace(()) is _EAGER


def _inlined_if_small(function: Flat, *arguments: Any) -> list[Any]:
    outputs = list(function(*arguments))
    nbytes = sum(x.size * x.dtype.itemsize for x in (*arguments, *outputs))  # JAX 0.8's constants have no `nbytes`
    # A large computation gains nothing, and with a callback would miss JAX's persistent cache.
    if outputs and nbytes < _INLINE_BYTES and jax_internals.work():
        outputs[0] = jax_internals.on_calling_thread(outputs[0])
    return outputs


class _Packing:
    """Many small ndarrays of one dtype go into a call as one vector."""

    def __init__(self, small: Sequence[SmallType | None]) -> None:
        by_dtype = defaultdict(list)
        for position, kind in enumerate(small):
            if kind is not None:
                by_dtype[kind[1]].append(position)
        self.packs = [positions for positions in by_dtype.values() if len(positions) >= _FEWEST_PACKED]
        self._alone = sorted(set(range(len(small))).difference(*self.packs))
        self._small: Sequence[Any] = small

    def pack(self, arguments: Sequence[Any]) -> list[Any]:
        vectors = [np.concatenate([arguments[position] for position in pack], axis=None) for pack in self.packs]
        return vectors + [arguments[position] for position in self._alone]

    def unpack(self, packed: Sequence[Any]) -> list[Any]:
        arguments = dict(zip(self._alone, packed[len(self.packs) :], strict=True))
        for vector, pack in zip(packed, self.packs, strict=False):
            start = 0
            for position in pack:
                shape = self._small[position][0]
                arguments[position] = jax.lax.slice(vector, [start], [start + math.prod(shape)]).reshape(shape)
                start += math.prod(shape)
        return [arguments[position] for position in range(len(arguments))]


_idle_blocks: weakref.WeakKeyDictionary["_WithWorkspace", list[Any]] = weakref.WeakKeyDictionary()


class _WithWorkspace:
    """A compiled function that keeps the memory of its intermediate arrays from one call to the next.

    It has some more outputs, which are donated to the next call. They are written last, so until then XLA uses them
    for intermediate arrays. Only the function that ran last keeps its blocks.
    """

    def __init__(self, function: Flat, arguments: Sequence[Any], block_bytes: int, block_count: int, jit: Any) -> None:
        # Committed to a device, as they will come back. Otherwise the second call would compile again.
        host = jax.device_put(np.uint32(0), jax.local_devices()[0]).sharding
        block_type = jax.ShapeDtypeStruct((math.ceil(block_bytes / 4),), np.uint32, sharding=host)
        self._block_types = [block_type] * block_count

        def run(blocks: list[Any], *arguments: Any) -> tuple[list[Any], list[Any]]:
            outputs = function(*arguments)
            after_all = sum(jnp.any(output.ravel()[:1] != 0).astype(np.uint32) for output in outputs)
            return outputs, [jnp.full_like(block, after_all + number) for number, block in enumerate(blocks)]

        self._jitted = jit(run, donate_argnums=0, keep_unused=True)
        self.temporary_bytes = _temporary_bytes(self._jitted, [self._block_types, *arguments])

    def __call__(self, *arguments: Any) -> list[Any]:
        blocks = _idle_blocks.pop(self, None)
        _idle_blocks.clear()
        if blocks is None:
            blocks = [jnp.empty(block.shape, block.dtype, device=block.sharding) for block in self._block_types]
        outputs, _idle_blocks[self] = self._jitted(blocks, *arguments)
        return outputs


def _temporary_bytes(jitted: Any, arguments: Sequence[Any]) -> int:
    return jitted.lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def _with_workspace_if_it_helps(jitted: Any, function: Flat, arguments: Sequence[Any], jit: Any) -> Flat:
    """Faulting in the pages of a few large intermediate arrays takes as long as computing them."""
    if sum(array.nbytes for array in arguments) < _WORKSPACE_FROM_BYTES or jax.default_backend() != "cpu":
        return jitted
    temporary_bytes = _temporary_bytes(jitted, arguments)
    if not _FRESH_PAGES_FROM <= temporary_bytes <= _MOST_WORKSPACE_BYTES:
        return jitted
    jaxpr = jitted.trace(*arguments).jaxpr
    block_bytes = _largest_bytes(jaxpr.jaxpr)
    block_count = math.ceil(temporary_bytes / block_bytes - 0.1)  # small temporaries need no block of their own
    if jaxpr.effects or not 0 < block_count <= _MOST_WORKSPACE_BLOCKS:
        return jitted
    if block_count * block_bytes > min(2 * temporary_bytes, _MOST_WORKSPACE_BYTES):
        return jitted
    candidate = _WithWorkspace(function, arguments, block_bytes, block_count, jit)
    return candidate if candidate.temporary_bytes <= temporary_bytes / 2 else jitted


def _largest_bytes(jaxpr: Any) -> int:
    avals = [variable.aval for equation in jaxpr.eqns for variable in equation.outvars]
    sizes = [aval.size * aval.dtype.itemsize for aval in avals if hasattr(aval, "dtype")]
    return max([1, *sizes, *map(_largest_bytes, subjaxprs(jaxpr))])


class Compiled:
    """`jax.jit`, for a caller that will wait for the results.

    `small` has the shape and dtype of each argument that always comes as a small ndarray, and None for the others.
    `run` is the quickest way to call the function, and `jitted` a plain one, which keeps nothing between calls.
    With `options` for the compiler, neither can be called inside a trace.
    """

    def __init__(self, function: Flat, small: Sequence[SmallType | None] = (), options: Any = None) -> None:
        self._jit = partial(jax.jit, compiler_options=options)
        self.jitted = self._jit(partial(_inlined_if_small, function))
        self._function = function
        self._packing = _Packing(small)
        self.run: Flat = self._run_first

    def _run_first(self, *arguments: Any) -> list[Any]:
        packing, function = self._packing, self._function
        if not packing.packs:
            self.run = _with_workspace_if_it_helps(self.jitted, function, arguments, self._jit)
        else:
            jitted = self._jit(partial(_inlined_if_small, lambda *packed: function(*packing.unpack(packed))))
            self.run = lambda *arguments: jitted(*packing.pack(arguments))
        return self.run(*arguments)
