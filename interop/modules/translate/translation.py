"""What `translate` returns."""

import functools
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import jax
import torch

from autodiff.guards import Guards
from interop.bridges.core.locks import locked
from interop.bridges.core.signature import MAX_SIGNATURES, jax_narrows, key_by_value_or_identity
from interop.bridges.jax.pytrees import register_transformers_containers
from interop.bridges.torch.module_state import ModuleState
from interop.bridges.torch.parameters import BUFFERS, PARAMETERS, Kind, places_for
from interop.conversions import to_jax
from interop.modules.translate.enforcing import enforced
from interop.modules.translate.errors import refusal, users_line
from interop.modules.translate.snapshot import Snapshot, module_of
from interop.modules.translate.tracing import TracedCall
from tensor.nests.specs import Spec
from tensor.nests.splitting import Layout, Positions, split
from tensor.nests.walk import is_array

_STATEFUL = "call `apply_stateful(parameters, buffers, key, ...)`, or translate the module after `eval()`"


class Translation(ModuleState):
    """A call runs on the snapshot's weights. A function is like a module with no weights and no buffers."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise TypeError(f"expected a torch function or module, not {type(fn).__name__}")
        self._snapshot = locked(Snapshot, fn)
        self._module = module_of(fn)
        self._entry_at = functools.lru_cache(MAX_SIGNATURES)(lambda signature: SimpleNamespace(guards=None))
        self.__name__ = getattr(fn, "__name__", type(fn).__name__)
        register_transformers_containers()

    def __repr__(self) -> str:
        return f"translate({self.__name__})"

    def __reduce__(self) -> Any:
        raise TypeError(f"{self!r} cannot be pickled or copied; save the torch module, or use jax.export")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.apply({}, *args, **kwargs)

    def apply(self, parameters: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        """The result for other weights. Those that are left out stay the snapshot's."""
        return self._run(parameters, {}, None, args, kwargs)[0]

    def apply_stateful(
        self, parameters: Mapping[str, Any], buffers: Mapping[str, Any], key: Any, /, *args: Any, **kwargs: Any
    ) -> tuple[Any, dict[str, Any]]:
        """The result and the new buffers. All random numbers come from the JAX `key`."""
        if getattr(key, "dtype", None) == "uint32" and key.ndim == 1:
            key = jax.random.wrap_key_data(key)
        if not isinstance(key, jax.Array) or not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) or key.ndim:
            raise TypeError("the third argument of apply_stateful is one random key, such as jax.random.key(0)")
        return self._run(parameters, buffers, key, args, kwargs)

    def _parameter_values(self) -> Mapping[str, Any]:
        return {name: self._snapshot.arrays[name] for name in self._snapshot.trainable}

    def _buffer_values(self) -> Mapping[str, Any]:
        return {name: self._snapshot.arrays[name] for name in self._snapshot.buffers}

    def _run(self, parameters: Any, buffers: Any, key: Any, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
        weight_names, buffer_names = self._first_names(PARAMETERS, parameters), self._first_names(BUFFERS, buffers)
        for name in self._snapshot.aliases.keys() & weight_names.values():
            reason = f"{name!r} shares memory with {self._snapshot.aliases[name]!r}; tie them by using one Parameter"
            raise refusal(f"{self._snapshot.name} for other weights", reason, users_line())
        state = self._snapshot.arrays | {weight_names[name]: _as_jax(x) for name, x in parameters.items()}
        state |= {buffer_names[name]: _as_jax(x) for name, x in buffers.items()}
        arrays, arguments = split((args, kwargs))
        places: dict[int, int] = {}
        firsts = tuple([places.setdefault(id(array), place) for place, array in enumerate(arrays)])
        arrays, differentiable = list(map(_as_jax, arrays)), {*self._snapshot.trainable, *weight_names.values()}
        call = locked(self._traced, state, differentiable, arrays, firsts, arguments)

        if key is None and call.first_draw is not None:
            raise NotImplementedError(
                f"{self._snapshot.name} is random, since it calls {call.first_draw.op}; {_STATEFUL}"
            )
        if lost := [name for name in call.updated if name not in buffer_names.values()]:
            cure = _STATEFUL if key is None else "pass it among the buffers"
            raise NotImplementedError(f"{self._snapshot.name} updates the buffer {lost[0]!r}; {cure}")

        outputs = call.compiled(0 if call.first_draw is None else key, *state.values(), *arrays)
        if call.errors:
            outputs = enforced(outputs[:-1], outputs[-1], call.errors, [*state.values(), *arrays])
        count = len(call.result.positions)
        state |= zip(call.updated, outputs[count:], strict=True)
        return call.result.fill(outputs[:count]), {name: state[first] for name, first in buffer_names.items()}

    def _first_names(self, kind: Kind, given: Any) -> dict[str, str]:
        """Checks a dict of weights or buffers. A tied one may come under any name, and is kept under its first."""
        if isinstance(given, Mapping):
            if not given:
                return {}
            given = {name: torch.empty(x.shape, device="meta") if is_array(x) else x for name, x in given.items()}
        places, tensors = places_for(self._snapshot.module, kind, given)
        firsts = {id(placeholder): name for name, placeholder in self._snapshot.placeholders.items()}
        found = {id(tensor): firsts[id(own)] for (_, _, own), tensor in zip(places, tensors, strict=True)}
        return {name: found[id(tensor)] for name, tensor in given.items()}

    def _traced(
        self, state: dict[str, Any], differentiable: set[str], arrays: list[Any], firsts: Positions, layout: Layout
    ) -> TracedCall:
        """Once for each signature, and again if an object among the arguments has changed."""
        state_specs, specs = {name: Spec.of(x) for name, x in state.items()}, list(map(Spec.of, arrays))
        if any(spec.is_symbolic for spec in specs):
            raise NotImplementedError(f"{self!r} is traced for fixed shapes, so it cannot take symbolic ones")
        statics = layout.others()
        signature: Any = (
            (*state_specs.values(), *specs, frozenset(differentiable), jax_narrows()),
            (layout.structure, layout.positions, firsts, *map(key_by_value_or_identity, statics)),
        )
        entry = self._entry_at(signature)
        if entry.guards is None or not entry.guards.hold(statics):
            with Guards(None, statics) as guards:
                call = TracedCall(self._snapshot, state_specs, differentiable, specs, firsts, layout)
            entry.call, entry.guards = call, guards
            register_transformers_containers()
        return entry.call


def _as_jax(array: Any) -> Any:
    if isinstance(array, jax.Array):
        return array
    if getattr(array, "requires_grad", False):
        raise TypeError("a translation is differentiated by JAX, so it cannot take a torch tensor that requires grad")
    with jax.core.eval_context():
        return to_jax(array, copy=True)
