"""What a Tensor needs from the layers above the engine. `tensor.wiring` fills this in before any Tensor exists."""

from collections.abc import Callable
from types import ModuleType
from typing import Any


class Methods:
    namespace: ModuleType  # filled in by the package itself

    astype: Callable[..., Any]
    to_device: Callable[..., Any]
    reshape: Callable[..., Any]
    sum: Callable[..., Any]
    mean: Callable[..., Any]
    max: Callable[..., Any]
    min: Callable[..., Any]
    getitem: Callable[..., Any]
    assign: Callable[..., Any]
    update: Callable[..., Any]  # `x += other` and the like
    copy_as_view: Callable[..., Any]  # a copy that stands for one of NumPy's views
    stacked: Callable[..., Any]  # a Tensor from lists that hold Tensors
    converted_by_ops: Callable[..., Any]  # a copy or a cast that recorders and traces can follow
    numpy_function: Callable[..., Any]  # runs a function of NumPy's in our ops
    numpy_ufunc: Callable[..., Any]
    reduce: Callable[..., Any]  # for pickle
    text: Callable[..., str]
    html: Callable[..., str]


METHODS = Methods()
