"""The frames and columns of pandas, Polars and Arrow, through narwhals.

Their own `__array__` rounds integers beside floats, and turns an integer column with a gap into floats. So it is asked
only for what has one dtype and no gap.
"""

import functools
import importlib
import math
import sys
from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.core.view import DEFERRED
from cython.cimports.tensor.exchange.frameworks.numpy import already_copied, read_array_like
from cython.cimports.tensor.exchange.tables import in_one_block, of_columns

from tensor.core.errors import NotNumericError, cause_of, in_column, refusal
from tensor.core.view import Deferred, View
from tensor.exchange import causes


def read_table(source: Any, library: str) -> View:
    """A Table of the frame or column, or a BufferError with the name of a column."""
    if library == "pandas":
        source = _as_pandas_table(source)
        names = source.columns.tolist() if source.ndim == 2 else [source.name]
        dtypes = _dtypes_of(source) if source.ndim == 2 else {source.dtype}
        if all([_is_numpy_number(dtype) for dtype in dtypes]):  # then it has no nulls
            if len(dtypes) <= 1:
                return in_one_block(read_array_like(source, library), names)
            return of_columns(source, _arrays_of(source), names, library)
    import narwhals  # only now, since it takes longer to import than we do

    if library == "pandas":
        native = source.set_axis(range(len(names)), axis=1) if source.ndim == 2 else source  # its names may repeat
    elif library == "pyarrow":
        names, native = _as_arrow_table(source)
    else:
        names, native = source.columns if hasattr(source, "columns") else [source.name or None], source
    table = narwhals.from_native(native, eager_only=True, allow_series=True)
    if isinstance(table, narwhals.Series):
        return in_one_block(_marked_if_copied(_read_column(table, names[0], library), source, library), names)
    if not names:
        return read_array_like(np.empty((len(table), 0)), library)
    if library == "polars" and _is_uniform(table):
        return in_one_block(_marked_if_copied(read_array_like(source, library), source, library), names)
    return of_columns(source, _values_of_columns(table, names, library), names, library)


def _as_pandas_table(source: Any) -> Any:
    pandas = sys.modules["pandas"]
    if isinstance(source, pandas.MultiIndex):
        # `to_frame` would turn a level of integers that has a gap into floats.
        levels = [
            pandas.Categorical.from_codes(codes, level) if level.dtype.kind in "biu" else source.get_level_values(place)
            for place, (codes, level) in enumerate(zip(source.codes, source.levels, strict=True))
        ]
        names = [place if name is None else name for place, name in enumerate(source.names)]
        return pandas.DataFrame(dict(enumerate(levels))).set_axis(names, axis=1)
    return source if isinstance(source, (pandas.DataFrame, pandas.Series)) else pandas.Series(source, copy=False)


def _dtypes_of(frame: Any) -> set[Any]:
    return {block.dtype for block in frame._mgr.blocks} if _can_read_blocks() else set(frame.dtypes.tolist())


def _arrays_of(frame: Any) -> list[Any]:
    return frame._mgr.column_arrays if _can_read_blocks() else [column.to_numpy() for _, column in frame.items()]


@functools.cache
def _can_read_blocks() -> bool:
    """Whether pandas' private blocks are as we expect. A Series for each column would be most of a small conversion."""
    try:
        blocks = sys.modules["pandas"].DataFrame({"a": [1], "b": [0.5], "c": [2]}).iloc[:, ::-1]._mgr
        columns = [(array.dtype.kind, array.tolist()) for array in blocks.column_arrays]
        kinds = {block.dtype.kind for block in blocks.blocks}
        return columns == [("i", [2]), ("f", [0.5]), ("i", [1])] and kinds == {"i", "f"}
    except Exception:  # private names can change in any way
        return False


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.char in "?bhilqBHILQefdFD" and dtype.isnative


def _as_arrow_table(source: Any) -> tuple[list[Any], Any]:
    """The names of the columns, and the source in a form that narwhals takes."""
    pyarrow = sys.modules["pyarrow"]
    if not hasattr(source, "column_names"):
        return [None], _decoded(pyarrow.chunked_array([source]) if isinstance(source, pyarrow.Array) else source)
    columns = {str(position): _decoded(column) for position, column in enumerate(source.columns)}
    return source.column_names, pyarrow.table(columns)


def _decoded(column: Any) -> Any:
    """Arrow does not count the nulls among the values of a dictionary or of runs."""
    types = sys.modules["pyarrow"].types
    if types.is_run_end_encoded(column.type):
        return importlib.import_module("pyarrow.compute").run_end_decode(column)
    return column.cast(column.type.value_type) if types.is_dictionary(column.type) else column


