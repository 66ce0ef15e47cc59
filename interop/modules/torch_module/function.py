"""A model as a pure JAX function of its arrays, its modes and a seed."""

import functools
import io
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import partial_eval

from autodiff.compilation.moved_names import is_tree_node
from interop.bridges import jax_function
from interop.modules.torch_module.adapter import Adapter, Invocation, Modes, is_inexact, without_key
from interop.modules.torch_module.forwarding import forwarded_inputs
from tensor.nests.splitting import Layout, split

_ANY_SEED = np.zeros(2, np.int32)


class ModelFunction:
    """It never changes, so copies of a module share it, and what has been compiled.

    `run` and `carried_weights` are bridges. Both take a "1" or a "0" for each of `submodules`, and the weights as a
    dict in the order of the adapter's leaves.
    """

    def __init__(self, adapter: Adapter, call: Callable[..., Any] | None) -> None:
        self.adapter, self.call = adapter, call
        self.name = type(adapter.skeleton).__name__
        self.submodules = adapter.submodules()
        self.run, self.carried_weights = self._bridged(_run), self._bridged(_carried_weights)

    def _bridged(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # A bridge guards what the user's code reads, such as a global. It finds that code in the skeleton and `call`.
        bound: Any = functools.partial(function, self.adapter, self.adapter.skeleton, self.call)
        bound.__name__ = bound.__qualname__ = self.name
        return jax_function(bound)

    def put_together(self, modes: str, arrays: Sequence[Any]) -> Any:
        return self.adapter.put_together(_restored(self.adapter, arrays), _by_path(self.adapter, modes))

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> Any:
        pickled = io.BytesIO()
        _Pickler(pickled).dump((self.adapter, self.call))
        return restore, (pickled.getvalue(),)


class _Pickler(cloudpickle.Pickler):
    """Most models hold a function that has no name to pickle it by, such as an initializer, so that goes by value.

    A class goes by name, as for any module, also from `__main__`: JAX would not know the fields of a copy. Only one
    that has no name and is no pytree goes by value, such as what `linen.remat` makes.
    """

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and (_has_name(value) or is_tree_node(value)):
            return NotImplemented
        return super().reducer_override(value)


def _has_name(kind: type) -> bool:
    found = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind


def restore(pickled: bytes) -> ModelFunction:
    """Saved modules name this function."""
    return ModelFunction(*pickle.loads(pickled))


def _restored(adapter: Adapter, arrays: Iterable[Any]) -> list[Any]:
    return [leaf.restore(array) for leaf, array in zip(adapter.leaves, arrays, strict=True)]


def _by_path(adapter: Adapter, modes: str) -> Modes:
    return {path: mode == "1" for path, mode in zip(adapter.submodules(), modes, strict=True)}


class _Trace:
    """One call. Its jaxpr takes the weights and a seed, and returns the weights and the arrays of the result."""

    layout: Layout  # of the result

    def __init__(self, adapter: Adapter, modes: str, weights: dict[str, Any], invoke: Invocation) -> None:
        def flat(arrays: list[Any], seed: Any) -> list[Any]:
            key = jax.random.wrap_key_data(seed.view(np.uint32), impl="threefry2x32")
            result, after = adapter.run(arrays, _by_path(adapter, modes), key, invoke)
            outputs, self.layout = split(result)
            return [*after, *outputs]

        for name, weight in weights.items():
            if weight is None:
                raise TypeError(f"{name} has been set to None, but the JAX model needs it; change the model instead")
        self._weights = _restored(adapter, weights.values())
        self._traced = jax.make_jaxpr(flat)(self._weights, _ANY_SEED)
        sources = forwarded_inputs(self._traced.jaxpr)
        self.written = {name: position for position, name in enumerate(weights) if sources[position] != position}

    def inputs_read(self, first_output: int) -> Sequence[bool]:
        """For each input, whether the outputs from that one on depend on it."""
        jaxpr = self._traced.jaxpr
        return partial_eval.dce_jaxpr(jaxpr, [position >= first_output for position in range(len(jaxpr.outvars))])[1]

    def evaluate(self, seed: Any) -> list[Any]:
        return jax.core.eval_jaxpr(self._traced.jaxpr, self._traced.consts, *self._weights, seed)


def _run(
    adapter: Adapter, _: Any, call: Any, modes: str, weights: dict[str, Any], seed: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """The result and the weights that were written to, or None if the call is random and has no seed.

    A seed is a pair of int32s. Most models take a key, so only their trace tells whether they use it.
    """
    trace = _Trace(adapter, modes, weights, Invocation(call, args, kwargs))
    if seed is None and trace.inputs_read(0)[-1]:
        return None
    outputs = trace.evaluate(_ANY_SEED if seed is None else seed)
    updates = {name: _as_update(name, weights[name], outputs[position]) for name, position in trace.written.items()}
    return trace.layout.fill(outputs[len(weights) :]), updates


def _carried_weights(
    adapter: Adapter, _: Any, call: Any, modes: str, weights: dict[str, Any], /, *args: Any, **kwargs: Any
) -> dict[str, None]:
    """The weights that a call writes to and that its result depends on, so that a second call gives another.

    The names are keys, since `torch.compile` would compile again for each shape if a bridge returned a string.
    """
    trace = _Trace(adapter, modes, weights, Invocation(call, args, kwargs))
    is_read = trace.inputs_read(len(weights))
    return {name: None for name, position in trace.written.items() if is_read[position]}


def _as_update(name: str, old: Any, new: Any) -> Any:
    new = without_key(jnp.asarray(new))
    if new.shape != old.shape or (is_inexact(new) and not is_inexact(old)):  # `copy_` would broadcast or truncate
        raise ValueError(f"the call changes {name} from {jax.typeof(old)} to {jax.typeof(new)}, which a tensor cannot")
    return jax.lax.stop_gradient(new)
