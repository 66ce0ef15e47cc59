"""Lets all the devices of a program stop at a failed check together. One that stopped alone would leave the others
waiting in their next collective, until XLA aborted the process.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AbstractMesh

from autodiff.compilation.moved_names import all_equations, jaxprs_in_params, varying_axes
from interop.modules.translate.sharding import varying_over

_COLLECTIVES = ("psum", "pmax", "pmin", "ppermute", "all_gather", "all_to_all", "reduce_scatter")  # how names start


class Devices(NamedTuple):
    """One device has neither field."""

    manual_axes: tuple[Any, ...] = ()  # of the `shard_map` around the check
    mesh: Any = None  # of a sharded `jit`

    def agree(self, checks: Any) -> Any:
        """Whether each check has passed on every device. Under a sharded `jit`, XLA sees to that."""
        if not self.manual_axes:
            return checks
        return lax.psum(varying_over((~checks).astype(jnp.int32), frozenset(self.manual_axes)), self.manual_axes) == 0

    def meet(self, true: Any) -> Any:
        """`true`, after a collective. Devices run those in one order, so if all stop here, none waits in another."""

        def after_sum(true: Any) -> Any:
            axes = self.manual_axes or self.mesh.axis_names
            return lax.psum(lax.axis_index(axes), axes) >= true

        if self.mesh is not None:
            return jax.shard_map(after_sum, mesh=self.mesh, in_specs=jax.P(), out_specs=jax.P())(true)
        return after_sum(true) if self.manual_axes else true


def devices_of(context: Any, program: Any) -> Devices:
    """For the context of a lowering rule, and the whole jaxpr if that is known."""
    devices = context.module_context.axis_context
    if hasattr(devices, "mesh"):
        axes = tuple([name for name in devices.mesh.axis_names if name in devices.manual_axes])
        return Devices(axes if devices.mesh.size > 1 else ())
    if not hasattr(devices, "num_devices"):  # the older `pmap`, which JAX 0.8 still has
        return Devices(tuple(devices.axis_env.names))
    if devices.num_devices == 1:
        return Devices()
    mesh = context.avals_in[0].sharding.mesh
    if not mesh.empty:
        return Devices(mesh=mesh)
    # JAX 0.8 can abort on a mesh of ours beside that of a `shard_map`.
    for equation in () if program is None else all_equations(getattr(program, "jaxpr", program)):
        if equation.primitive.name == "shard_map":
            return Devices(mesh=equation.params["mesh"].abstract_mesh)
    return Devices(mesh=AbstractMesh((devices.num_devices,), ("devices",)))


def can_meet_at(program: Any, is_check: Callable[[Any], bool]) -> bool:
    """Whether the devices of a `shard_map` all reach each such equation, and wait for each other somewhere anyway.

    A first collective would bring risks on the CPU: XLA aborts after a minute's wait, and before JAX 0.12 can hang if
    many calls are queued.
    """

    def has_stray_check(traced: Any, knows_variance: bool | None, is_stray: bool) -> bool:
        """`knows_variance` is None outside a `shard_map`, and otherwise its `check_vma`."""
        for equation in getattr(traced, "jaxpr", traced).eqns:
            if is_stray and is_check(equation):
                return True
            name, params = equation.primitive.name, equation.params
            knows, strays = knows_variance, False
            if name == "shard_map":
                knows, strays = params["check_vma"], knows is not None  # JAX 0.8 cannot compile `meet` in a nested one
            elif name in ("cond", "while") and knows is not None:
                choice = equation.invars[0].aval if name == "cond" else params["cond_jaxpr"].out_avals[0]
                strays = not knows or bool(varying_axes(choice))
            if any(has_stray_check(body, knows, is_stray or strays) for body in jaxprs_in_params(params)):
                return True
        return False

    names = {equation.primitive.name for equation in all_equations(getattr(program, "jaxpr", program))}
    has_collective = "shard_map" in names and any(name.startswith(_COLLECTIVES) for name in names)
    return has_collective and not has_stray_check(program, None, False)
