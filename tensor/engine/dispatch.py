"""The one point that every op goes through: coerce, promote, run on a backend, and tell the recorders."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.cpython.object import PyObject
from cython.cimports.tensor.core.abi import MAX_RANK
from cython.cimports.tensor.core.capi import PyObject_Vectorcall, PySequence_Fast_ITEMS
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.memory import ALIGNMENT
from cython.cimports.tensor.core.view import DEFERRED, JAX_OWNED, PACKED, READ_ONLY, TRACED
from cython.cimports.tensor.engine.array import ON_PRODUCER, WEAK, tensor_of_ndarray, tensor_on
from cython.cimports.tensor.engine.batches import run_if_batched
from cython.cimports.tensor.engine.families import join_family
from cython.cimports.tensor.engine.kinds import REAL, kind_of, kind_of_scalar
from cython.cimports.tensor.engine.operators import primitive_named
from cython.cimports.tensor.engine.promotion import dtype_of_operands, is_narrow, widened
from cython.cimports.tensor.engine.recording import current_trace, notify, seen_only_by
from cython.cimports.tensor.exchange.frameworks.registry import framework_of
from cython.cimports.tensor.host.allocation import enter_numpy_context, leave_numpy_context

from tensor.core.dtypes import DTYPES, DType
from tensor.core.view import View
from tensor.engine import backends
from tensor.engine.array import Tensor, values_of
from tensor.engine.importing import import_array
from tensor.engine.operand_rules import AS_GIVEN, OperandRule
from tensor.engine.operators import Operator, all_primitives
from tensor.engine.slots import METHODS
from tensor.exchange.frameworks.base import Framework

cnp.import_array()

_PRIMITIVES = cython.declare(dict, all_primitives())
_FLOAT64 = cython.declare(DType, DTYPES["float64"])


@cython.cclass
class FastPath:
    """A quicker way to the result of a primitive on the host. It gives the kernel's values, or declines."""

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType | None) -> Tensor | None:
        """The result for promoted operands of `dtype`, or None to leave them to the kernel."""
        return None

    @cython.cfunc
    def update(self, x: Tensor, other: Any) -> cython.bint:
        """Computes the op on `x` and `other` into the memory of `x`, or returns False having done nothing."""
        return False


@cython.cclass
class NumpyKernel(FastPath):
    """A fast path that is another kernel, for NumPy alone."""

    kernel: Any

    def __init__(self, kernel: Callable[..., Any]) -> None:
        self.kernel = kernel

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType | None) -> Tensor | None:
        return primitive.run_in_numpy(self.kernel, arguments, dtype)


