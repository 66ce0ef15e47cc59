"""`interop.to`, `to_like` and `explain` with real libraries that have no framework of their own."""

import gc
import importlib
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import interop
import tensor
from interop.testing import LAYOUTS, RawProducer, Recipe, assert_same_bits, dtype_names
from tensor import CopyRequiredError
from tensor.core.dtypes import DTYPES
from tests.isolation import run_isolated

INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
REALS = INTEGERS | {"float32", "float64"}
COMPLEX = {"complex64", "complex128"}
PLAIN = {"contiguous", "0-d", "empty"}
STRIDED = PLAIN | {"transposed", "stepped", "sliced", "broadcast", "offset"}


class Expected(NamedTuple):
    dtypes: set[str]
    shared_layouts: set[str]


LIBRARIES = {
    "array_api_strict": Expected(REALS | COMPLEX | {"bool"}, STRIDED | {"read-only"}),
    "mlx": Expected(REALS | {"bool", "float16", "bfloat16", "complex64"}, {"empty"}),
    "pyarrow": Expected(REALS | {"float16"}, STRIDED | {"read-only"}),
    "tensorflow": Expected(REALS | COMPLEX | {"bool", "float16", "bfloat16"}, PLAIN | {"read-only"}),
    "tvm_ffi": Expected({name for name in dtype_names() if not DTYPES[name].is_subbyte}, STRIDED),
    "warp": Expected(REALS | {"bool", "float16", "bfloat16"}, STRIDED),
}


