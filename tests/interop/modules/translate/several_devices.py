"""Data-parallel gradients on four CPU devices, which have to be asked for before JAX starts."""

import functools

import jax
import numpy as np
import pytest
import torch
from jax.experimental import checkify
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from torch import nn

import interop
from tests.interop.modules.translate.comparing import XLA_ERRORS, assert_close


class Model(nn.Module):
    """It has each kind of rule: JAX's, torch's for one op, a 64-bit one, a scan, and perhaps one for the whole."""

    def __init__(self, hook, norm):
        super().__init__()
        self.embedding, self.gru, self.hook, self.norm = nn.Embedding(7, 3), nn.GRU(3, 4, batch_first=True), hook, norm
        self.floor, self.depthwise = nn.Parameter(torch.zeros(4)), nn.Conv1d(5, 5, 3, padding=1, groups=5)

    def forward(self, tokens):
        x = self.norm(self.gru(nn.functional.elu(self.depthwise(self.embedding(tokens + 1))))[0][:, -1])
        x = (torch.maximum(x, self.floor).double() * self.floor.double().exp()).float()
        if self.hook:
            x.register_hook(self.hook)
        return x.square().sum(1)


def check(module, how):
    model, tokens = interop.translate(module), torch.randint(6, (8, 5))
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Explicit if how == "explicit axes" else AxisType.Auto,))

    def loss(parameters, tokens):
        losses, buffers = model.apply_stateful(parameters, model.buffers(), jax.random.key(0), tokens)
        return losses.sum(), buffers

    def summed(parameters, tokens):
        return jax.lax.psum(loss(parameters, tokens)[0], "data"), {}

    step = {
        "jit": jax.grad(loss, has_aux=True),
        "explicit axes": jax.grad(loss, has_aux=True),
        "grad inside": jax.shard_map(jax.grad(loss, has_aux=True), mesh=mesh, in_specs=(P(), P("data")), out_specs=P()),
        "grad outside": jax.grad(
            jax.shard_map(summed, mesh=mesh, in_specs=(P(), P("data")), out_specs=P()), has_aux=True
        ),
    }[how]
    batch = jax.device_put(np.asarray(tokens, np.int32), NamedSharding(mesh, P("data")))
    gradients, buffers = jax.jit(step)(model.parameters(), batch)
    module(tokens).sum().backward()
    for name, weight in module.named_parameters():
        assert_close(gradients[name], weight.grad, name=f"{how}: {name}")
    for name, buffer in module.named_buffers():
        assert_close(buffers[name], buffer, name=name)


CAUSE = r"(?s)out of range for size 3.*torch.ones\(3\)\[i\]"


def lookup(indices):
    return interop.translate(lambda i: torch.ones(3)[i])(indices)


def with_collective(function):
    return lambda i: function(i) + 0 * jax.lax.psum(i, "data")


def check_a_bad_index_that_raises():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,))
    indices = jax.device_put(np.arange(4, dtype=np.int32), NamedSharding(mesh, P("data")))
    by_device = functools.partial(jax.shard_map, mesh=mesh, in_specs=P("data"), out_specs=P("data"))

    def in_a_loop_of_all(i):
        return jax.lax.while_loop(lambda x: x[0] < 2, lambda x: (x[0] + 1, lookup(i)), (0, i * 0.0))[1]

    mapped = [by_device(with_collective(function)) for function in (lookup, in_a_loop_of_all)]
    mapped.append(by_device(with_collective(lookup), check_vma=False))
    # A device that stopped alone would leave the others in one of these sums, and XLA would abort.
    wide = jax.device_put(np.ones((400, 300), np.float32), indices.sharding)
    for function in (lookup, jax.vmap(lookup), *mapped):
        step = jax.jit(lambda i, x, f=function: (f(i).argmax(), [jax.numpy.sin(x * k).sum() for k in range(1, 4)]))
        for _ in range(20):
            with pytest.raises(XLA_ERRORS, match=CAUSE):
                jax.block_until_ready(step(indices, wide))
            assert step(indices % 3, wide)[0] == 0
    with pytest.raises(XLA_ERRORS, match=CAUSE):
        jax.pmap(with_collective(lookup), "data")(np.arange(4, dtype=np.int32)).block_until_ready()
    for function in (lookup, jax.vmap(lookup), by_device(lookup)):
        error, _ = jax.jit(checkify.checkify(function))(indices)
        assert "out of range for size 3" in error.get()
    with jax.set_mesh(jax.make_mesh((4,), ("data",), (AxisType.Explicit,))):
        assert jax.jit(jax.vmap(lookup))(jax.device_put(np.zeros(4, np.int32), P("data"))).all()