@cython.cclass
class Primitive(Operator):
    """An op that the backends run and the recorders see. Call it with its operands and then its parameters, in order.

    `kernel(xp, *operands, **parameters)` is the op in the array API namespace `xp`. Its positional arguments are arrays
    and its keyword-only ones are static values, among which a DType arrives as the backend's own. It returns an array
    or a tuple of arrays, and writes to no operand.

    A kernel with no `xp` is *composed*: it takes Tensors and is written in our own ops, which recorders see as one.
    `operands` says how they are promoted. Derivatives and fast paths are attached from outside.
    """

    def __init__(self, name: str, kernel: Callable[..., Any], operands: OperandRule = AS_GIVEN) -> None:
        if name in _PRIMITIVES:
            raise ValueError(f"there is already a primitive named {name!r}")
        names = inspect.getargs(kernel.__code__)
        positional_count = kernel.__code__.co_argcount
        self.name = name
        self.kernel = kernel
        self.is_composed = names.args[0] != "xp"
        self.fast_path: FastPath | None = None
        self.is_variadic = names.varargs is not None  # then the last operand name stands for any number of them
        self.operand_names = tuple(names.args[0 if self.is_composed else 1 : positional_count])
        if names.varargs is not None:
            self.operand_names += (names.varargs,)
        self.parameter_names = tuple(names.args[positional_count:])
        # Each op reads the rule, so its fields are copied into C.
        self.promotes, self.first_promoted, self.needs_floats, self.widens, self.is_view, self.values_only = operands
        _PRIMITIVES[name] = self

    def __repr__(self) -> str:
        return f"Primitive({self.name!r})"

    def __call__(self, *arguments: Any) -> Any:
        return self.apply(arguments)

    @cython.cfunc
    def apply(self, arguments: tuple) -> Any:
        """Operands that are not ready are coerced, promoted or widened, and then come through here again."""
        count: cython.Py_ssize_t = len(arguments) - len(self.parameter_names)
        dtype: DType | None = None  # of the first promoted array
        dtypes_differ: cython.bint = False
        scalar_kind: cython.int = 0
        has_key: cython.bint = False  # a recorder may be following some operand
        off_host: cython.bint = False
        position: cython.Py_ssize_t
        for position in range(count):
            argument = arguments[position]
            if type(argument) is Tensor:
                operand: Tensor = cython.cast(Tensor, argument)
                if operand.flags & PACKED or operand.dl.dtype.lanes != 1:
                    return self.apply(self.coerced(arguments, count))
                if operand._is_scalar and self.is_view:  # a write to the view must not change the scalar
                    return self.apply(
                        (primitive_named("astype").apply((operand, operand.element_type)), *arguments[1:])
                    )
                has_key |= operand._key is not None
                off_host |= operand.flags & (TRACED | ON_PRODUCER) != 0 or not is_host(operand.dl.device)
                if position >= self.first_promoted:
                    if dtype is None:
                        dtype = operand.element_type
                    dtypes_differ |= dtype is not operand.element_type
            elif self.promotes and position >= self.first_promoted and kind_of_scalar(argument) >= 0:
                scalar_kind = max(scalar_kind, kind_of_scalar(argument))
            else:
                return self.apply(self.coerced(arguments, count))

        if self.promotes and (
            dtype is None or dtypes_differ or kind_of(dtype) < max(scalar_kind, REAL if self.needs_floats else 0)
        ):
            return self.apply(self.promoted(arguments, count))
        if self.widens and is_narrow(dtype):
            return self.apply_widened(arguments, count, dtype)

        if off_host and (result := run_if_batched(self, arguments, count)) is not None:
            return result
        if self.is_composed:
            result = self.run_composed(arguments, count)
        elif (trace := current_trace()) is not None:
            result = trace.run(self, arguments, dtype)
        elif off_host:
            result = backends.run(self, arguments, dtype)
        else:
            result = None if self.fast_path is None else self.fast_path.run(self, arguments, dtype)
            if result is None:
                result = self.run_in_numpy(self.kernel, arguments, dtype)
        if has_key:
            notify(self, arguments, result)
        return result

    @cython.ccall
    def update(self, x: Any, other: Any) -> cython.bint:
        return self.fast_path is not None and self.fast_path.update(x, other)

    @cython.cfunc
    def coerced(self, arguments: tuple, count: cython.Py_ssize_t) -> tuple:
        """The arguments with each operand a Tensor, or a Python scalar where promotion will give it a dtype."""
        converted: list = list(arguments)
        position: cython.Py_ssize_t
        for position in range(count):
            argument = arguments[position]
            if self.values_only and _is_from_torch(argument):
                argument = as_values(argument)
            takes_scalar: cython.bint = self.promotes and position >= self.first_promoted
            converted[position] = as_operand(argument) if takes_scalar else as_tensor(argument)
        return tuple(converted)

    @cython.cfunc
    def promoted(self, arguments: tuple, count: cython.Py_ssize_t) -> tuple:
        """The arguments with the promoted arrays in one dtype, and at least one of those operands an array."""
        if count <= self.first_promoted:
            raise ValueError(f"{self.name} needs at least one array")
        dtype: DType = dtype_of_operands(arguments[self.first_promoted : count])
        if self.needs_floats and kind_of(dtype) < REAL:
            dtype = _FLOAT64
        converted: list = list(arguments)
        has_array: cython.bint = False
        position: cython.Py_ssize_t
        for position in range(self.first_promoted, count):
            has_array |= type(arguments[position]) is Tensor
            converted[position] = _cast(arguments[position], dtype)
        if not has_array and self.first_promoted:
            converted[self.first_promoted] = _PRIMITIVES["full_like"](
                arguments[0], (), arguments[self.first_promoted], dtype
            )
        elif not has_array:
            converted[0] = _PRIMITIVES["full"]((), arguments[0], dtype)
        return tuple(converted)

    @cython.cfunc
    def apply_widened(self, arguments: tuple, count: cython.Py_ssize_t, dtype: DType) -> Any:
        converted: list = list(arguments)
        position: cython.Py_ssize_t
        for position in range(count):
            operand = arguments[position]
            if type(operand) is Tensor and is_narrow(cython.cast(Tensor, operand).element_type):
                converted[position] = _cast(operand, widened(cython.cast(Tensor, operand).element_type))
        result = self.apply(tuple(converted))
        if type(result) is tuple:
            return tuple([_narrowed(part, dtype) for part in result])
        return _narrowed(result, dtype)

    @cython.cfunc
    def run_composed(self, arguments: tuple, count: cython.Py_ssize_t) -> Any:
        with seen_only_by():
            result = _call(self.kernel, PySequence_Fast_ITEMS(arguments), count, self.parameter_names)
        if type(result) is Tensor:  # a primitive gives arrays, even if its last step was an operator
            cython.cast(Tensor, result)._is_scalar = False
        return result

    @cython.cfunc
    def run_in_numpy(self, kernel: Any, arguments: tuple, dtype: DType | None) -> Any:
        count: cython.Py_ssize_t = len(arguments) - len(self.parameter_names)
        values: list = [np, *arguments]
        position: cython.Py_ssize_t
        context = enter_numpy_context()
        try:
            for position in range(len(arguments)):
                argument = arguments[position]
                if position >= count:
                    if type(argument) is DType:
                        values[1 + position] = argument.dtype
                elif type(argument) is Tensor:
                    values[1 + position] = cython.cast(Tensor, argument).ndarray()
                else:
                    values[1 + position] = np.asarray(argument, cython.cast(DType, dtype).numpy)
            value = _call(kernel, PySequence_Fast_ITEMS(values), 1 + count, self.parameter_names)
            if isinstance(value, (tuple, list)):
                return tuple([self.adopt(part, arguments, count) for part in value])
            return self.adopt(value, arguments, count)
        finally:
            leave_numpy_context(context)

    @cython.cfunc
    def adopt(self, value: Any, arguments: tuple, count: cython.Py_ssize_t) -> Tensor:
        """A kernel's result as a Tensor: a view if the primitive makes views, and otherwise one that JAX can share."""
        array: cnp.ndarray = value if cnp.PyArray_CheckExact(value) else cnp.PyArray_FROM_O(value)
        result: Tensor = tensor_of_ndarray(array)
        address: cython.size_t = cython.cast(cython.size_t, result.dl.data)
        position: cython.Py_ssize_t
        for position in range(count):
            if type(arguments[position]) is not Tensor:
                continue
            operand: Tensor = cython.cast(Tensor, arguments[position])
            if operand.array is not array:
                if cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA):
                    continue
                span = operand.span()
                if not span[0] <= address < span[1]:
                    continue
            if not self.is_view:
                return tensor_of_ndarray(cnp.PyArray_NewCopy(array, cnp.NPY_KEEPORDER))
            result.flags |= operand.flags & (READ_ONLY | JAX_OWNED)
            join_family(result, operand)
            return result
        if address % ALIGNMENT or result.flags & READ_ONLY or not result.is_compact():
            return tensor_of_ndarray(cnp.PyArray_NewCopy(array, cnp.NPY_KEEPORDER))
        return result


