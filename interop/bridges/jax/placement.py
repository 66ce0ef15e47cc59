"""Where the results of a call go, and how they vary over a mesh: as those of JAX's own ops would."""

from typing import Any

import jax

from autodiff.compilation.moved_names import cast_to_varying, varying_axes
from interop.bridges.core.programs import Program, Pullback
from interop.bridges.core.signature import Arrays
from interop.conversions import to_jax


def placed_like(program: Program, outputs: Arrays, operands: Arrays) -> list[Any]:
    """An eager call's outputs as JAX arrays. They are committed if an operand is; a gradient lies as its operand."""
    committed = [x.sharding if getattr(x, "committed", False) else None for x in operands]
    common = next(filter(None, committed), None)
    if common is None:
        return [to_jax(output, copy=True) for output in outputs]
    places = [_replicated(common)] * len(outputs)
    if isinstance(program, Pullback):
        places = [committed[1 + position] or _replicated(common) for position in program.wanted]
    return [_put(output, place) for output, place in zip(outputs, places, strict=True)]


def _replicated(sharding: Any) -> Any:
    return sharding.update(spec=jax.P()) if isinstance(sharding, jax.NamedSharding) else sharding


def _put(output: Any, sharding: Any) -> Any:
    is_single = sharding.num_devices == 1 and not isinstance(sharding, jax.NamedSharding)
    return to_jax(output, copy=True, device=next(iter(sharding.device_set)) if is_single else sharding)


def uniformly_typed(operands: Arrays) -> list[Any]:
    """The operands, whole on each device, and all varying over the same axes of a `shard_map`.

    The transposes of these two steps give each gradient its operand's sharding, and sum it across devices.
    """
    types = list(map(jax.typeof, operands))
    varying = frozenset().union(*map(varying_axes, types))
    arrays = list(operands)
    for position, aval in enumerate(types):
        if any(aval.sharding.spec):
            arrays[position] = jax.sharding.reshard(arrays[position], _replicated(aval.sharding))
        if missing := varying - varying_axes(aval):
            arrays[position] = cast_to_varying(arrays[position], tuple(sorted(missing, key=str)))
    return arrays


def typed_like(operands: Arrays, outputs: Arrays) -> list[Any]:
    """The outputs' types, on the mesh and with the varying axes of the operands' types."""
    model = max(operands, key=lambda aval: (len(varying_axes(aval)), not aval.sharding.mesh.empty))
    sharding = _replicated(model.sharding)
    return [model.update(shape=x.shape, dtype=x.dtype, weak_type=False, sharding=sharding) for x in outputs]
