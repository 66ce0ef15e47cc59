"""Nests keep their shape."""

import collections
import dataclasses
import functools
import gc
import operator
import types
import weakref
from collections.abc import MutableMapping

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from torch.utils import _pytree

import interop
from interop.testing import Recipe, arrays, assert_same_bits, nests
from tensor.nests.walk import flatten
from tests.isolation import run_isolated


def test_a_state_dict_with_a_tied_unaligned_weight():
    weight = Recipe("float32", (4,), ("offset",)).build("torch")
    state = collections.OrderedDict(z=weight, a=weight.detach(), steps=torch.tensor(7), name="model")
    state._metadata = {"version": 2}
    result = interop.to_jax(state)
    assert (type(result), list(result), result._metadata) == (type(state), list(state), state._metadata)
    assert result["z"] is result["a"]
    assert (result["z"].tolist(), result["steps"].tolist(), result["name"]) == (weight.tolist(), 7, "model")
    assert state["z"] is weight
    report = interop.explain(state)
    assert [(row.path, row.status, row.tied_to) for row in report] == [
        ("['z']", "copied", None),
        ("['a']", "copied", "['z']"),
        ("['steps']", "copied", None),
    ]
    assert (report.zero_copy, report.bytes_shared, report.bytes_copied) == (False, 0, 16 + 4)


def test_other_views_of_one_memory_are_not_tied():
    base = torch.tensor([[1 + 2j, 3], [4, 5]])
    views = [base, base.T, base.conj(), base[0], base[:1], base.real, base.imag, base.conj().imag]
    for result, view in zip(interop.to_numpy(views, copy=True), views, strict=True):
        assert_same_bits(result, view)
    scalars = [np.float32(value) for value in range(20)]
    assert [result.item() for result in interop.to_torch(scalars)] == list(range(20))


@given(nests(arrays(["numpy", "torch", "jax"], dtype=["float32", "int16"], elements="bits")))
def test_any_nest_keeps_its_structure_values_and_ties(nest):
    leaves, structure = flatten(nest)
    results, result_structure = flatten(interop.to_jax(nest, copy=True))
    assert result_structure == structure
    first_results = {}
    for leaf, result in zip(leaves, results, strict=True):
        if leaf is None or isinstance(leaf, str):
            assert result is leaf
        else:
            assert_same_bits(result, leaf)
            assert first_results.setdefault(id(leaf), result) is result or result.size == 0


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: object
    derived: int = dataclasses.field(init=False, default=3)


class Named(MutableMapping):
    def __init__(self, name, items):
        self.name, self.inner = name, dict(items)

    def __getitem__(self, key):
        return self.inner[key]

    def __setitem__(self, key, value):
        self.inner[key] = value

    def __delitem__(self, key):
        del self.inner[key]

    def __iter__(self):
        return iter(self.inner)

    def __len__(self):
        return len(self.inner)


class AttributeDict(dict):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.__dict__ = self


class MirroredDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        vars(self).update(items)


class LookupDict(dict):
    __getattr__ = dict.__getitem__


class Batch(list):
    def __init__(self, first):
        super().__init__([first])


class ForJax:
    def __init__(self, x):
        self.x = x


class ForTorch(ForJax):
    pass


jax.tree_util.register_pytree_node(ForJax, lambda node: ([node.x], None), lambda _, items: ForJax(*items))
_pytree.register_pytree_node(ForTorch, lambda node: ([node.x], None), lambda items, _: ForTorch(*items))


def by_key(nest):
    return nest["x"]


def by_name(nest):
    return nest.x


def by_position(nest):
    return nest[0]


@pytest.mark.parametrize(
    ("make", "get"),
    [
        (lambda x: collections.defaultdict(list, x=x), by_key),
        (lambda x: collections.UserDict(x=x), by_key),
        (lambda x: collections.ChainMap({}, {"x": x}), by_key),
        (lambda x: types.MappingProxyType({"x": x}), by_key),
        (lambda x: Named("name", {"x": x}), by_key),
        (lambda x: AttributeDict({"x": x}), by_name),
        (lambda x: LookupDict(x=x), by_name),
        (lambda x: collections.namedtuple("Point", "x y")(x, 1), by_name),
        (lambda x: torch.return_types.max((x, 1)), by_position),
        (lambda x: collections.deque([x]), by_position),
        (lambda x: collections.UserList([x]), by_position),
        (lambda x: MirroredDict(x=x), by_name),
        (Batch, by_position),
        (Frozen, by_name),
        (ForJax, by_name),
        (ForTorch, by_name),
    ],
)
def test_every_kind_of_container_is_rebuilt_and_left_alone(make, get):
    array = np.ones(2)
    nest = make(array)
    result = interop.to_torch(nest)
    assert type(result) is type(nest)
    assert isinstance(get(result), torch.Tensor)
    assert get(nest) is array