@cython.cfunc
@cython.inline
def _call(
    kernel: Any, values: cython.pointer[cython.pointer[PyObject]], count: cython.Py_ssize_t, keywords: tuple
) -> Any:
    """Calls `kernel` with the first `count` values by position, and the rest under the names in `keywords`."""
    if not keywords:
        return PyObject_Vectorcall(kernel, values, count, cython.NULL)
    return PyObject_Vectorcall(kernel, values, count, cython.cast(cython.pointer[PyObject], keywords))


@cython.cfunc
def _narrowed(result: Tensor, narrow: DType) -> Tensor:
    return _cast(result, narrow) if result.element_type is widened(narrow) else result


@cython.cfunc
def _cast(operand: Any, dtype: DType) -> Any:
    if type(operand) is not Tensor or cython.cast(Tensor, operand).element_type is dtype:
        return operand
    cast: Tensor = primitive_named("astype").apply((operand, dtype))
    cast.flags |= cython.cast(Tensor, operand).flags & WEAK
    return cast


@cython.cfunc
def _is_from_torch(value: Any) -> cython.bint:
    if type(value) is Tensor or cnp.PyArray_CheckExact(value) or kind_of_scalar(value) >= 0:
        return False
    framework: Framework | None = framework_of(value)
    return framework is not None and framework.name == "torch"


