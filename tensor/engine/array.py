"""The array type. Its methods pass the work on, to a primitive by its name or to a function in `slots`."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.tensor.core.abi import DL_CPU
from cython.cimports.tensor.core.dtypes import dtype_from_numpy
from cython.cimports.tensor.core.view import TRACED
from cython.cimports.tensor.engine.axes import as_shape, has_ellipsis, is_basic_index
from cython.cimports.tensor.engine.kinds import COMPLEX, REAL, kind_of
from cython.cimports.tensor.engine.numpy_calls import as_numpy_gives, run_function, run_in_ops, run_ufunc
from cython.cimports.tensor.engine.operators import primitive_named, scalar_if_0d
from cython.cimports.tensor.engine.recording import current_trace, is_recorded
from cython.cimports.tensor.exchange.conversion import convert_array
from cython.cimports.tensor.exchange.frameworks.registry import framework_named
from cython.cimports.tensor.exchange.plan import make_request
from cython.cimports.tensor.host.packing import host_values

from tensor.core.dtypes import DType
from tensor.core.view import View
from tensor.engine import foreign
from tensor.engine.axes import ONE_ARRAY
from tensor.engine.borrowed_names import Missing, numpy_method
from tensor.engine.operators import Arithmetic
from tensor.engine.recording import note_values_taken, traced_by, would_lose_gradient
from tensor.engine.slots import METHODS

cnp.import_array()

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


@cython.cclass
class Tensor(Arithmetic):
    """An array that shares memory with NumPy, PyTorch and JAX. Make one with `asarray` or `from_dlpack`.

    >>> import tensor as xp
    >>> x = xp.asarray([[1.0, 2.0], [3.0, 4.0]])
    >>> (x @ x.T)[0].tolist()
    [5.0, 11.0]
    """

    if TYPE_CHECKING:
        _key: Any  # how recorders know the present value; None until one follows it
        _base: Any  # for a view, the Tensor that its chain of views starts from
        _viewed_by: Any  # for a view that has no address to tell where it is, the primitive and arguments that made it
        _views: Any  # for a base, weak references to its views
        _view_index: Any  # for a base, what `tensor.engine.overlaps` knows of where those are

    def __init__(self) -> None:
        raise TypeError("make a Tensor with tensor.asarray or tensor.from_dlpack")

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_tracked(self) -> cython.bint:
        return self._key is not None and is_recorded(self._key)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return run_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: tuple, keywords: dict) -> Any:
        return run_function(function, types, arguments, keywords)

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return foreign.run_torch_function(function, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"api_version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}")
        return METHODS.namespace

    def to_device(self, device: Any, /, *, stream: Any = None) -> Tensor:
        """This array on `device`: itself if it is there already, and otherwise a copy."""
        if stream is not None:
            raise ValueError("to_device takes no stream: the copy is ordered on the current one")
        return _like(self, METHODS.to_device(self, device))

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix. As in NumPy, that of a vector or a scalar is a view of it as it is."""
        if self.dl.ndim > 2:
            raise ValueError(f".T takes at most 2 dimensions, not {self.dl.ndim}; use .mT, or .transpose() for NumPy's")
        return self if self._is_scalar else primitive_named("permute_dims").apply((self, (1, 0)[2 - self.dl.ndim :]))

    @property
    def mT(self) -> Tensor:
        """The transpose of each matrix in a stack."""
        ndim: cython.int = self.dl.ndim
        if ndim < 2:
            raise ValueError(f"a matrix transpose needs at least 2 dimensions, not {ndim}")
        axes = (1, 0) if ndim == 2 else (*range(ndim - 2), ndim - 1, ndim - 2)
        return primitive_named("permute_dims").apply((self, axes))

    @property
    def real(self) -> Tensor:
        """The real part: the Tensor itself unless it is complex, and then read-only."""
        if kind_of(self.element_type) != COMPLEX:
            return self
        return _like(self, METHODS.copy_as_view(self, primitive_named("real")))

    @property
    def imag(self) -> Tensor:
        """The imaginary part, which is read-only."""
        return run_in_ops(np.imag, (self,), {})

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        """`tensor.reshape`, with the shape as one tuple or as separate integers."""
        if len(shape) == 1 and type(shape[0]) is not int:
            shape = as_shape(shape[0])
        if order != "C":
            return run_in_ops(np.reshape, (self, shape, order), {"copy": copy})
        if copy is None:
            return _like(self, primitive_named("reshape").apply((self, as_shape(shape))))
        return _like(self, METHODS.reshape(self, shape, copy=copy))

    def astype(self, dtype: Any, /, *, copy: bool = True) -> Tensor:
        """`tensor.astype`."""
        return _like(self, METHODS.astype(self, dtype, copy=copy))

    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, **others: Any) -> Tensor:
        """`numpy.sum`, in Tensors."""
        if others or out is not None:
            return _in_numpys_way(np.sum, (self, axis, dtype, out), keepdims, others)
        return scalar_if_0d(METHODS.sum(self, axis=axis, dtype=dtype, keepdims=keepdims))

    def mean(
        self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, **others: Any
    ) -> Tensor:
        """`numpy.mean`, in Tensors."""
        if others or out is not None:
            return _in_numpys_way(np.mean, (self, axis, dtype, out), keepdims, others)
        return scalar_if_0d(METHODS.mean(self if dtype is None else self.astype(dtype), axis=axis, keepdims=keepdims))

    def max(self, axis: Any = None, out: Any = None, keepdims: Any = False, **others: Any) -> Tensor:
        """`numpy.max`, in Tensors."""
        if others or out is not None:
            return _in_numpys_way(np.max, (self, axis, out), keepdims, others)
        return scalar_if_0d(METHODS.max(self, axis=axis, keepdims=keepdims))

    def min(self, axis: Any = None, out: Any = None, keepdims: Any = False, **others: Any) -> Tensor:
        """`numpy.min`, in Tensors."""
        if others or out is not None:
            return _in_numpys_way(np.min, (self, axis, out), keepdims, others)
        return scalar_if_0d(METHODS.min(self, axis=axis, keepdims=keepdims))

    def copy(self, order: str = "C") -> Tensor:
        """A copy that passes gradients on, row-major unless `order` says otherwise."""
        return _like(self, METHODS.numpy_function(np.copy, (self, order), {}))

    def flatten(self, order: str = "C") -> Tensor:
        """A copy of the elements as a vector."""
        if order == "C":
            return self.reshape(-1, copy=True)
        return run_in_ops(np.ravel, (self, order), {}).copy()

    def transpose(self, *axes: Any) -> Tensor:
        """A view with the axes in the given order, as one tuple or as separate integers, or else in reverse."""
        return run_in_ops(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def conj(self) -> Tensor:
        """The complex conjugate: the Tensor itself unless it is complex."""
        return self if kind_of(self.element_type) != COMPLEX else scalar_if_0d(primitive_named("conj").apply((self,)))

    conjugate = conj
    all = numpy_method(np.all)
    any = numpy_method(np.any)
    argmax = numpy_method(np.argmax)
    argmin = numpy_method(np.argmin)
    argsort = numpy_method(np.argsort)
    clip = numpy_method(np.clip)
    cumprod = numpy_method(np.cumprod)
    cumsum = numpy_method(np.cumsum)
    diagonal = numpy_method(np.diagonal)
    dot = numpy_method(np.dot)
    nonzero = numpy_method(np.nonzero)
    prod = numpy_method(np.prod)
    ravel = numpy_method(np.ravel)
    repeat = numpy_method(np.repeat)
    round = numpy_method(np.round)
    squeeze = numpy_method(np.squeeze)
    std = numpy_method(np.std)
    swapaxes = numpy_method(np.swapaxes)
    take = numpy_method(np.take)
    trace = numpy_method(np.trace)
    var = numpy_method(np.var)

    at = Missing("at")
    backward = Missing("backward")
    clone = Missing("clone")
    contiguous = Missing("contiguous")
    cpu = Missing("cpu")
    cuda = Missing("cuda")
    detach = Missing("detach")
    dim = Missing("dim")
    fill = Missing("fill")
    flat = Missing("flat")
    grad = Missing("grad")
    numel = Missing("numel")
    numpy = Missing("numpy")
    permute = Missing("permute")
    requires_grad = Missing("requires_grad")
    requires_grad_ = Missing("requires_grad_")
    sort = Missing("sort")
    to = Missing("to")
    unsqueeze = Missing("unsqueeze")
    view = Missing("view")

    def __dir__(self) -> list[str]:
        return [name for name in dir(Tensor) if type(vars(Tensor).get(name)) is not Missing]

    def tolist(self) -> Any:
        """The values as nested lists of Python scalars, which carry no gradient."""
        if self._key is not None:
            note_values_taken(self)
        return values_of(self).tolist()

    def item(self) -> Any:
        """The one element as a Python scalar, which carries no gradient."""
        if self.count() != 1:
            raise ValueError(f"only an array of one element is a scalar, and this one has shape {self.shape}")
        if self._key is not None:
            note_values_taken(self)
        values: cnp.ndarray = values_of(self)
        return cnp.PyArray_GETITEM(values, cnp.PyArray_DATA(values)) if cnp.PyArray_SIZE(values) == 1 else values.item()

    def __copy__(self) -> Tensor:
        if self.flags & TRACED or self._key is not None or current_trace() is not None:
            return _like(self, primitive_named("astype").apply((self, self.element_type)))
        ours = framework_named("tensor")
        return _like(self, convert_array(self, ours, ours, make_request(None, None, True, False)))

    def __deepcopy__(self, _memo: Any) -> Tensor:
        return self.__copy__()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self._untracked_item())

    def __complex__(self) -> complex:
        return complex(self._untracked_item())

    def _untracked_item(self) -> Any:
        # `math.sin(x)` and `ndarray[0] = x` come through here, and would drop the gradient without a word.
        if self.is_tracked() and would_lose_gradient(self._key):
            raise TypeError(
                "a Python number cannot carry the gradient that is being taken through this Tensor; "
                "compute with tensor's functions, or call .item() to take the value alone"
            )
        return self.item()

    def __index__(self) -> int:
        if self.dl.ndim or not self.element_type.kind.endswith("integer"):
            raise TypeError(f"only a 0-d integer array is an index, not {self.dtype} of shape {self.shape}")
        return operator.index(self.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item()) if ndigits is None else self.round(ndigits)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __len__(self) -> int:
        if not self.dl.ndim:
            raise TypeError("a 0-d array has no length")
        return self.dl.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        part: Tensor
        if is_basic_index(index):
            part = primitive_named("slice").apply((self, index))
        elif type(index) is Tensor and kind_of(cython.cast(Tensor, index).element_type) < REAL:
            part = primitive_named("gather").apply((self, index, ONE_ARRAY))
        elif isinstance(index, np.integer):
            part = primitive_named("slice").apply((self, int(index)))
        else:
            part = METHODS.getitem(self, index)
        return part if part.dl.ndim or has_ellipsis(index) else scalar_if_0d(part)

    def __setitem__(self, index: Any, values: Any) -> None:
        METHODS.assign(self, index, values)


