"""Frames and columns arrive exactly, or are refused with the column's name."""

import datetime
import decimal

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
import tensor as xp
from interop.testing import values_of
from tensor.exchange.frameworks import dataframes

pd, pl, pa, pc = map(pytest.importorskip, ["pandas", "polars", "pyarrow", "pyarrow.compute"])
pytestmark = pytest.mark.filterwarnings("ignore:Exporting an unversioned DLPack capsule")

FRAMES = {
    "pandas": pd.DataFrame,
    "nullable pandas": lambda columns: pd.DataFrame({name: pd.array(values) for name, values in columns.items()}),
    "pandas on Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.DataFrame,
    "Arrow": pa.table,
    "Arrow batch": pa.record_batch,
}
COLUMNS = {
    "pandas": lambda values: pd.Series(pd.array(values), name="x"),
    "pandas array": pd.array,
    "pandas index": lambda values: pd.Index(pd.array(values)),
    "categories": pd.Categorical,
    "Polars": lambda values: pl.Series("x", values),
    "Arrow": pa.array,
    "Arrow chunks": lambda values: pa.chunked_array([pa.array(values)[:1], pa.array(values)[1:]]),
    "Arrow runs": lambda values: pc.run_end_encode(pa.array(values)),
    "Arrow dictionary": lambda values: pa.array(values).dictionary_encode(null_encoding="encode"),
    "pandas on an Arrow dictionary": lambda values: pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(values).dictionary_encode(null_encoding="encode"))
    ),
}
SAMPLES = {
    "bool": [True, False],
    "int8": [-128, 7],
    "int32": [2**24 + 1, -1],
    "int64": [3, -(2**53), 2**53 + 1, 2**60, 2**63 - 1],
    "uint64": [5, 2**63, 2**64 - 1],
    "float32": [0.5, -2.0],
    "float64": [0.1, 1e300],
}
each_frame = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
each_column = pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)


@st.composite
def named_columns(draw):
    size, dtypes = draw(st.integers(0, 2)), draw(st.lists(st.sampled_from(list(SAMPLES)), min_size=1, max_size=3))
    return {
        f"{dtype} {position}": np.array([draw(st.sampled_from(SAMPLES[dtype])) for _ in range(size)], dtype)
        for position, dtype in enumerate(dtypes)
    }


def is_held_by_common_dtype(value, dtypes):
    if any(dtype.kind == "f" for dtype in dtypes):
        return float(value) == value
    return value < 2**63 or not any(dtype.kind == "i" for dtype in dtypes)


@each_frame
@settings(max_examples=60)
@given(named_columns(), st.sampled_from(["numpy", "torch", "jax", "tensor"]))
def test_a_frame_arrives_exactly_or_names_the_column_that_cannot(frame, columns, library):
    dtypes = [values.dtype for values in columns.values()]
    misfits = [
        name
        for name, values in columns.items()
        if not all(is_held_by_common_dtype(value, dtypes) for value in values.tolist())
    ]
    convert = getattr(interop, f"to_{library}")
    with jax.enable_x64(True):
        assert (interop.explain(frame(columns), library)[0].status == "refused") == bool(misfits)
        if misfits:
            with pytest.raises(BufferError, match=f"column '{misfits[0]}'"):
                convert(frame(columns))
        else:
            assert values_of(convert(frame(columns))).T.tolist() == [values.tolist() for values in columns.values()]


@each_frame
def test_dtype_casts_each_column_from_its_own(frame, convert):
    ids, size = np.array([2**53 + 1, 4]), 70_001
    assert interop.to_numpy(frame({"id": ids, "x": ids * 0.0}), dtype="int64").tolist() == [[2**53 + 1, 0], [4, 0]]
    columns = {"flag": np.arange(size) % 3 == 0, "count": np.arange(size), "x": np.arange(size) / 7}
    expected = np.stack([values.astype(np.float32) for values in columns.values()], axis=1)
    np.testing.assert_array_equal(values_of(convert(frame(columns), dtype="float32")), expected, strict=True)


@each_frame
@pytest.mark.parametrize("neighbour", [np.int64, np.int8], ids=["one dtype", "two"])
def test_a_refused_cast_names_its_column(frame, neighbour):
    table = frame({"small": np.ones(2, neighbour), "large": np.array([1, 2**40])})
    with pytest.raises(BufferError, match=r"'large'.*x64"):
        interop.to_jax(table)
    with pytest.raises(BufferError, match=r"\['table'\].*'large'.*int16"):
        interop.to_torch({"table": table}, dtype="int16")
    assert "'large'" in interop.explain(table, "torch", dtype="float16")[0].cause


@each_column
@pytest.mark.parametrize("values", [[2**53 + 1, 2], [True, False], [0.5, 2.0]], ids=str)
def test_a_column_arrives_exactly_and_a_gap_is_refused(column, values):
    assert interop.to_torch(column(values)).tolist() == values
    for dtype in (None, "float32"):
        with pytest.raises(BufferError, match="nulls"):
            interop.to_torch({"leaf": column([*values, None])}, dtype=dtype)


