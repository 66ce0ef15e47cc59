import dataclasses

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from interop import testing
from interop.testing import Descriptor, RawProducer, Recipe, assert_same_bits
from tensor.nests.walk import flatten


@pytest.mark.parametrize(
    ("layout", "values", "strides", "misalignment"),
    [
        ("contiguous", [[1, 2, 3], [4, 5, 6]], (12, 4), 0),
        ("transposed", [[1, 3, 5], [2, 4, 6]], (4, 8), 0),
        ("stepped", [[1, 3, 5], [7, 9, 11]], (24, 8), 0),
        ("sliced", [[1, 2, 3], [5, 6, 7]], (16, 4), 0),
        ("reversed", [[4, 5, 6], [1, 2, 3]], (-12, 4), 12),
        ("broadcast", [[1, 2, 3], [1, 2, 3]], (0, 4), 0),
        ("offset", [[2, 3, 4], [5, 6, 7]], (12, 4), 4),
        ("unaligned", [[1, 2, 3], [4, 5, 6]], (12, 4), 1),
        ("read-only", [[1, 2, 3], [4, 5, 6]], (12, 4), 0),
    ],
)
def test_each_layout_is_what_its_name_says(layout, values, strides, misalignment):
    recipe = Recipe("float32", (2, 3), (layout,))
    array = recipe.build()
    assert (array.tolist(), array.strides, array.ctypes.data % 64) == (values, strides, misalignment)
    assert array.flags.writeable == (layout != "read-only")
    if layout in testing.layout_names("torch"):
        tensor = recipe.build("torch")
        assert (tensor.tolist(), tensor.data_ptr() % 64) == (values, misalignment)
        assert tuple(4 * stride for stride in tensor.stride()) == strides


@pytest.mark.parametrize("framework", testing.FRAMEWORKS)
def test_every_dtype_builds_in_every_layout(framework):
    for dtype in testing.dtype_names(framework):
        for layout in testing.layout_names(framework):
            recipe = Recipe.smallest(dtype, layout)
            array = recipe.build(framework)
            assert str(array.dtype).removeprefix("torch.") == dtype
            assert_same_bits(array, recipe.build())


@pytest.mark.parametrize("framework", testing.FRAMEWORKS)
@settings(max_examples=50)
@given(data=st.data())
def test_a_recipe_gives_the_same_bits_everywhere_and_prints_as_itself(framework, data):
    recipe = data.draw(testing.recipes(framework))
    assert_same_bits(recipe.build(framework), recipe.build())
    assert_same_bits(recipe.descriptor().values(), recipe.build())
    assert eval(repr(recipe)) == recipe


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Recipe("float33"), "float33"),
        (lambda: Recipe(layouts="stepped"), "tuple of names"),
        (lambda: Recipe(layouts=("reversed",)).build("torch"), "cannot be reversed"),
        (lambda: Recipe("float64").build("jax"), "cannot be float64"),
        (lambda: Recipe().build("keras"), "keras"),
    ],
)
def test_what_cannot_be_built_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_examples_shrink_to_the_smallest_that_shows_the_property():
    assert find(testing.recipes(), lambda recipe: min(recipe.build().strides, default=0) < 0) == Recipe(
        layouts=("reversed",)
    )
    assert find(testing.arrays(["numpy", "torch"]), lambda array: 0 in array.shape).shape == (0,)


def drawn(strategy, count):
    examples = []
    settings(max_examples=count, derandomize=True)(given(strategy)(lambda example: examples.append(example)))()
    return examples


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "int64"])
def test_most_numbers_are_ordinary_and_varied(dtype):
    values = np.array(drawn(testing.arrays(dtype=dtype, shape=(4, 8), layout="contiguous"), 50))
    with np.errstate(all="ignore"):
        values = values.real.astype(np.float64).reshape(-1, 32)
    assert ((abs(values) > 0.009) & (abs(values) <= 100)).mean() > 0.75
    assert 0.2 < (values < 0).mean() < 0.6
    assert np.median([len(np.unique(row)) for row in values]) > 16


def test_some_arrays_have_an_extreme_number_by_default():
    floats = testing.arrays(dtype="float32", shape=(4,), layout="contiguous")
    extreme = [not ((abs(array) > 0.009) & (abs(array) <= 100)).all() for array in drawn(floats, 100)]
    assert 0 < np.mean(extreme) < 0.5