@cython.ccall
def holds_tensors(value: Any, depth: cython.int) -> cython.bint:
    """Whether there is a Tensor in nested lists, down to `depth`."""
    if not isinstance(value, (list, tuple)):
        return type(value) is Tensor
    if not depth:
        raise ValueError(f"an array has at most {MAX_RANK} dimensions, and these lists nest deeper")
    for item in value:  # noqa: SIM110 (a generator would cost more than the loop)
        if type(item) is not float and type(item) is not int and holds_tensors(item, depth - 1):
            return True
    return False


@cython.ccall
def as_tensor(value: Any) -> Tensor:
    """A Tensor as it is, and any other array, scalar or list as a Tensor that ops can read.

    It refuses a tensor that torch is differentiating, since the result of an op could not carry that gradient.
    """
    if _is_from_torch(value) and framework_of(value).is_differentiated(value):
        raise RuntimeError(  # not a TypeError, which callers take to mean that this is no array
            "torch is differentiating this operand, and a Tensor cannot carry its gradient; pass x.detach() or "
            "interop.to_tensor(x) to take just its values, or wrap the function in interop.tensor_function to keep it"
        )
    return as_values(value)


@cython.ccall
def as_values(value: Any) -> Tensor:
    """`as_tensor`, for a function that has no gradient for torch to lose."""
    if type(value) is Tensor:
        known: Tensor = cython.cast(Tensor, value)
        if known.flags & PACKED or known.dl.dtype.lanes != 1:
            return tensor_of_ndarray(np.array(values_of(known)))
        return known
    if cnp.PyArray_CheckExact(value):  # whatever NumPy holds can be shared, so there is nothing to plan
        view: View = framework_of(value).read(value, False)
        if not view.flags & DEFERRED:
            return tensor_on(view)
    elif isinstance(value, (float, int, complex, list, tuple, range, np.generic)):
        if holds_tensors(value, MAX_RANK):  # NumPy would take just their values
            return METHODS.stacked(value, None, 0, as_tensor)
        context = enter_numpy_context()
        try:
            return tensor_of_ndarray(np.array(value))
        finally:
            leave_numpy_context(context)
    return as_values(import_array(value))


@cython.ccall
def as_operand(value: Any) -> Any:
    """`as_tensor`, except that a scalar stays or becomes a Python one, which takes the other operand's dtype."""
    if kind_of_scalar(value) >= 0:
        return value
    if type(value) is not Tensor and isinstance(value, np.generic):
        number = float(value) if isinstance(value, np.float32) else value.item()  # `item` makes an array first
        if kind_of_scalar(number) >= 0:
            return number
    return as_tensor(value)