@cython.ccall
def values_of(x: Tensor) -> cnp.ndarray:
    """The values of `x`, wherever it is, for us to read at once. They must never reach a user."""
    if x.flags & TRACED:
        if hasattr(x.array, "why_no_values"):  # it is batched
            raise TypeError(x.array.why_no_values)
        raise TypeError(
            f"the values of this Tensor ({x.dtype}, shape {x.shape}) are not known while autodiff.jit traces, so "
            "Python cannot branch on them or convert them; use tensor.where, or make the argument static"
        )
    if current_trace() is not None:
        current_trace().note_values_read(x)
    if x.dl.device.device_type != DL_CPU:
        x = convert_values(x, device="cpu")
    return host_values(x)


def convert_values(x: Tensor, dtype: Any = None, device: Any = None, copy: Any = None) -> Tensor:
    """A conversion of `x` that no recorder or trace follows."""
    ours = framework_named("tensor")
    with traced_by(None):
        return convert_array(tensor_on(x), ours, ours, make_request(dtype, device, copy, False))


@cython.cfunc
def _in_numpys_way(function: Any, arguments: tuple, keepdims: Any, others: dict) -> Any:
    """A reduction that has arguments which only NumPy's takes. `np.sum(x)` calls `x.sum(out=None)`."""
    return run_in_ops(function, arguments, {"keepdims": keepdims, **others})


@cython.cfunc
def _like(x: Tensor, result: Any) -> Any:
    """The result of a method that gives a scalar for a scalar, and an array for an array."""
    return as_numpy_gives(result, True, (), None) if x._is_scalar else result


@cython.cfunc
def tensor_on(view: View) -> Tensor:
    """A new Tensor that shows what `view` shows."""
    result: Tensor = Tensor.__new__(Tensor)
    result.alias(view)
    return result


@cython.ccall
def tensor_of_ndarray(array: cnp.ndarray) -> Tensor:
    """A Tensor on an ndarray that nobody else holds."""
    dtype: DType = dtype_from_numpy(array.descr)
    if dtype is None:
        raise TypeError(f"a Tensor cannot hold {np.dtype(array.descr)}")
    result: Tensor = Tensor.__new__(Tensor)
    result.describe_ndarray(array, dtype)
    result.array = array
    return result