def test_a_dtype_casts_its_own_kind_and_a_mapping_what_it_names():
    nest = [np.ones(1), np.ones(1, "f2"), np.ones(1, int), np.ones(1, bool), np.ones(1, complex)]

    def dtypes(dtype):
        return [array.dtype.name for array in interop.to_numpy(nest, dtype=dtype)]

    assert dtypes("float32") == ["float32", "float32", "int64", "bool", "complex128"]
    assert dtypes("uint8") == ["float64", "float16", "uint8", "bool", "complex128"]
    assert dtypes({"float64": torch.float32}) == ["float32", "float16", "int64", "bool", "complex128"]


def test_an_error_names_the_leaf():
    with pytest.raises(BufferError, match=r"at \['layers'\]\[1\]\.x: JAX has no float64"):
        interop.to_jax({"layers": [None, Frozen(np.ones(1))]})


def test_depth_and_cycles_are_limited():
    nest = np.ones(1)
    for _ in range(200):
        nest = [nest]
    assert len(interop.explain(interop.to_torch(nest))) == 1
    with pytest.raises(ValueError, match="200"):
        interop.to_torch([nest])
    for loop in ({}, collections.UserDict()):
        loop["self"] = loop
        with pytest.raises(ValueError, match="cycle"):
            interop.to_torch(loop)


def test_a_report_prints_copies_first_and_names_as_text():
    text = repr(interop.explain({"fine": torch.ones(2), "\x1b[2J": torch.ones(4)[::2]}))
    assert text.startswith("To jax: 8 B shared, 8 B copied")
    assert "\x1b" not in text
    assert text.index("compact") < text.index("fine")


def test_tied_leaves_keep_their_own_identity_and_protection():
    parameter = torch.nn.Parameter(torch.ones(4))
    result = interop.to_torch([parameter.detach(), parameter, parameter.detach().numpy()], dtype="float32")
    assert [leaf.requires_grad for leaf in result] == [False, True, False]
    array = jax.numpy.ones(4)
    assert [leaf.flags.writeable for leaf in interop.to_numpy([interop.to_torch(array), array])] == [True, False]


def test_keywords_pass_by_the_targets_own_opaque_leaves():
    state = {"weight": jax.numpy.ones(2), "key": jax.random.key(0)}
    for result in (
        interop.to_jax(state, dtype="bfloat16"),
        interop.to_jax(state, device="cpu"),
        interop.to_like(state, state),
    ):
        assert result["key"] is state["key"]
    assert interop.to_numpy([np.array(["text"]), np.ones(1)], dtype="float32")[0].tolist() == ["text"]


def test_an_open_npz_file_becomes_a_dict(tmp_path):
    np.savez(tmp_path / "weights.npz", first=np.ones(2), second=np.zeros(2))
    with np.load(tmp_path / "weights.npz") as archive:
        result = interop.to_torch(archive)
    assert {name: leaf.tolist() for name, leaf in result.items()} == {"first": [1, 1], "second": [0, 0]}


def test_a_cached_property_is_computed_again():
    @dataclasses.dataclass
    class Layer:
        weight: object
        doubled = functools.cached_property(lambda self: self.weight * 2)

    layer = Layer(torch.ones(1))
    assert isinstance(layer.doubled, torch.Tensor)
    assert isinstance(interop.to_numpy(layer).doubled, np.ndarray)


def test_no_leaf_waits_for_the_garbage_collector():
    class Registered:
        def __init__(self, *items):
            self.items = items

    class Opaque:
        pass

    torch.utils._pytree.register_pytree_node(Registered, lambda x: (x.items, None), lambda items, _: Registered(*items))
    leaves = [torch.ones(2), Opaque()]
    watchers = [weakref.ref(leaf) for leaf in leaves]
    gc.disable()
    try:
        interop.to_numpy(Registered(*leaves))
        del leaves
        assert [watcher() for watcher in watchers] == [None, None]
    finally:
        gc.enable()


def test_an_iterator_is_told_to_become_a_container():
    with pytest.raises(TypeError, match=r"generator; pass list\(x\), or dict\(x\)"):
        interop.to_jax(torch.nn.Linear(2, 2).named_parameters())


def test_ties_hold_in_a_wide_nest_of_views_of_one_block():
    block = torch.arange(3000.0)
    views = [block[start : start + length] for start in range(1000) for length in (1, 2, 3)]
    results = interop.to_numpy([*views, *[view[:] for view in views]], copy=True)
    assert [result.tolist() for result in results[:3000]] == [view.tolist() for view in views]
    assert all(first is second for first, second in zip(results[:3000], results[3000:], strict=True))


WITHOUT_NUMBERS = [
    np.array(["a cat"]),
    np.array([b"raw"]),
    np.array(["a cat"], np.dtypes.StringDType()),
    np.array(["a cat", None], object),
    np.zeros(2, "datetime64[D]"),
    np.timedelta64(3, "s"),
    np.zeros(2, jax.dtypes.float0),
]


@pytest.mark.parametrize("keywords", [{}, {"copy": True}, {"copy": False}, {"dtype": "float16"}], ids=str)
def test_text_dates_and_float0_pass_through_a_nest(convert, target, keywords):
    nest = [*WITHOUT_NUMBERS, torch.ones(2)]
    for result in (convert(nest, **keywords), interop.to_like(nest, nest), interop.map_arrays(torch.neg, nest)):
        assert all(map(operator.is_, result, WITHOUT_NUMBERS))
    assert [row.path for row in interop.explain(nest, target, **keywords)] == [f"[{len(WITHOUT_NUMBERS)}]"]


