"""What JAX has moved or renamed since the oldest version that we support, from wherever this version has it."""

from typing import Any

import jax
import jax.core
import jax.extend.core


def _find(name: str) -> Any:
    return getattr(jax.extend.core if hasattr(jax.extend.core, name) else jax.core, name)


find_top_trace = _find("find_top_trace")
get_opaque_trace_state = _find("get_opaque_trace_state")
jaxprs_in_params = _find("jaxprs_in_params")
set_current_trace = _find("set_current_trace")
subjaxprs = _find("subjaxprs")


def all_equations(jaxpr: Any) -> list[Any]:
    """Its own, and those of the jaxprs inside it."""
    return [*jaxpr.eqns, *[equation for inner in subjaxprs(jaxpr) for equation in all_equations(inner)]]


def varying_axes(aval: Any) -> frozenset[Any]:
    """The axes of a `shard_map` over which a value of this type varies."""
    return aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma


def cast_to_varying(array: Any, axes: tuple[Any, ...]) -> Any:
    lax: Any = jax.lax
    return lax.pcast(array, axes, to="varying") if hasattr(lax, "pcast") else lax.pvary(array, axes)


def is_tree_node(kind: type) -> bool:
    """Whether the class is registered as a pytree."""
    trees: Any = jax.tree_util
    if hasattr(trees, "is_tree_node"):
        return trees.is_tree_node(kind)
    try:
        trees.PyTreeDef.from_node_data_and_children(trees.default_registry, (kind, None), [])
    except RuntimeError as error:
        return "Could not find type" not in str(error)
    return True