@pytest.mark.parametrize("frame", list(FRAMES.values())[1:], ids=list(FRAMES)[1:])
def test_a_gap_in_a_frame_is_named(frame):
    with pytest.raises(BufferError, match=r"'gappy'.*nulls"):
        interop.to_numpy(frame({"whole": [1, 2], "gappy": [1, None]}))


def test_nan_is_a_value_of_a_float_column():
    for frame in (pd.DataFrame, pl.DataFrame, pa.table):
        result = interop.to_numpy(frame({"x": np.array([np.nan]), "n": np.array([1])}))
        np.testing.assert_array_equal(result, [[np.nan, 1]])
    np.testing.assert_array_equal(interop.to_numpy(pd.Series([np.nan, 2], dtype="Sparse[float64]")), [np.nan, 2])


def test_a_gap_in_a_level_of_integers_is_refused():
    with pytest.raises(BufferError, match=r"'id'.*nulls"):
        interop.to_numpy(pd.MultiIndex.from_arrays([[1, 2], [3, None]], names=["day", "id"]))


def test_periods_pass_through_a_nest():
    months = pd.period_range("2020-01", periods=2, freq="M")
    assert interop.to_torch([months])[0] is months


def test_a_copy_by_arrow_or_polars_is_not_called_shared():
    for source in (
        pa.array([True]),
        pa.chunked_array([[1], [2]]),
        pa.array([1]).dictionary_encode(),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.chunked_array([[1], [2]]))),
        pl.Series([True]),
        pl.concat([pl.Series([1]), pl.Series([2])], rechunk=False),
        pl.DataFrame({"a": [1, 2], "b": [3, 4]}),
    ):
        with pytest.raises(xp.CopyRequiredError):
            interop.to_numpy(source, copy=False)


@pytest.mark.parametrize("reads_blocks", [True, False])
def test_pandas_columns_keep_their_order_with_and_without_its_private_blocks(reads_blocks, monkeypatch):
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": [3, 4], "d": [True, False]}).iloc[::-1, [2, 3, 1, 0]]
    assert dataframes._can_read_blocks()
    monkeypatch.setattr(dataframes, "_can_read_blocks", lambda: reads_blocks)
    assert interop.to_numpy(frame).tolist() == [[4, 0, 1.5, 2], [3, 1, 0.5, 1]]


@pytest.mark.parametrize("words", [["a", None], [datetime.date(2020, 1, 1)] * 2], ids=["text", "dates"])
def test_text_and_dates_pass_through_a_nest_unless_numbers_are_beside_them(words):
    for leaf in [make(words) for make in COLUMNS.values()] + [make({"w": words}) for make in FRAMES.values()]:
        assert interop.to_torch([leaf])[0] is leaf
        with pytest.raises(BufferError):
            interop.to_torch(leaf)
    for frame in FRAMES.values():
        with pytest.raises(BufferError, match="'words'"):
            interop.to_torch([frame({"n": [1, 2], "words": words})], dtype="float32")


def test_other_numbers_are_exact_or_refused():
    pairs = pl.Array(pl.Int64, 2)
    assert interop.to_numpy(pl.Series([[1, 2**53 + 1]], dtype=pairs)).tolist() == [[1, 2**53 + 1]]
    for column in (
        pl.Series("x", [[1, None]], dtype=pairs),
        pl.Series("x", [2**100 + 1], dtype=pl.Int128),
        pl.Series("x", [decimal.Decimal("0.1")]),
        pl.Series("x", [{"id": 2**53 + 1, "weight": 0.5}]),
        pl.Series("x", [None]),
        pd.Series([2**100], name="x"),
    ):
        for source in (column, column.to_frame()):
            with pytest.raises(BufferError, match="'x'"):
                interop.to_numpy([source])


def test_names_may_repeat_or_be_absent():
    twice = pa.table([[1], [0.5]], names=["a", "a"])
    for source in (twice, pd.DataFrame([[1, 0.5]], columns=["a", "a"]), pd.MultiIndex.from_tuples([(1, 0.5)])):
        assert interop.to_numpy(source).tolist() == [[1, 0.5]]
    assert interop.to_numpy(pd.DataFrame(index=range(2))).shape == (2, 0)


def test_what_is_one_block_is_shared():
    block = np.ones((2, 4)).T
    sources = [pd.DataFrame(block, copy=False), pd.Series(block[:, 0], copy=False), pl.Series(block[:, 0])]
    for source in [*sources, pl.DataFrame(block), pa.chunked_array([block[:, 0]])]:
        assert np.shares_memory(interop.to_numpy(source, copy=False), block)
    with pytest.raises(xp.CopyRequiredError, match="columns"):
        interop.to_numpy(pd.DataFrame({"n": [1], "x": [0.5]}), copy=False)


def test_explain_finds_the_cure_even_if_a_column_name_has_a_semicolon():
    (row,) = interop.explain(pd.DataFrame({"a; b": pd.array([1, None]), "c": [1, 2]}), to="torch")
    assert (row.cause, row.cure) == ("in column 'a; b': its nulls have no value as numbers", "fill or drop them first")
