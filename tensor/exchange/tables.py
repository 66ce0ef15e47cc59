"""An array whose columns have names, and perhaps dtypes and blocks of their own."""

from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.tensor.core.abi import DL_CPU, DLDevice
from cython.cimports.tensor.core.dtypes import as_dtype, dtype_from_numpy
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.view import DEFERRED
from cython.cimports.tensor.host.copying import cast_into, copy_into, empty_view, surely_fits

from tensor.core.dtypes import DType
from tensor.core.errors import cast_refusal, in_column, refusal
from tensor.core.view import Deferred, View
from tensor.exchange import causes
from tensor.host.losses import find_loss

cnp.import_array()
_BLOCK_BYTES = 1 << 18  # of a row-major result, which stay in the cache while each column is written to them
_FEWEST_ROWS = 1024  # in a block, so that the calls cost little beside the copying


@cython.cclass
class Table(Deferred):
    """A frame or a column. If it is one block, `columns` is None and it is that block's view, deferred or not.

    Otherwise `columns` has an ndarray for each, and `join_columns` takes the place of `resolve`.
    """

    if TYPE_CHECKING:
        names: list[Any]
        columns: list[Any] | None


@cython.cfunc
def in_one_block(block: View, names: list) -> Table:
    table: Table = Table.__new__(Table)
    table.alias(block)
    table.names = names
    if block.flags & DEFERRED:
        deferred: Deferred = cython.cast(Deferred, block)
        table.cause, table.resolve, table.identity = deferred.cause, deferred.resolve, deferred.identity
    return table


@cython.cfunc
def of_columns(source: Any, columns: list, names: list, origin: str) -> Table:
    table: Table = Table.__new__(Table)
    table.set_shape((len(columns[0]), len(columns)))
    dtypes = {column.dtype for column in columns}
    common = np.result_type(*dtypes)
    if common.kind == "f" and all([dtype.kind in "biu" for dtype in dtypes]):  # NumPy's answer to uint64 with a sign
        common = np.dtype(np.int64)
    table.element_type = as_dtype(common)
    table.dl.dtype, table.dl.device = table.element_type.dl, DLDevice(device_type=DL_CPU, device_id=0)
    table.held_memory = foreign_memory(source, origin)
    table.flags, table.cause, table.identity = DEFERRED, causes.COLUMNS, id(source)
    table.names, table.columns = names, columns
    return table


@cython.cfunc
def check_columns(table: Table, dtype: DType, is_asked: cython.bint) -> cython.int:
    """Refuses, by its name, the first column that would not survive a cast to `dtype`."""
    columns = table.columns
    if columns is None:
        block: View = table.resolve() if table.flags & DEFERRED else table
        columns = [block.ndarray()] if len(table.names) == 1 else list(block.ndarray().T)
    for name, column in zip(table.names, columns, strict=True):
        values: View = _view_of(column)
        if not is_asked:
            _require_exact(column, dtype, name)
        if values.element_type is not dtype and not surely_fits(values, dtype):
            loss = find_loss(column, values.element_type, dtype)
            if loss is not None:
                is_narrowing = not is_asked and dtype is not table.element_type
                raise in_column(cast_refusal(values.dtype.name, dtype.name, loss, is_narrowing), name)
    return 0


@cython.cfunc
def join_columns(table: Table, dtype: DType, is_asked: cython.bint, in_row_major: cython.bint) -> View:
    """A private view of the columns side by side, each cast straight from its own dtype."""
    row_count, column_count = table.extents()
    joined: View = empty_view((row_count, column_count), dtype)
    block_rows = max(_BLOCK_BYTES // (column_count * dtype.itemsize), _FEWEST_ROWS)
    if not in_row_major:
        block_rows = max(row_count, 1)
        joined.dl.strides[0], joined.dl.strides[1] = 1, block_rows
    targets = joined.ndarray()
    is_sure: cython.bint = True
    for start in range(0, row_count, block_rows):
        rows = slice(start, start + block_rows)
        for position in range(column_count):
            source: View = _view_of(table.columns[position][rows])  # type: ignore[index]
            if source.element_type is dtype:
                copy_into(_view_of(targets[rows, position]), source)
            else:
                is_sure &= cast_into(_view_of(targets[rows, position]), source, True)
    if not is_sure or not is_asked:
        check_columns(table, dtype, is_asked)
    return joined


@cython.cfunc
def _view_of(array: cnp.ndarray) -> View:
    view: View = View.__new__(View)
    view.describe_ndarray(array, dtype_from_numpy(array.descr))
    view.array = array
    return view


def _require_exact(column: Any, dtype: DType, name: Any) -> None:
    """Refuses an integer that promotion would round. Only those of 64 bits can be wider than the promoted float."""
    if column.dtype.kind not in "iu" or column.itemsize < 8 or not dtype.kind.endswith("floating"):
        return
    if not column.size or max(-int(column.min()), int(column.max())) <= 2**53:
        return
    rounded = column.astype(np.float64)
    rounded[rounded >= float(np.iinfo(column.dtype).max)] = 0  # it was rounded up, out of the integers' range
    misfits = column[rounded.astype(column.dtype) != column]
    if misfits.size:
        problem = f"the integer {misfits[0]} would be rounded in {dtype}, which the other columns need"
        raise in_column(refusal(problem, "convert it apart from them, or pass dtype= to allow that"), name)