@pytest.mark.parametrize("framework", ["numpy", "jax"])
@pytest.mark.parametrize(
    ("dtype", "choices"),
    [
        ("bfloat16", [-0.5, float("inf")]),
        ("complex64", [1 + 2j, 3]),
        ("int4", [-8, 7]),
        ("uint32", [np.uint32(2**32 - 1), 0.0]),
        (None, [0.25, -2.0]),
        (None, [-1, 300]),
        (None, [True]),
    ],
)
def test_every_element_comes_from_the_given_strategy(framework, dtype, choices):
    for array in drawn(testing.arrays(framework, dtype=dtype, elements=st.sampled_from(choices)), 8):
        assert set(testing.values_of(array).astype(complex).ravel().tolist()) <= set(choices)


@pytest.mark.parametrize(
    ("dtype", "elements", "error"),
    [
        ("int8", st.just(128), ValueError),
        ("int8", st.just(0.5), ValueError),
        ("int8", st.just(float("nan")), ValueError),
        ("float16", st.just(1e5), ValueError),
        ("float8_e4m3fn", st.just(float("inf")), ValueError),
        ("float32", st.just(1j), ValueError),
        (None, st.just(2**70), ValueError),
        ("float32", st.just("1"), TypeError),
        ("float32", [1.0], TypeError),
    ],
)
def test_elements_that_the_dtype_cannot_hold_are_refused(dtype, elements, error):
    with pytest.raises(error, match="elements="):
        drawn(testing.arrays(dtype=dtype, elements=elements), 1)


def test_nan_payloads_and_negative_zero_are_drawn():
    def bits(array):
        return array.copy().reshape(-1).view(np.uint32)

    floats = testing.arrays(dtype="float32", shape=(4,), layout="contiguous", elements="bits")
    unshrunk = settings(max_examples=2000, derandomize=True, phases=[Phase.generate])
    assert np.isnan(find(floats, lambda array: 0x7F800001 in bits(array), settings=unshrunk)).any()
    assert np.signbit(find(floats, lambda array: 0x80000000 in bits(array), settings=unshrunk)).any()


@given(testing.nests(st.just(np.ones(1)), max_leaves=5))
def test_nests_keep_to_their_number_of_leaves(nest):
    assert len(flatten(nest)[0]) <= 5


def test_nests_have_tied_leaves():
    nest = find(
        testing.nests(st.builds(np.ones, st.just(1)), max_leaves=2),
        lambda nest: (
            isinstance(nest, list) and len(nest) > 1 and isinstance(nest[0], np.ndarray) and nest[0] is nest[1]
        ),
    )
    assert len(nest) == 2


@given(testing.legal_descriptors(dtype=testing.STANDARD_DTYPES))
def test_numpy_reads_legal_descriptors_as_we_do(descriptor):
    assert_same_bits(np.from_dlpack(RawProducer(descriptor)), descriptor.values())


def test_packed_descriptors_are_little_bit_endian():
    packed = find(
        testing.legal_descriptors(dtype="uint4", shape=(3,), layout="contiguous"), lambda found: not found.flags
    )
    assert packed.data == bytes([0x21, 0x03])
    assert packed.values().tolist() == [1, 2, 3]


@pytest.mark.parametrize("fault", testing.FAULTS)
def test_an_illegal_descriptor_changes_only_what_its_fault_needs(fault):
    descriptor = find(testing.illegal_descriptors(fault), lambda _: True)
    default = dataclasses.asdict(Descriptor())
    assert 1 <= sum(value != default[name] for name, value in dataclasses.asdict(descriptor).items()) <= 2
    assert eval(repr(descriptor)) == descriptor


@settings(max_examples=5)
@given(testing.recipes("torch", dtype="complex128", layout="unaligned"))
def test_torch_gets_no_array_that_crashes_it(recipe):
    assert recipe.build("torch").data_ptr() % 16 == 0


@pytest.mark.parametrize("keywords", [{"dtype": np.float32}, {"shape": 3}, {"shape": (-1,)}])
def test_a_keyword_of_the_wrong_kind_is_told_what_it_takes(keywords):
    with pytest.raises(TypeError, match="or a strategy"):
        find(testing.arrays(**keywords), lambda array: True)
