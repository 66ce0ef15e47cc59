"""`compare`, and the command that calls it."""

import dataclasses
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import save_file

import interop
import tensor as xp
from interop.command import main
from interop.testing import Recipe, dtype_names
from tensor.host import blocks
from tests.displays import normal, port, text_of, weights
from tests.isolation import run_isolated

# An old hypothesis warns about its own generator, in whichever test is the first to use it.
pytestmark = pytest.mark.filterwarnings("error", "ignore:It looks like `register_random`")


@settings(max_examples=150, deadline=None)
@given(st.data(), arrays.array_shapes(min_dims=0, min_side=0), st.booleans())
def test_any_pair_agrees_with_numpy(data, shape, equal_nan):
    a, b = (data.draw(arrays.arrays(st.sampled_from(["f2", "f4", "i4", "c8"]), shape)) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_SIZE", 8)
        found = interop.compare(np.array(a, order="F"), b, rtol=0.125, atol=0.5, equal_nan=equal_nan)
        assert text_of(found)
    with np.errstate(all="ignore"):
        a, b, (row,) = a.astype(complex), b.astype(complex), found
        is_finite = np.isfinite(a) & np.isfinite(b)
        errors = np.where(is_finite, abs(a - b), 0)
        relative = np.where(is_finite & (b != 0), errors / abs(b), 0)
        is_close = np.where(is_finite, errors <= 0.5 + abs(b) / 8, (a == b) | (np.isnan(a) & np.isnan(b) & equal_nan))
    assert found.close == is_close.all()
    if row.status != "transposed":
        assert (row.mismatches, row.nans) == ((~is_close).sum(), (np.isnan(a).sum(), np.isnan(b).sum()))
        for error, at, expected in ((*row[5:7], errors), (*row[7:9], relative)):
            assert error == pytest.approx(expected.max(initial=0), rel=1e-12)
            assert expected[at] == pytest.approx(error, rel=1e-12) if error else at is None


def test_one_wrong_value_among_many_is_found():
    a = normal(700, 900)
    b = np.asfortranarray(a)
    a[345, 678] += 0.5
    (row,) = interop.compare(torch.from_numpy(a), b)
    assert (row.mismatches, row.absolute_at, row.relative_at) == (1, (345, 678), (345, 678))
    assert row.values == (a[345, 678], b[345, 678])


@pytest.mark.parametrize("dtype", dtype_names())
def test_every_dtype(dtype):
    values = Recipe(dtype, (4, 6)).build()
    assert interop.compare(values, values.copy())[0].status == "equal"
    assert text_of(found := interop.compare(values, np.full((4, 6), -77.0))) and not found.close


def test_the_usual_mistakes_of_a_port_come_worst_first():
    found = interop.compare(port(), weights())
    assert [(row.path, row.status) for row in found.worst_first()] == [
        ("['extra']", "only in a"),
        ("['steps']", "only in b"),
        ("['fc']['weight']", "transposed"),
        ("['embed']", "different"),
        ("['gate']", "different"),
        ("['norm']", "close"),
        ("['fc']['bias']", "equal"),
        ("['head']", "equal"),
    ]
    assert not found and found._repr_html_().count('alt="heat map"') == 2
    for shown in (repr(found), text_of(found)):
        assert "b is the transpose of a" in shown and "at [123, 45]; 1 NaN in a" in shown
        assert "3,072 of 9,216 exceed rtol=0.0001, atol=1e-05" in shown


def test_transposes_of_square_matrices_and_of_kernels():
    square, kernel = normal(5, 5), normal(8, 4, 3, 3)
    assert interop.compare(square, square.T)[0].axes == (1, 0)
    assert interop.compare(kernel, kernel.transpose(2, 3, 1, 0))[0].axes == (2, 3, 1, 0)
    assert interop.compare(kernel, kernel.reshape(3, 3, 4, 8))[0].status == "other shape"


def test_tolerances_follow_the_coarser_dtype():
    x = normal(1000).astype(float)
    assert interop.compare(interop.to_torch(x, dtype="bfloat16"), x) and interop.compare(
        jnp.asarray(x, "f4") * 1.00001, x
    )
    assert not interop.compare(x * 1.00001, x) and not interop.compare(jnp.asarray(x * 1.001, "f4"), x)
    assert interop.compare(x * 1.001, x, rtol=0.01) and not interop.compare(np.array(10**6 + 1), np.array(10**6))
    with pytest.raises(ValueError, match="rtol is a finite number"):
        interop.compare(x, x, rtol=np.nan)


@pytest.mark.parametrize(
    ("a", "b"), [(2**63 - 1, 2**63 - 2), (-(2**63), 1 - 2**63), (2**63, 2**63 - 1), (2**60 + 1, 2.0**60)]
)
def test_large_integers_keep_their_last_bit(a, b):
    assert interop.compare(np.array([a]), np.array([b]), rtol=0)[0][4:6] == (1, 1)


def test_a_float_beside_a_negative_integer_keeps_its_last_bit():
    assert interop.compare(np.array([-1 - 2**-52]), np.array([-1]), rtol=0, atol=0)[0][4:6] == (1, 2**-52)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2", "i8", "c8"])
@pytest.mark.parametrize("size", [5, 2**20 + 1])
def test_another_byte_order(dtype, size):
    native = (np.arange(size) % 100).astype(dtype)
    swapped = native.astype(native.dtype.newbyteorder())
    assert interop.compare(swapped, native)[0].status == "equal" and not interop.compare(swapped, swapped * 0)
    assert not interop.compare(swapped, (native * 2).astype(swapped.dtype))
    assert interop.summary(swapped)[0][5:] == interop.summary(native)[0][5:]


def test_large_float4_pairs():
    pairs = torch.randint(256, (1025, 1025), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    values = interop.to_numpy(pairs).astype("f4")
    values[7, 9] = 100
    (row,) = interop.compare(pairs, values)
    assert (row.mismatches, row.absolute_at, row.values[0]) == (1, (7, 9), interop.to_numpy(pairs)[7, 9])


def test_a_large_array_on_an_explicit_mesh():
    run_isolated("""
        import interop, jax, numpy as np

        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))
        for spec in (jax.P("x"), jax.P(None, "x"), jax.P()):
            values = np.random.default_rng(0).random((1030, 1100), np.float32)
            sharded = jax.device_put(values.copy(), jax.NamedSharding(mesh, spec))
            assert interop.compare(sharded, values.T)[0].axes == (1, 0)
            values[600, 700] += 1
            (row,) = interop.compare(sharded, values)
            assert (row.mismatches, row.absolute_at) == (1, (600, 700))
    """)


def test_tiny_values_are_said_to_be_close_only_by_atol():
    x = normal(10)
    assert "close only by atol" in repr(interop.compare(x * 1e-6, x * -1e-6))
    assert "atol" not in repr(interop.compare(x * 1e-6, x * 1.00001e-6)) + repr(interop.compare(x, x + 1e-6))


def test_an_error_that_overflows_is_not_close():
    assert interop.compare(np.array([1.7e308]), np.array([-1.7e308]))[0][4:6] == (1, np.inf)


def test_paths_match_across_kinds_of_container():
    layer = dataclasses.make_dataclass("Layer", ["weight", "bias"])
    module = torch.nn.Sequential(torch.nn.Linear(2, 2))
    nested = [layer(interop.to_jax(module[0].weight.detach()), xp.from_dlpack(module[0].bias.detach()))]
    assert interop.compare(dict(module.named_parameters()), nested).close
    ambiguous = {"a.b": np.ones(1), "a": {"b": np.ones(1)}}
    assert not interop.compare(ambiguous, dataclasses.make_dataclass("A", ["a"])({"b": np.ones(1)})).close
    assert interop.compare(ambiguous, ambiguous).close


def test_leaves_that_are_no_arrays():
    a = {"rate": 0.1, "name": "x", "none": None, "key": jax.random.key(0), "words": np.array(["a", "b"])}
    assert interop.compare(a, a | {"rate": jnp.float32(0.1)}).close
    changes = {"rate": 0.2, "name": "y", "none": np.ones(2), "key": jax.random.key(1), "words": np.array(["a", "c"])}
    assert [row.status for row in interop.compare(a, changes)] == ["different"] * 5
    meta = torch.empty(2, device="meta")
    assert interop.compare(meta, meta)[0].status == "unreadable" and not interop.compare(meta, meta).close


def test_models_of_jax_match_a_state_dict():
    eqx, nnx = pytest.importorskip("equinox"), pytest.importorskip("flax.nnx", exc_type=ImportError)
    layer = eqx.tree_at(lambda layer: layer.weight, eqx.nn.Linear(2, 2, False, key=jax.random.key(0)), jnp.eye(2))
    assert interop.compare({"fc": layer, "activation": jax.nn.relu}, {"fc.weight": torch.eye(2)})
    assert not interop.compare({"fc": layer}, {"fc.weight": torch.eye(2), "fc.bias": torch.zeros(2)})
    variables = {"fc": {"kernel": nnx.Param(jnp.eye(2))}}
    assert interop.compare(variables, {"fc.kernel": torch.eye(2)})
    assert not interop.compare({"fc": {"value": jnp.eye(2)}}, {"fc": torch.eye(2)})


def test_objects_are_compared_by_equality_unless_they_hold_arrays():
    state = np.random.default_rng(0).bit_generator.state  # with integers of 128 bits
    assert interop.compare(state, np.random.default_rng(0).bit_generator.state)
    assert not interop.compare(state, np.random.default_rng(1).bit_generator.state)
    assert not interop.compare([b"a\0"], [b"a"])
    holder = types.SimpleNamespace(weight=np.ones(2))
    assert interop.compare([holder], [holder]) and not interop.compare([torch.nn.Linear(1, 1)], [])
    assert interop.compare([holder], [types.SimpleNamespace(weight=np.ones(2))])[0].status == "unreadable"


def test_arrays_that_will_not_even_describe_themselves():
    deleted, ragged = jnp.ones(2), [torch.ones(2), torch.ones(3)]
    deleted.delete()
    with warnings.catch_warnings(action="ignore"):  # that they are a prototype
        nest = [torch.nested.nested_tensor(ragged, layout=layout) for layout in (torch.strided, torch.jagged)]
    nest += [
        deleted,
        torch.nn.UninitializedParameter(),
        Recipe("complex128", (50,), ("unaligned",)).build("torch").conj(),
    ]
    assert "5 unreadable" in repr(interop.compare(nest, nest)) and "5 unreadable" in repr(interop.summary(nest))


def test_the_command(tmp_path, capsys):
    a, b, folder = tmp_path / "a.safetensors", tmp_path / "b.safetensors", str(tmp_path)
    save_file({"w": np.ones(3, "f4"), "\x1b[2J": np.ones(1)}, a)
    save_file({"w": np.array([1, 1, 1.5], "f2"), "\x1b[2J": np.ones(1)}, b)
    assert main(["compare", str(a), str(b)]) == 1
    assert "a has 1 and b 1.5 at [2]" in (shown := capsys.readouterr().out) and "\x1b" not in shown
    assert main(["compare", str(a), str(b), "--atol", "0.5"]) == 0
    for arguments, cause in (([folder, folder], "several files have"), ([folder, folder, "--rtol=-1"], "at least 0")):
        with pytest.raises(SystemExit):
            main(["compare", *arguments])
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize("file", ["2_Dense/model.safetensors", "value_head.safetensors"])
def test_the_command_reads_all_of_a_folder(tmp_path, capsys, file):
    for side, value in (("a", 1.0), ("b", 2.0)):
        (tmp_path / side / "2_Dense").mkdir(parents=True)
        (tmp_path / side / "model.safetensors.index.json").write_text('{"weight_map": {"w": "1.safetensors"}}')
        save_file({"w": np.ones(1)}, tmp_path / side / "1.safetensors")
        save_file({"w": np.full(1, value)}, tmp_path / side / file)
    assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b")]) == 1
    assert "1 different, 1 equal" in capsys.readouterr().out
    assert main(["compare", *[str(tmp_path / side / "model.safetensors.index.json") for side in "ab"]]) == 0


@pytest.mark.parametrize("bits", [np.uint32(0x7F800001), np.uint64(0x7FF0000000000001)])
def test_a_signalling_nan_beside_an_integer_gives_no_warning(bits):
    with np.errstate(all="raise"):
        row = interop.compare(np.array([bits]).view(f"f{bits.itemsize}"), np.ones(1, np.int64))[0]
    assert (row.mismatches, row.nans) == (1, (1, 0))