def test_an_abstract_reference_stands_for_jax_arrays():
    def initial():
        return {"w": jax.numpy.ones(2, "bfloat16"), "key": jax.random.key(0), "none": np.zeros(1, jax.dtypes.float0)}

    reference, state = jax.eval_shape(initial), initial() | {"w": torch.ones(2)}
    result = interop.to_like(state, reference)
    assert result["key"] is state["key"] and result["none"] is state["none"]
    for leaf in (result["w"], *(interop.to_like(np.ones(2), each) for each in (reference["w"], result["w"].aval))):
        assert (leaf.dtype, leaf.tolist(), leaf.committed) == ("bfloat16", [1, 1], False)
    placed = jax.ShapeDtypeStruct((2,), "float32", sharding=jax.device_put(0, jax.devices()[0]).sharding)
    assert interop.to_like([np.ones(2)], [placed])[0].committed


def test_a_zarr_group_becomes_a_dict():
    group = pytest.importorskip("zarr").group()
    group["bias"] = np.zeros(1)
    group.create_group("layer")["weight"] = np.ones(2)
    assert interop.map_arrays(torch.Tensor.tolist, interop.to_torch(group)) == {
        "bias": [0],
        "layer": {"weight": [1, 1]},
    }


def test_an_object_that_only_hides_arrays_is_refused(convert):
    @dataclasses.dataclass
    class Store:
        path: str

        def keys(self):
            return ["weight"]

        def __getitem__(self, key):
            return np.ones(2)

    for hider in (
        Store("here"),
        Frozen(torch.nn.Sequential(torch.nn.Linear(1, 1))),
        Frozen(types.SimpleNamespace(x=np.ones(1))),
    ):
        with pytest.raises(TypeError, match="holds its arrays"):
            convert(hider)
    for plain in ({}, {"name": "x"}, collections.OrderedDict(rate=0.1), Frozen(np.tanh), Frozen(torch.nn.ReLU())):
        assert convert(plain) == plain
    settings = Frozen([np.random.default_rng(0), jax.make_mesh((1,), ("x",)), np.float32(0.1).dtype])
    assert convert(settings) == settings


def test_map_arrays_steps_a_tied_weight_once(convert):
    weight = torch.ones(4)
    weights = {"in": convert(weight), "out": convert(weight.detach()), "part": convert(weight[:2]), "name": "model"}
    gradients = {"name": None, "part": np.full(2, 3), "out": np.full(4, 2), "in": np.full(4, 2)}
    result = interop.map_arrays(lambda array, gradient: [len(array), gradient[0]], weights, gradients)
    assert result == {"in": [4, 2], "out": [4, 2], "part": [2, 3], "name": "model"}
    assert result["in"] is result["out"]
    for unequal in (np.full(4, 5), None):
        with pytest.raises(ValueError, match=r"\['in'\] and \['out'\] are tied"):
            interop.map_arrays(pytest.fail, weights, gradients | {"out": unequal})
    with pytest.raises(ValueError, match=r"\['part'\]"):
        interop.map_arrays(pytest.fail, weights, {"in": 0, "out": 0, "name": 0})


def test_map_arrays_keeps_apart_what_only_shares_bytes():
    parameter = torch.nn.Parameter(torch.ones(2))
    results = interop.map_arrays(
        lambda x: x * 2, [parameter, parameter.detach(), parameter.detach().numpy(), parameter]
    )
    assert [getattr(leaf, "requires_grad", None) for leaf in results] == [True, False, None, True]
    assert results[0] is results[3]
    assert jax.grad(lambda x: sum(interop.map_arrays(jax.numpy.square, [x, x, 2 * x])))(1.0) == 12
    assert interop.map_arrays(np.add, np.ones(1), 2).tolist() == [3]


def test_map_arrays_refuses_unequal_numbers_for_a_tied_weight():
    weight = np.ones(1)
    assert interop.map_arrays(lambda _, name: name, [weight, weight], ["in", "out"]) == ["in", "in"]
    for rates in ([0.1, 0.2], [True, False], [0.1, None]):
        with pytest.raises(ValueError, match="are tied"):
            interop.map_arrays(pytest.fail, [weight, weight], rates)
    with pytest.raises(ValueError, match="are tied"):
        jax.jit(lambda x: interop.map_arrays(pytest.fail, [x, x], [x, 2 * x]))(1.0)


def test_a_jax_array_is_not_tied_to_its_replicated_twin():
    program = """
        import jax, interop
        jax.config.update("jax_num_cpu_devices", 2)
        single = jax.numpy.ones(16)
        nest = [single, jax.device_put(single, jax.NamedSharding(jax.make_mesh((2,), ("d",)), jax.P()))]
        for result in (interop.map_arrays(jax.numpy.negative, nest), interop.to_jax(nest, dtype="float16")):
            print(*[array.sharding.num_devices for array in result], end=" ")
    """
    assert run_isolated(program) == "1 2 1 2"
