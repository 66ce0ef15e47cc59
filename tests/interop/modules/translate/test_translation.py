"""Arguments, snapshots, and JAX's transforms."""

import dataclasses
import functools
import pickle
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

import interop
from tests.interop.modules.translate.comparing import assert_close
from tests.isolation import run_python


@dataclasses.dataclass
class Pair:
    first: object
    second: object


def test_arguments_and_results_are_nests_with_keywords_and_statics():
    def function(batch, *, mode, scale=2):
        return {"pair": Pair(getattr(batch["x"], mode)() * scale, batch["rest"][1]), "shape": batch["x"].shape}

    translated, batch = interop.translate(function), {"x": jnp.arange(3.0), "rest": (None, np.ones(2, np.float32))}
    result = translated(batch, mode="sum")
    assert (result["pair"].first, result["shape"]) == (6, (3,)) and isinstance(result["pair"].second, jax.Array)
    assert translated(batch, mode="max", scale=3)["pair"].first == 6
    assert translated(batch, mode="max", scale=3.5)["pair"].first == 7


def test_each_signature_is_traced_once(capsys):
    translated = interop.translate(lambda x: print("traced") or x.sin().sum())
    for transform in (lambda f: f, jax.jit, jax.grad, jax.hessian):
        transform(translated)(jnp.ones(2))
    jax.vmap(translated)(jnp.ones((5, 2)))
    assert capsys.readouterr().out.count("traced") == 1


def test_a_changed_object_among_the_arguments_is_seen():
    translated, settings = interop.translate(lambda x, settings: x * settings.scale), types.SimpleNamespace(scale=2)
    assert translated(jnp.ones(()), settings) == 2
    settings.scale = 3
    assert translated(jnp.ones(()), settings) == 3


def test_later_changes_to_a_module_never_reach_its_translation():
    module = nn.Sequential(nn.Linear(2, 2), nn.Dropout(), nn.LeakyReLU(0.5)).eval()
    expected, translated = module(-torch.ones(2)).detach(), interop.translate(module)
    module.train()[0].weight.data.zero_()
    module[2].negative_slope = 9
    module.append(nn.Tanh())
    assert_close(translated(-jnp.ones(2)), expected)
    assert_close(translated(-jnp.ones((1, 2)))[0], expected)


@pytest.mark.parametrize("change", [lambda box: box["weight"].data.add_(1), lambda box: box.update(power=3)])
def test_a_changed_closure_keeps_old_signatures_and_refuses_new_ones(change):
    box = {"weight": torch.ones(()), "power": 2}
    translated = interop.translate(lambda x: (x * box["weight"]) ** box["power"])
    assert translated(jnp.array(2.0)) == 4
    change(box)
    assert jax.value_and_grad(translated)(2.0) == (4, 4)
    with pytest.raises(RuntimeError, match="has changed since it was translated"):
        translated(jnp.ones(3))


def test_tracing_leaves_nothing_behind():
    layer, log = nn.Linear(2, 2), []

    def function(x):
        log.append(layer(x))
        layer.last = log[-1]
        layer.last.sum().backward(retain_graph=True)
        return layer.last

    translated = interop.translate(function)
    assert_close(translated(jnp.ones(2)), layer(torch.ones(2)))
    assert log == [] and not hasattr(layer, "last") and layer.weight.grad is None
    translated(jnp.ones((3, 2)))


def test_a_cache_keeps_no_tensor_of_a_trace():
    steps = functools.lru_cache(lambda length: (torch.arange(length),))
    translated = interop.translate(lambda x: x * steps(len(x))[0])
    assert translated(jnp.ones(2)).tolist() == steps(2)[0].tolist() == [0, 1]


def test_the_caches_of_an_op_in_the_closure_are_no_state():
    op = torch.ops.aten.special_entr
    translated = interop.translate(lambda x: op(x))
    assert translated(jnp.ones(1)).tolist() == [0] and translated(jnp.ones(2)).tolist() == [0, 0]


def test_pickling_says_what_to_save():
    with pytest.raises(TypeError, match="save the torch module"):
        pickle.dumps(interop.translate(torch.sin))


def test_torchs_defaults_are_part_of_the_snapshot():
    model = interop.translate(nn.Identity())
    with nn.modules.module.register_module_forward_hook(print), pytest.raises(RuntimeError, match="has changed"):
        model(jnp.ones(2))
    torch.set_default_dtype(torch.bfloat16)
    try:
        with pytest.raises(RuntimeError, match="has changed"):
            model(jnp.ones(2))
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_exported_translation_needs_no_torch(tmp_path):
    pytest.importorskip("flatbuffers")  # JAX serialises with it
    module, x = nn.Sequential(nn.Embedding(5, 3), nn.ELU(), nn.GRU(3, 2)), jnp.arange(4)
    exported = jax.export.export(jax.jit(interop.translate(module)))(x)
    assert "callback" not in exported.mlir_module()
    (tmp_path / "model").write_bytes(exported.serialize(vjp_order=1))
    code = (
        "import jax, sys; model = jax.export.deserialize(bytearray(open(sys.argv[1], 'rb').read()));"
        "print(model.call(jax.numpy.arange(4))[0].sum()); assert 'torch' not in sys.modules"
    )
    finished = run_python("-c", code, str(tmp_path / "model"))
    assert finished.returncode == 0, finished.stderr
    assert_close(float(finished.stdout), module(torch.arange(4))[0].sum())


def test_several_devices():
    finished = run_python("-m", "tests.interop.modules.translate.several_devices")
    assert finished.returncode == 0, finished.stderr