def check_a_bad_index_that_cannot_raise():
    mesh, indices = jax.make_mesh((4,), ("data",), (AxisType.Auto,)), np.arange(4, dtype=np.int32)
    by_device = functools.partial(jax.shard_map, mesh=mesh, in_specs=P("data"), out_specs=P("data"))

    @with_collective
    def in_some_devices(i):
        return jax.lax.cond(i[0] > 0, lookup, lambda i: i * 0.0, i)

    for function in (by_device(lookup), by_device(in_some_devices), by_device(in_some_devices, check_vma=False)):
        with pytest.warns(RuntimeWarning, match=CAUSE):
            assert np.isnan(jax.jit(function)(indices)).tolist() == [False, False, False, True]
        with pytest.raises(NotImplementedError, match="cannot raise"):
            jax.jit(lambda i, function=function: function(i) > 0)(indices)
    assert "all_reduce" not in jax.jit(by_device(lookup)).lower(indices).as_text()


def check_the_older_pmap():
    if jax.version.__version_info__ < (0, 9):
        jax.config.update("jax_pmap_shmap_merge", False)
        with pytest.warns(RuntimeWarning, match=CAUSE):
            results = jax.pmap(with_collective(lookup), "data")(np.arange(4, dtype=np.int32))
            assert np.isnan(results).tolist() == [False, False, False, True]


def check_a_mesh_that_is_manual_in_part():
    mesh = jax.make_mesh((2, 2), ("data", "model"), (AxisType.Auto,) * 2)
    in_part = functools.partial(jax.shard_map, mesh=mesh, in_specs=P("data"), out_specs=P("data"), axis_names={"data"})
    for function in (jax.jit(in_part(with_collective(lookup))), jax.jit(lambda i: in_part(abs)(lookup(i)))):
        assert function(np.zeros(4, np.int32)).all()
        with pytest.raises(XLA_ERRORS, match=CAUSE):
            function(np.arange(4, dtype=np.int32)).block_until_ready()
    inner = jax.shard_map(lookup, in_specs=P("model"), out_specs=P("model"), axis_names={"model"})
    assert jax.jit(in_part(with_collective(inner)))(np.zeros(4, np.int32)).all()


def check_a_result_that_all_devices_share():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,))
    both = interop.translate(lambda table, i, x: (table[i].sum(), x * 2))

    def loss(table, i, x):
        shared, doubled = both(table, i, x)
        return shared + jax.lax.psum(doubled.sum(), "data")

    mapped = jax.shard_map(loss, mesh=mesh, in_specs=(P(), P(), P("data")), out_specs=P())
    gradients = jax.jit(jax.grad(mapped, (0, 2)))(np.ones(2, "float32"), np.ones(1, "int32"), np.ones(4, "float32"))
    assert [x.tolist() for x in gradients] == [[0, 1], [2] * 4]


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    torch.manual_seed(0)
    check_a_bad_index_that_raises()
    check_a_bad_index_that_cannot_raise()
    check_a_mesh_that_is_manual_in_part()
    check_a_result_that_all_devices_share()
    check(Model(None, nn.BatchNorm1d(4)), "jit")
    check(Model(None, nn.BatchNorm1d(4)), "explicit axes")
    check(Model(None, nn.Identity()), "grad inside")
    check(Model(lambda gradient: gradient * 2, nn.Identity()), "grad outside")
    check(Model(lambda gradient: gradient.clamp(max=0.1), nn.Identity()), "grad inside")
    check_the_older_pmap()
