import dataclasses

import numpy as np
import pytest
from hypothesis import find, given, settings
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


def test_nan_payloads_and_negative_zero_are_drawn():
    def bits(array):
        return array.copy().reshape(-1).view(np.uint32)

    floats = testing.arrays(dtype="float32", shape=(4,), layout="contiguous")
    assert np.isnan(find(floats, lambda array: 0x7F800001 in bits(array))).any()
    assert np.signbit(find(floats, lambda array: 0x80000000 in bits(array))).any()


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