@pytest.fixture(params=LIBRARIES)
def library(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture
def pa():
    return pytest.importorskip("pyarrow")


def package_of(array):
    return type(array).__module__.partition(".")[0]


def test_a_dtype_arrives_as_itself_or_is_refused_with_a_cure_that_works(library):
    for dtype in dtype_names():
        source = Recipe(dtype, (2, 3)).build()
        [row] = interop.explain(source, library)
        if dtype in LIBRARIES[library].dtypes:
            assert row.status != "refused"
            assert_same_bits(interop.to(source, library), source)
            continue
        with pytest.raises(BufferError, match=dtype) as refusal:
            interop.to(source, library)
        assert (row.status, f"{row.cause}; {row.cure}") == ("refused", str(refusal.value))
        if row.cure.startswith("pass dtype="):
            cure = row.cure.split("'")[1]
            assert tensor.dlpack.describe(interop.to(source, library, dtype=cure)).dtype.name == cure


@pytest.mark.parametrize("copy", [None, True, False])
def test_each_layout_is_shared_or_copied_as_explained(library, copy):
    for layout in set(LAYOUTS) - ({"0-d"} if library == "warp" else set()):
        source = Recipe.smallest("float32", layout).build()
        [row] = interop.explain(source, library, copy=copy)
        is_shared = layout in LIBRARIES[library].shared_layouts and copy is not True
        assert row.status == ("shared" if is_shared else "refused" if copy is False else "copied"), layout
        if row.status == "refused":
            with pytest.raises(CopyRequiredError):
                interop.to(source, library, copy=copy)
            continue
        result = interop.to(source, library, copy=copy)
        assert package_of(result) == library
        assert_same_bits(result, source)
        assert interop.shares_memory(result, source) == (is_shared and source.size > 0), layout


def test_an_offset_is_followed_and_the_memory_is_released_once(library):
    producer = RawProducer(data=bytes(64) + np.float32([1, 2]).tobytes(), shape=(2,), byte_offset=64)
    result = interop.to(producer, library)
    assert producer.deleter_calls == (library == "mlx")
    assert interop.to_numpy(result).tolist() == [1, 2]
    del result
    gc.collect(1)
    assert producer.deleter_calls == 1


def test_a_nest_keeps_its_shape_and_ties(library):
    weight = torch.nn.Parameter(torch.ones(2, 3))
    own = interop.to(np.float32([1]), library)
    nest = {"a": weight, "b": [weight.detach(), jnp.arange(3), tensor.ones(2)], "own": own, "name": np.array(["x"])}
    result = interop.to(nest, importlib.import_module(library))
    assert result["a"] is result["b"][0] and result["own"] is own and result["name"] is nest["name"]
    for converted, source in zip(result["b"], nest["b"], strict=True):
        assert package_of(converted) == library
        assert_same_bits(converted, source)
    assert [row.tied_to for row in interop.explain(nest, library)][1] == interop.explain(nest, library)[0].path


def test_casts_are_checked_and_take_the_library_s_dtypes(library):
    small = interop.to(np.int8([1]), library)
    own_dtype = small.type if library == "pyarrow" else small.dtype
    assert_same_bits(interop.to(np.arange(3), library, dtype=own_dtype), np.int8([0, 1, 2]))
    assert interop.to(small, library, dtype="int8") is small
    assert not interop.shares_memory(interop.to(small, library, copy=True), small)
    with pytest.raises(BufferError, match=r"at \['n'\]: cannot cast int64 to int8"):
        interop.to({"n": np.array([300])}, library, dtype="int8")


def test_to_like_takes_library_and_dtype(library):
    references = {"w": interop.to(np.float64([0]), library), "n": torch.zeros(1, dtype=torch.int8)}
    result = interop.to_like({"w": torch.tensor([0.5]), "n": interop.to(np.arange(2), library)}, references)
    assert type(result["w"]) is type(references["w"]) and result["n"].dtype == torch.int8
    assert_same_bits(result["w"], np.float64([0.5]))
    assert not interop.shares_memory(interop.to_like(references, references, copy=True)["w"], references["w"])


def test_lazy_values_and_odd_bools_are_resolved(library):
    assert_same_bits(interop.to(torch.tensor([1 + 2j]).conj().imag, library), np.float32([-2]))
    assert_same_bits(interop.to(np.array([1, 2], ">i4"), library), np.int32([1, 2]))
    if "bool" in LIBRARIES[library].dtypes:
        odd = torch.tensor([0, 2, 255], dtype=torch.uint8).numpy().view(bool)
        assert interop.to_numpy(interop.to(odd, library)).view(np.uint8).tolist() == [0, 1, 1]


def test_a_copy_on_write_tensor_is_explained_as_it_converts(library):
    read_only = Recipe(layouts=("read-only",)).build()
    lent = interop.to_torch(read_only)
    [row] = interop.explain(lent, library)
    result = interop.to(lent, library)
    assert (row.status == "shared") == interop.shares_memory(result, lent)
    assert not interop.shares_memory(result, read_only)


def test_tensorflow_computes_on_what_it_gets_and_never_writes_to_it(tf):
    unaligned = Recipe(shape=(64,), layouts=("offset",)).build()
    assert np.array_equal(interop.to(unaligned, tf) * 2, unaligned * 2)  # shared, it would abort the process
    read_only = Recipe(shape=(64,), layouts=("read-only",)).build()
    variable = tf.Variable(interop.to(read_only, tf, copy=False))
    variable.assign_add(tf.ones(64))
    tf.function(lambda x: -x)(interop.to(read_only, tf))
    assert (read_only[0], variable[0]) == (1, 2)
    assert interop.to_like(np.ones(2), variable).dtype == tf.float32


def test_mlx_keeps_float64_which_its_from_dlpack_narrows():
    mx = pytest.importorskip("mlx.core")
    source = np.array([1e300, 0.1])
    assert mx.from_dlpack(source).dtype == mx.float32
    assert interop.to(source, mx).tolist() == [1e300, 0.1]
    with pytest.raises(BufferError, match=r"mlx has no complex128 .*turned complex128 into complex64.*'complex64'"):
        interop.to(source.astype(complex), mx)


def test_warp_cannot_write_to_read_only_memory_and_names_the_ranks_it_lacks():
    wp = pytest.importorskip("warp")
    source = np.frombuffer(bytes(8), np.float32)
    interop.to(source, wp).fill_(1)
    assert source.tolist() == [0, 0]
    for shape in [(), (1, 1, 1, 1, 2)]:
        assert interop.explain(np.ones(shape), wp)[0].status == "refused"
        with pytest.raises(BufferError, match=r"warp takes no array of shape .*; reshape it first"):
            interop.to(np.ones(shape), wp)


def test_warp_gets_no_stride_that_its_kernels_would_wrap():
    wp = pytest.importorskip("warp")
    wide = np.zeros((2, 2**29), np.float32)  # its pages are never touched
    wide[1, 0] = 5
    column = interop.to(wide[:, 0], wp)
    assert (column.strides, column.numpy().tolist()) == ((4,), [0, 5])
    assert interop.shares_memory(interop.to(wide[1:], wp), wide)
    assert interop.explain(wide, wp)[0].status == "refused"
    with pytest.raises(BufferError, match="takes no rows of over 2147483647 bytes"):
        interop.to(wide, wp)


def test_arrow_is_not_given_the_shapes_that_crash_it(pa):
    program = """
        import interop, numpy as np, pyarrow as pa
        for shape in [(), (0,), (0, 3)]:
            print(interop.explain(np.ones(shape), pa.FixedShapeTensorArray)[0].cause)
    """
    assert run_isolated(program).count("takes no array of shape") == 3


def test_arrow_has_a_class_for_each_kind_of_result(pa):
    values = np.arange(6.0)
    assert type(interop.to(values, "arrow")) is type(interop.to(pa.array(values), pa)) is pa.Tensor
    column = interop.to(values, pa.Array, copy=False)
    assert column == pa.array(values) and interop.to(column, pa.Array) is column
    assert interop.to_like(values[::2], pa.array([1], pa.int8())) == pa.array([0, 2, 4], pa.int8())
    assert_same_bits(interop.to(values.reshape(2, 3), pa.FixedShapeTensorArray), values.reshape(2, 3))
    with pytest.raises(BufferError, match=r"takes no array of shape \(2, 3\)"):
        interop.to(values.reshape(2, 3), pa.Array)
    with pytest.raises(TypeError, match="has from_dlpack, not ChunkedArray"):
        interop.to_like(values, pa.chunked_array([[1.0]]))
