"""Results and gradients on four CPU devices, which a process has to ask for before it starts JAX."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.sharding import AxisType
from torch import nn

import tensor as xp
from interop import tensor_function, torch_function
from tests.isolation import run_python

HAS_DEVICES = "device_count=4" in os.environ.get("XLA_FLAGS", "")
on_four = pytest.mark.skipif(not HAS_DEVICES, reason="test_on_four_devices runs it")
BY_ROWS = (jax.P(), jax.P("d"))
LAYERS = {
    "torch": torch_function(lambda w, x: torch.tanh(x @ w)),
    "tensor": tensor_function(lambda w, x: xp.tanh(x @ w)),
}


def test_on_four_devices():
    finished = run_python(
        *("-m", "pytest", "-q", "-o", "pythonpath=", __file__, "-k", "not test_on_four_devices"),
        XLA_FLAGS=os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=4",
    )
    assert finished.returncode == 0 and "skipped" not in finished.stdout, finished.stdout


def native(w, x):
    return jnp.tanh(x @ w)


def mesh_of(kind=AxisType.Auto, shape=(4,), names=("d",)):
    return jax.make_mesh(shape, names, (kind,) * len(shape))


def arguments(mesh=None, specs=BY_ROWS):
    arrays = jnp.arange(8.0).reshape(2, 4) / 8, jnp.arange(16.0).reshape(8, 2) / 16
    return arrays if mesh is None else jax.device_put(arrays, tuple(jax.NamedSharding(mesh, spec) for spec in specs))


def mapped(layer, mesh, **options):
    def local(w, x):
        return jax.lax.pmean(jnp.mean(layer(w, x) ** 2), "d")

    return jax.shard_map(local, mesh=mesh, in_specs=BY_ROWS, out_specs=jax.P(), **options)


def both(f):
    return jax.value_and_grad(f, (0, 1))


def whole(layer):
    return both(lambda w, x: jnp.mean(layer(w, x) ** 2))


def explicit(layer):
    with jax.set_mesh(mesh := mesh_of(AxisType.Explicit)):
        return jax.jit(whole(layer))(*arguments(mesh))


PROGRAMS = {
    "shard_map": lambda layer: jax.jit(both(mapped(layer, mesh_of())))(*arguments()),
    "eager shard_map": lambda layer: both(mapped(layer, mesh_of()))(*arguments()),
    "unchecked shard_map": lambda layer: jax.jit(both(mapped(layer, mesh_of(), check_vma=False)))(*arguments()),
    "half manual": lambda layer: jax.jit(
        both(mapped(layer, mesh_of(shape=(2, 2), names=("d", "m")), axis_names={"d"}))
    )(*arguments()),
    "hessian of shard_map": lambda layer: jax.jit(jax.hessian(mapped(layer, mesh_of())))(*arguments()),
    "rows in shard_map": lambda layer: jax.jit(both(mapped(jax.vmap(layer, (None, 0)), mesh_of())))(*arguments()),
    "pmap": lambda layer: jax.pmap(lambda w, x: jax.lax.pmean(whole(layer)(w, x), "d"), "d", in_axes=(None, 0))(
        arguments()[0], arguments()[1].reshape(4, 2, 2)
    ),
    "sharded jit": lambda layer: jax.jit(whole(layer))(*arguments(mesh_of())),
    "sharded weights": lambda layer: jax.jit(whole(layer))(*arguments(mesh_of(), (jax.P(None, "d"), jax.P()))),
    "sharded eager": lambda layer: whole(layer)(*arguments(mesh_of())),
    "explicit sharding": explicit,
}


@on_four
@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_equals_jax_on_every_device(program, layer):
    for actual, expected in zip(jax.tree.leaves(program(layer)), jax.tree.leaves(program(native)), strict=True):
        for shard in actual.addressable_shards:
            np.testing.assert_allclose(shard.data, np.asarray(expected)[shard.index], rtol=1e-4, atol=1e-6)


@on_four
@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_results_follow_their_operands(layer):
    w, x = arguments()
    assert not layer(w, x).committed and not whole(layer)(w, x)[1][0].committed
    elsewhere = jax.device_put(x, jax.devices()[2])
    assert [each.device for each in (layer(w, elsewhere), *whole(layer)(w, elsewhere)[1])] == [jax.devices()[2]] * 3
    w, x = arguments(mesh_of())
    assert layer(w, x).sharding.device_set == x.sharding.device_set
    assert whole(layer)(w, x)[1][1].sharding.is_equivalent_to(x.sharding, 2)


@on_four
@pytest.mark.parametrize("module", [nn.Dropout(), nn.BatchNorm1d(2)])
@pytest.mark.parametrize("is_seen", [True, False], ids=["at tracing", "on another branch"])
def test_effects_are_refused_and_undone(module, is_seen):
    f = torch_function(lambda x: module(x) if is_seen or x.min() > 1 else x * 1)
    run = jax.jit(jax.shard_map(f, mesh=mesh_of(), in_specs=jax.P("d"), out_specs=jax.P("d")))
    before = torch.get_rng_state()
    with pytest.raises(Exception if not is_seen else NotImplementedError, match="several devices"):
        run(arguments()[1] + 2).block_until_ready()
    assert getattr(module, "num_batches_tracked", 0) == 0 and torch.equal(before, torch.get_rng_state())


@on_four
def test_explicit_state_trains_data_parallel():
    model = torch_function(nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout()))
    parameters, buffers = model.parameters(), model.buffers()
    keys, x = jax.random.split(jax.random.key(0), 4), arguments()[1] ** 2

    def shard_loss(parameters, key, x):
        result, new = model.apply_stateful(parameters, buffers, key, x)
        return (result**3).mean(), new["1.running_mean"]

    def in_parallel(parameters):
        def on_each(parameters, keys, x):
            return jax.lax.pmean(shard_loss(parameters, keys[0], x), "d")

        specs = jax.P(), jax.P("d"), jax.P("d")
        return jax.shard_map(on_each, mesh=mesh_of(), in_specs=specs, out_specs=jax.P())(parameters, keys, x)

    def in_turn(parameters):
        each = jax.vmap(shard_loss, (None, 0, 0))(parameters, keys, x.reshape(4, 2, 2))
        return jax.tree.map(lambda values: values.mean(0), each)

    actual, expected = (jax.jit(jax.grad(f, has_aux=True))(parameters) for f in (in_parallel, in_turn))
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