def _marked_if_copied(view: View, source: Any, library: str) -> View:
    """NumPy does not own the copies that Arrow and Polars make, so `read_array_like` takes them for shared."""
    if not view.flags & DEFERRED and view.count() and _is_in_pieces(view, source, library):
        return already_copied(view, causes.PRODUCER_COPIED, source)
    return view


def _is_in_pieces(view: View, column: Any, library: str) -> bool:
    """Whether the source is chunked, encoded, bit-packed or in separate columns."""
    if library == "polars":  # it lets only a copy be written to
        return not view.readonly or column.n_chunks() > 1
    if library == "pandas":
        if not hasattr(column.dtype, "pyarrow_dtype"):
            return False
        column = column.array.__arrow_array__()
    types = sys.modules["pyarrow"].types
    is_encoded = (
        types.is_boolean(column.type) or types.is_dictionary(column.type) or types.is_run_end_encoded(column.type)
    )
    return is_encoded or getattr(column, "num_chunks", 1) > 1


def _is_uniform(frame: Any) -> bool:
    """Whether a Polars frame can be asked for all its values at once, which it may then share."""
    dtype, *others = set(frame.schema.dtypes())
    return not others and _is_plain(dtype) and not any(frame.to_native().null_count().row(0))


def _is_plain(dtype: Any) -> bool:
    """Whether NumPy has this dtype of narwhals."""
    return dtype.is_float() or dtype.is_boolean() or (dtype.is_integer() and not type(dtype).__name__.endswith("128"))


def _values_of_columns(frame: Any, names: list[Any], library: str) -> list[Any]:
    columns, not_numeric = [], []
    for name, column in zip(names, frame.iter_columns(), strict=True):
        try:
            view: View = _read_column(column, name, library)
        except NotNumericError as error:
            not_numeric.append(error)
            continue
        if view.dl.ndim != 1:
            raise in_column(refusal("it holds arrays, not numbers", "convert it apart from the others"), name)
        if view.flags & DEFERRED:
            view = cython.cast(Deferred, view).resolve()
        columns.append(view.ndarray_on(view.memory()))
    if not_numeric:  # a nest may skip the frame only if it has no numbers at all
        raise refusal(*cause_of(not_numeric[0])) if columns else not_numeric[0]
    return columns


def _read_column(column: Any, name: Any, library: str) -> View:
    if library == "pandas" and hasattr(column.to_native().dtype, "pyarrow_dtype"):
        chunks = _decoded(column.to_native().array.__arrow_array__())
        return _read_column(sys.modules["narwhals"].from_native(chunks, series_only=True), name, "pyarrow")
    try:
        is_plain = _is_plain(column.dtype)
        if not is_plain:
            _refuse_unreadable(column.dtype)
        if not _has_gaps(column, library):
            return read_array_like(column.to_native(), library)
        if not is_plain:  # whether categories are text shows only in their values
            read_array_like(column.filter(~column.is_null()).to_native(), library)
        raise refusal("its nulls have no value as numbers", "fill or drop them first")
    except BufferError as error:
        raise in_column(error, name) from error.__cause__


def _refuse_unreadable(dtype: Any) -> None:
    """Refuses the dtypes that would reach NumPy as objects, or as other numbers."""
    narwhals = sys.modules["narwhals"]
    while isinstance(dtype, (narwhals.Array, narwhals.List)):
        dtype = dtype.inner
    if dtype.is_temporal() or dtype in (narwhals.String, narwhals.Binary):
        raise refusal(f"DLPack has no {dtype} arrays", "encode it as numbers, or leave it out", NotNumericError)
    if (dtype.is_numeric() or dtype.is_nested()) and not _is_plain(dtype):
        raise refusal(f"DLPack has no {dtype} arrays", "cast it to integers or floats first")


def _has_gaps(column: Any, library: str) -> bool:
    native = column.to_native()
    if library == "pandas":  # in one of NumPy's floats, NaN is a value
        stored = native.dtype.subtype if isinstance(native.dtype, sys.modules["pandas"].SparseDtype) else None
        is_float = stored is not None and stored.kind in "fc"
        return not isinstance(native.dtype, np.dtype) and not is_float and bool(column.null_count())
    if column.null_count():
        return True
    shape = getattr(native.dtype, "shape", None) if library == "polars" else None  # of a column of arrays
    return shape is not None and bool(native.reshape((len(native) * math.prod(shape),)).null_count())
