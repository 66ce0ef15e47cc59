"""A result behaves like its framework's own arrays in what people do next: save it, move it, shard it."""

import io
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.flax
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
import tensor as xp
from interop.testing import FRAMEWORKS, arrays, assert_same_bits
from tests.isolation import run_isolated

SAVED_DTYPES = ["bool", "uint8", "int32", "float16", "float32"]
KEYWORDS = st.sampled_from([{}, {"copy": True}, {"dtype": "float32"}, {"device": "cpu"}])


def through_a_file(save, load):
    def round_trip(array):
        file = io.BytesIO()
        save(array, file)
        file.seek(0)
        return load(file)

    return round_trip


def through_safetensors(array):
    return safetensors.flax.load(safetensors.flax.save({"array": array}))["array"]


PICKLED = through_a_file(pickle.dump, pickle.load)
ROUND_TRIPS = {
    "numpy": [PICKLED, through_a_file(lambda array, file: np.save(file, array), np.load)],
    "torch": [PICKLED, through_a_file(torch.save, torch.load), lambda tensor: tensor.to("cpu", copy=True)],
    "jax": [PICKLED, through_a_file(lambda array, file: jnp.save(file, array), jnp.load), through_safetensors],
    "tensor": [PICKLED],
}


@settings(max_examples=60)
@given(arrays(FRAMEWORKS, dtype=SAVED_DTYPES, elements="bits"), KEYWORDS)
def test_every_result_survives_its_frameworks_save_and_load(target, array, keywords):
    result = getattr(interop, f"to_{target}")(array, **keywords)
    expected = np.array(interop.to_numpy(array, **keywords))
    for round_trip in ROUND_TRIPS[target]:
        assert_same_bits(round_trip(result), expected)


def test_a_transpose_is_copied_for_jax_and_the_refusal_names_the_cure(either_branch):
    source = torch.arange(24.0).reshape(2, 3, 4).permute(2, 0, 1)
    assert interop.to_torch(interop.to_jax(source), copy=False).is_contiguous()
    with pytest.raises(xp.CopyRequiredError, match=r"transposes.*make it contiguous"):
        interop.to_jax(source, copy=False)


@pytest.mark.parametrize("keywords", [{}, {"copy": True}, {"dtype": "int8"}, {"dtype": "bfloat16"}, {"dtype": "int4"}])
@pytest.mark.parametrize("size", [3, 300_001])
def test_any_byte_but_zero_is_one_true(keywords, size):
    stored = torch.zeros(size, dtype=torch.uint8).numpy()
    stored[[0, -1]] = 2, 255
    for flags in (stored.view(bool), stored.view(bool)[::-1]):
        assert np.asarray(interop.to_jax(flags, **keywords).astype(int)).sum() == 2
    assert not interop.explain(stored.view(bool)).zero_copy
    assert interop.explain(stored.view(bool)[:0]).zero_copy and interop.explain(torch.ones(3) > 0).zero_copy


def test_a_result_is_committed_only_if_a_device_was_named(either_branch):
    source, device = torch.ones(4), jax.devices()[0]
    free, committed = jnp.ones(4), jax.device_put(jnp.ones(4), device)
    for keywords in ({}, {"copy": True}, {"dtype": "float16"}, {"dtype": "int4"}):
        assert not interop.to_jax(source, **keywords).committed
        assert not interop.to_jax(free, **keywords).committed
        assert interop.to_jax(committed, **keywords).committed
        assert interop.to_jax(source, device=device, **keywords).committed
    assert [interop.to_like(source, model).committed for model in (free, committed)] == [False, True]
    assert interop.to_like(free, free) is free and interop.to_jax(free, device="cpu") is free


def test_every_jax_result_moves_between_devices_and_joins_a_sharded_array():
    run_isolated(
        """
        import jax, numpy as np, tests.conftest
        from hypothesis import given, settings
        import interop
        from interop.testing import arrays, assert_same_bits
        from tests.interop.test_results import KEYWORDS, SAVED_DTYPES

        devices = jax.devices()
        replicated = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "d"), jax.P())
        sharded = jax.device_put(np.ones(2, "f"), jax.NamedSharding(replicated.mesh, jax.P("d")))
        computed = jax.jit(lambda array, other: (array.ravel()[::-1], other + 1))

        @settings(max_examples=40)
        @given(arrays(["numpy", "torch"], dtype=SAVED_DTYPES, elements="bits"), KEYWORDS)
        def check(array, keywords):
            result = interop.to_jax(array, **keywords)
            expected = interop.to_numpy(array, **keywords).ravel()[::-1]
            assert_same_bits(computed(jax.device_put(result, devices[1]), 0)[0], expected)
            joined = jax.device_put(result, replicated) if "device" in keywords else result
            assert_same_bits(computed(joined, sharded)[0], expected)

        check()
        moved = interop.to_like(jax.device_put(np.ones(2, "f"), devices[1]), jax.numpy.ones(2))
        assert (moved.device, moved.committed) == (devices[0], False)
        """,
        JAX_NUM_CPU_DEVICES="2",
        JAX_PLATFORMS="cpu",
    )
