"""Under `shard_map`, an array's type says over which mesh axes it varies, and a derivative rule must keep to that."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autodiff.compilation import moved_names


def varying_over(array: Any, axes: frozenset[Any]) -> Any:
    """The transpose of this cast is the sum across devices that a shared weight's gradient needs."""
    missing = axes - moved_names.varying_axes(jax.typeof(array))
    return moved_names.cast_to_varying(array, tuple(missing)) if missing else array


def axes_of(arrays: Sequence[Any]) -> frozenset[Any]:
    return frozenset().union(*[moved_names.varying_axes(jax.typeof(array)) for array in arrays])


def varying_alike(arrays: Sequence[Any], others: Sequence[Any] = ()) -> list[Any]:
    """Each array, as varying over all the axes that any of them or of the `others` varies over."""
    axes = axes_of([*arrays, *others])
    return [varying_over(array, axes) for array in arrays]


def zeros_of(aval: Any) -> Any:
    return varying_over(jnp.zeros(aval.shape, aval.dtype), moved_names.varying_axes(aval))


def with_automatic_axes(function: Callable[..., Any], arrays: Sequence[Any]) -> Callable[..., Any]:
    """On a mesh with explicit axes, JAX wants many ops to be told their results' shardings. torch code does not say."""
    for array in arrays:
        if (mesh := jax.typeof(array).sharding.mesh).explicit_axes:
            whole = jax.NamedSharding(mesh, jax.P())
            return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=whole)
    return function
