"""Joins the layers: gives Tensor its methods, and registers the fast paths unless TENSORFERRY_FAST_PATHS is 0.

Each module through which a user can get a Tensor imports this one.
"""

import os

from tensor import pickling
from tensor.display.text import format_tensor
from tensor.engine.array import Tensor
from tensor.engine.slots import METHODS, Methods
from tensor.fastpaths import table
from tensor.ops import creation, data_types, indexing, manipulation, statistical, writes


def _html(x: Tensor) -> str:
    from tensor.display.html import tensor_html  # only a notebook needs it

    return tensor_html(x)


def _load_numpy_api() -> Methods:
    """Only a program that uses NumPy's functions or methods on Tensors needs their table."""
    from tensor.numpy_api import calls

    METHODS.numpy_function, METHODS.numpy_ufunc = calls.run_function, calls.run_ufunc
    return METHODS


METHODS.numpy_function = lambda *call: _load_numpy_api().numpy_function(*call)
METHODS.numpy_ufunc = lambda *call: _load_numpy_api().numpy_ufunc(*call)
METHODS.astype = data_types.astype
METHODS.to_device = data_types.to_device
METHODS.reshape = manipulation.reshape
METHODS.sum = statistical.sum
METHODS.mean = statistical.mean
METHODS.max = statistical.max
METHODS.min = statistical.min
METHODS.getitem = indexing.getitem
METHODS.assign = writes.assign
METHODS.update = writes.update
METHODS.copy_as_view = writes.copy_as_view
METHODS.stacked = creation.stacked
METHODS.converted_by_ops = creation.converted_by_ops
METHODS.reduce = pickling.reduce_view
METHODS.text = format_tensor
METHODS.html = _html

if os.environ.get("TENSORFERRY_FAST_PATHS") != "0":
    table.register()
