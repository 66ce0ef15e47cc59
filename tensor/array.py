"""The array type. Its operators and methods only name ops; `tensor.engine.dispatch` runs them."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.cpython.weakref import PyWeakref_NewRef
from cython.cimports.tensor.dlpack.dtypes import dtype_from_numpy
from cython.cimports.tensor.engine.axes import as_shape
from cython.cimports.tensor.engine.kinds import REAL, kind_of
from cython.cimports.tensor.engine.recording import is_recorded
from cython.cimports.tensor.view import TRACED

import tensor  # the ops import this module, so it looks them up when they are called
from tensor.dlpack.dtypes import DType
from tensor.engine.axes import ONE_ARRAY
from tensor.producer import Producer
from tensor.view import View

cnp.import_array()

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
PRIMITIVES = cython.declare(dict, {})  # by name


def all_primitives() -> dict[str, Any]:
    """Every primitive, by name. Each enters itself when it is made."""
    return PRIMITIVES


@cython.cclass
class Operator:
    """What a Tensor needs of a primitive, declared here so that operators reach it by a C call."""

    @cython.cfunc
    def apply(self, arguments: tuple) -> Any:
        raise NotImplementedError

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def update(self, x: Tensor, other: Any) -> cython.bint:
        """Does `x = self(x, other)` in one pass over the memory of `x`, or returns False having done nothing."""
        return False


@cython.cclass
class Tensor(Producer):
    """An array that shares memory with NumPy, PyTorch and JAX. Make one with `asarray` or `from_dlpack`."""

    if TYPE_CHECKING:
        _key: Any  # how recorders know the present value; None until one follows it
        _viewed_by: Any  # for a view, the primitive and the arguments that made it
        _family: Any  # weak references to a base and to all its views, which share this list

    def __init__(self) -> None:
        raise TypeError("make a Tensor with tensor.asarray or tensor.from_dlpack")

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_tracked(self) -> cython.bint:
        return self._key is not None and is_recorded(self._key)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return tensor.engine.foreign.run_ufunc(ufunc, method, inputs, keywords)

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return tensor.engine.foreign.run_torch_function(function, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"api_version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}")
        return tensor

    def to_device(self, device: Any, /, *, stream: Any = None) -> Tensor:
        """This array on `device`: itself if it is there already, and otherwise a copy."""
        if stream is not None:
            raise ValueError("to_device takes no stream: the copy is ordered on the current one")
        return tensor.ops.casting.to_device(self, device)

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix."""
        if self.dl.ndim != 2:
            raise ValueError(f".T needs 2 dimensions, not {self.dl.ndim}; use .mT or permute_dims")
        return _operator("permute_dims").apply((self, (1, 0)))

    @property
    def mT(self) -> Tensor:
        """The transpose of each matrix in a stack."""
        ndim: cython.int = self.dl.ndim
        if ndim < 2:
            raise ValueError(f"a matrix transpose needs at least 2 dimensions, not {ndim}")
        axes = (1, 0) if ndim == 2 else (*range(ndim - 2), ndim - 1, ndim - 2)
        return _operator("permute_dims").apply((self, axes))

    def reshape(self, *shape: Any, copy: bool | None = None) -> Tensor:
        """`tensor.reshape`, with the shape as one tuple or as separate integers."""
        if len(shape) == 1 and type(shape[0]) is not int:
            shape = as_shape(shape[0])
        if copy is None:
            return _operator("reshape").apply((self, as_shape(shape)))
        return tensor.ops.shapes.reshape(self, shape, copy=copy)

    def astype(self, dtype: Any, /, *, copy: bool = True) -> Tensor:
        """`tensor.astype`."""
        return tensor.ops.casting.astype(self, dtype, copy=copy)

    def sum(self, axis: Any = None, *, dtype: Any = None, keepdims: bool = False, out: Any = None) -> Tensor:
        """`tensor.sum`."""
        _refuse_out(out)
        return tensor.ops.reductions.sum(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(self, axis: Any = None, *, dtype: Any = None, keepdims: bool = False, out: Any = None) -> Tensor:
        """`tensor.mean`."""
        _refuse_out(out)
        return tensor.ops.reductions.mean(self if dtype is None else self.astype(dtype), axis=axis, keepdims=keepdims)

    def max(self, axis: Any = None, *, keepdims: bool = False, out: Any = None) -> Tensor:
        """`tensor.max`."""
        _refuse_out(out)
        return tensor.ops.reductions.max(self, axis=axis, keepdims=keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False, out: Any = None) -> Tensor:
        """`tensor.min`."""
        _refuse_out(out)
        return tensor.ops.reductions.min(self, axis=axis, keepdims=keepdims)

    def tolist(self) -> Any:
        """The values as nested lists of Python scalars, which carry no gradient."""
        return tensor.engine.backends.host_values(self).tolist()

    def item(self) -> Any:
        """The one element as a Python scalar, which carries no gradient."""
        if self.count() != 1:
            raise ValueError(f"only an array of one element is a scalar, and this one has shape {self.shape}")
        return tensor.engine.backends.host_values(self).item()

    def __copy__(self) -> Tensor:
        if self.flags & TRACED or self.is_tracked():
            return _operator("astype").apply((self, self.element_type))
        return tensor.exchange.import_array(self, copy=True)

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
        if self.is_tracked():
            raise TypeError(
                "a Python number cannot carry the gradient that is being taken through this Tensor; "
                "compute with tensor's functions, or call .item() to take the value alone"
            )
        return self.item()

    def __index__(self) -> int:
        if self.dl.ndim or not self.element_type.kind.endswith("integer"):
            raise TypeError(f"only a 0-d integer array is an index, not {self.dtype} of shape {self.shape}")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __len__(self) -> int:
        if not self.dl.ndim:
            raise TypeError("a 0-d array has no length")
        return self.dl.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        if is_basic_index(index):
            return _operator("slice").apply((self, index))
        if type(index) is Tensor and kind_of(cython.cast(Tensor, index).element_type) < REAL:
            return _operator("gather").apply((self, index, ONE_ARRAY))
        return tensor.ops.indexing.getitem(self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        tensor.ops.writes.assign(self, index, values)

    def __matmul__(self, other: Any) -> Tensor:
        return _operate("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return _operate("matmul", other, self)

    def __imatmul__(self, other: Any) -> Tensor:
        return _update("matmul", self, other)

    def __add__(self, other: Any) -> Tensor:
        return _operate("add", self, other)

    def __radd__(self, other: Any) -> Tensor:
        return _operate("add", other, self)

    def __iadd__(self, other: Any) -> Tensor:
        return _update("add", self, other)

    def __sub__(self, other: Any) -> Tensor:
        return _operate("subtract", self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return _operate("subtract", other, self)

    def __isub__(self, other: Any) -> Tensor:
        return _update("subtract", self, other)

    def __mul__(self, other: Any) -> Tensor:
        return _operate("multiply", self, other)

    def __rmul__(self, other: Any) -> Tensor:
        return _operate("multiply", other, self)

    def __imul__(self, other: Any) -> Tensor:
        return _update("multiply", self, other)

    def __truediv__(self, other: Any) -> Tensor:
        return _operate("divide", self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return _operate("divide", other, self)

    def __itruediv__(self, other: Any) -> Tensor:
        return _update("divide", self, other)

    def __floordiv__(self, other: Any) -> Tensor:
        return _operate("floor_divide", self, other)

    def __rfloordiv__(self, other: Any) -> Tensor:
        return _operate("floor_divide", other, self)

    def __ifloordiv__(self, other: Any) -> Tensor:
        return _update("floor_divide", self, other)

    def __mod__(self, other: Any) -> Tensor:
        return _operate("remainder", self, other)

    def __rmod__(self, other: Any) -> Tensor:
        return _operate("remainder", other, self)

    def __imod__(self, other: Any) -> Tensor:
        return _update("remainder", self, other)

    def __pow__(self, other: Any, modulo: None = None) -> Tensor:
        return _operate("pow", self, other)

    def __rpow__(self, other: Any, modulo: None = None) -> Tensor:
        return _operate("pow", other, self)

    def __ipow__(self, other: Any, modulo: None = None) -> Tensor:
        return _update("pow", self, other)

    def __and__(self, other: Any) -> Tensor:
        return _operate("bitwise_and", self, other)

    def __rand__(self, other: Any) -> Tensor:
        return _operate("bitwise_and", other, self)

    def __iand__(self, other: Any) -> Tensor:
        return _update("bitwise_and", self, other)

    def __or__(self, other: Any) -> Tensor:
        return _operate("bitwise_or", self, other)

    def __ror__(self, other: Any) -> Tensor:
        return _operate("bitwise_or", other, self)

    def __ior__(self, other: Any) -> Tensor:
        return _update("bitwise_or", self, other)

    def __xor__(self, other: Any) -> Tensor:
        return _operate("bitwise_xor", self, other)

    def __rxor__(self, other: Any) -> Tensor:
        return _operate("bitwise_xor", other, self)

    def __ixor__(self, other: Any) -> Tensor:
        return _update("bitwise_xor", self, other)

    def __lshift__(self, other: Any) -> Tensor:
        return _operate("bitwise_left_shift", self, other)

    def __rlshift__(self, other: Any) -> Tensor:
        return _operate("bitwise_left_shift", other, self)

    def __ilshift__(self, other: Any) -> Tensor:
        return _update("bitwise_left_shift", self, other)

    def __rshift__(self, other: Any) -> Tensor:
        return _operate("bitwise_right_shift", self, other)

    def __rrshift__(self, other: Any) -> Tensor:
        return _operate("bitwise_right_shift", other, self)

    def __irshift__(self, other: Any) -> Tensor:
        return _update("bitwise_right_shift", self, other)

    def __lt__(self, other: Any) -> Tensor:
        return _operate("less", self, other)

    def __le__(self, other: Any) -> Tensor:
        return _operate("less_equal", self, other)

    def __gt__(self, other: Any) -> Tensor:
        return _operate("greater", self, other)

    def __ge__(self, other: Any) -> Tensor:
        return _operate("greater_equal", self, other)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return _operate("equal", self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return _operate("not_equal", self, other)

    def __neg__(self) -> Tensor:
        return _operator("negative").apply((self,))

    def __pos__(self) -> Tensor:
        return _operator("positive").apply((self,))

    def __abs__(self) -> Tensor:
        return _operator("abs").apply((self,))

    def __invert__(self) -> Tensor:
        return _operator("bitwise_invert").apply((self,))


@cython.cfunc
@cython.exceptval(-1, check=False)
def _is_operand(value: Any) -> cython.bint:
    if isinstance(value, (Tensor, float, int, complex, list, tuple)):
        return True
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


@cython.cfunc
@cython.inline
def _operator(name: str) -> Operator:
    return cython.cast(Operator, PRIMITIVES[name])


@cython.cfunc
def _refuse_out(out: Any) -> Any:
    """`np.sum(x)` calls `x.sum(out=None)`."""
    if out is not None:
        raise TypeError("a Tensor's reductions take no out=; assign the result instead")


@cython.cfunc
def _update(name: str, x: Tensor, other: Any) -> Tensor:
    return x if _operator(name).update(x, other) else tensor.ops.writes.update(x, _operator(name), other)


@cython.cfunc
def _operate(name: str, left: Any, right: Any) -> Any:
    return _operator(name).apply((left, right)) if _is_operand(left) and _is_operand(right) else NotImplemented


@cython.cfunc
@cython.exceptval(-1, check=False)
def is_basic_index(index: Any) -> cython.bint:
    """Whether an index is plainly one that gives a view."""
    if type(index) is tuple:
        for part in index:  # noqa: SIM110 (a generator would cost more than the loop)
            if type(part) is tuple or not is_basic_index(part):
                return False
        return True
    if type(index) is slice:
        bounds: slice = index
        return type(bounds.start) is not Tensor and type(bounds.stop) is not Tensor and type(bounds.step) is not Tensor
    return type(index) is int or index is None or index is Ellipsis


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


@cython.cfunc
@cython.exceptval(-1, check=False)
def join_family(view: Tensor, primitive: Any, arguments: tuple) -> cython.int:
    """Notes that `view` shows elements of `arguments[0]`, so that a recorded write to either reaches the other."""
    base: Tensor = arguments[0]
    if base._family is None:
        base._family = [PyWeakref_NewRef(base, None)]
    append_weakly(base._family, view)
    view._family = base._family
    view._viewed_by = (primitive, arguments)
    view.held_memory = base.memory()
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def append_weakly(references: list, member: Any) -> cython.int:
    """Adds to a list of weak references, and drops its dead ones now and then, at a constant cost on average."""
    size: cython.Py_ssize_t = len(references)
    if size >= 16 and size & (size - 1) == 0:
        living = [reference for reference in references if reference() is not None]
        if 2 * len(living) <= size:
            references[:] = living
    references.append(PyWeakref_NewRef(member, None))
    return 0
