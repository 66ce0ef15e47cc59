"""Python's operators, and the table by name through which they reach the primitives, which enter themselves in it."""

from __future__ import annotations

from typing import Any, Self

import cython
from cython.cimports.tensor.core.view import TRACED

from tensor.engine.producer import Producer
from tensor.engine.slots import METHODS

_PRIMITIVES = cython.declare(dict, {})  # by name
# A flag beside View's and Tensor's: NumPy would have given one of its scalars, which `+=` replaces and cannot change.
_NUMPY_SCALAR = cython.declare(cython.int, 1024)


def all_primitives() -> dict[str, Any]:
    """Every primitive, by name. Each enters itself when it is made."""
    return _PRIMITIVES


@cython.cclass
class Operator:
    """What a Tensor needs of a primitive, declared here so that operators reach it by a C call."""

    @cython.cfunc
    def apply(self, arguments: tuple) -> Any:
        raise NotImplementedError

    @cython.ccall
    def update(self, x: Any, other: Any) -> cython.bint:
        """Does `x = self(x, other)` in place, or returns False having done nothing, as it does with no fast path."""
        return False


@cython.cclass
class Arithmetic(Producer):
    """The operators of a Tensor."""

    def __matmul__(self, other: Any) -> Self:
        return _operate("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Self:
        return _operate("matmul", other, self)

    def __imatmul__(self, other: Any) -> Self:
        return _update("matmul", self, other)

    def __add__(self, other: Any) -> Self:
        return _operate("add", self, other)

    def __radd__(self, other: Any) -> Self:
        return _operate("add", other, self)

    def __iadd__(self, other: Any) -> Self:
        return _update("add", self, other)

    def __sub__(self, other: Any) -> Self:
        return _operate("subtract", self, other)

    def __rsub__(self, other: Any) -> Self:
        return _operate("subtract", other, self)

    def __isub__(self, other: Any) -> Self:
        return _update("subtract", self, other)

    def __mul__(self, other: Any) -> Self:
        return _operate("multiply", self, other)

    def __rmul__(self, other: Any) -> Self:
        return _operate("multiply", other, self)

    def __imul__(self, other: Any) -> Self:
        return _update("multiply", self, other)

    def __truediv__(self, other: Any) -> Self:
        return _operate("divide", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return _operate("divide", other, self)

    def __itruediv__(self, other: Any) -> Self:
        return _update("divide", self, other)

    def __floordiv__(self, other: Any) -> Self:
        return _operate("floor_divide", self, other)

    def __rfloordiv__(self, other: Any) -> Self:
        return _operate("floor_divide", other, self)

    def __ifloordiv__(self, other: Any) -> Self:
        return _update("floor_divide", self, other)

    def __mod__(self, other: Any) -> Self:
        return _operate("remainder", self, other)

    def __rmod__(self, other: Any) -> Self:
        return _operate("remainder", other, self)

    def __imod__(self, other: Any) -> Self:
        return _update("remainder", self, other)

    def __pow__(self, other: Any, modulo: None = None) -> Self:
        return _operate("pow", self, other)

    def __rpow__(self, other: Any, modulo: None = None) -> Self:
        return _operate("pow", other, self)

    def __ipow__(self, other: Any, modulo: None = None) -> Self:
        return _update("pow", self, other)

    def __and__(self, other: Any) -> Self:
        return _operate("bitwise_and", self, other)

    def __rand__(self, other: Any) -> Self:
        return _operate("bitwise_and", other, self)

    def __iand__(self, other: Any) -> Self:
        return _update("bitwise_and", self, other)

    def __or__(self, other: Any) -> Self:
        return _operate("bitwise_or", self, other)

    def __ror__(self, other: Any) -> Self:
        return _operate("bitwise_or", other, self)

    def __ior__(self, other: Any) -> Self:
        return _update("bitwise_or", self, other)

    def __xor__(self, other: Any) -> Self:
        return _operate("bitwise_xor", self, other)

    def __rxor__(self, other: Any) -> Self:
        return _operate("bitwise_xor", other, self)

    def __ixor__(self, other: Any) -> Self:
        return _update("bitwise_xor", self, other)

    def __lshift__(self, other: Any) -> Self:
        return _operate("bitwise_left_shift", self, other)

    def __rlshift__(self, other: Any) -> Self:
        return _operate("bitwise_left_shift", other, self)

    def __ilshift__(self, other: Any) -> Self:
        return _update("bitwise_left_shift", self, other)

    def __rshift__(self, other: Any) -> Self:
        return _operate("bitwise_right_shift", self, other)

    def __rrshift__(self, other: Any) -> Self:
        return _operate("bitwise_right_shift", other, self)

    def __irshift__(self, other: Any) -> Self:
        return _update("bitwise_right_shift", self, other)

    def __lt__(self, other: Any) -> Self:
        return _operate("less", self, other)

    def __le__(self, other: Any) -> Self:
        return _operate("less_equal", self, other)

    def __gt__(self, other: Any) -> Self:
        return _operate("greater", self, other)

    def __ge__(self, other: Any) -> Self:
        return _operate("greater_equal", self, other)

    def __eq__(self, other: Any) -> Self:  # type: ignore[override]
        return _operate("equal", self, other)

    def __ne__(self, other: Any) -> Self:  # type: ignore[override]
        return _operate("not_equal", self, other)

    def __neg__(self) -> Self:
        return _scalar_like(primitive_named("negative").apply((self,)), self, 0)

    def __pos__(self) -> Self:
        return _scalar_like(primitive_named("positive").apply((self,)), self, 0)

    def __abs__(self) -> Self:
        return _scalar_like(primitive_named("abs").apply((self,)), self, 0)

    def __invert__(self) -> Self:
        return _scalar_like(primitive_named("bitwise_invert").apply((self,)), self, 0)


@cython.cfunc
def primitive_named(name: str) -> Operator:
    return cython.cast(Operator, _PRIMITIVES[name])


@cython.cfunc
def _is_operand(value: Any) -> cython.bint:
    if isinstance(value, (Arithmetic, float, int, complex, list, tuple)):
        return True
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


@cython.cfunc
def _update(name: str, x: Any, other: Any) -> Any:
    if _is_numpy_scalar(x):
        # The result is a scalar beside any operand, which is why `other` has no say.
        return _scalar_like(primitive_named(name).apply((x, other)), x, 0) if _is_operand(other) else NotImplemented
    return x if primitive_named(name).update(x, other) else METHODS.update(x, primitive_named(name), other)


@cython.cfunc
def _operate(name: str, left: Any, right: Any) -> Any:
    if not _is_operand(left) or not _is_operand(right):
        return NotImplemented
    return _scalar_like(primitive_named(name).apply((left, right)), left, right)


def run_operator(name: str, left: Any, right: Any) -> Any:
    """The binary operator that the primitive `name` stands behind."""
    return _scalar_like(primitive_named(name).apply((left, right)), left, right)


def mark_as_numpy_scalar(x: Arithmetic) -> None:
    """Makes the in-place operators give a new Tensor for the 0-d `x`."""
    x.flags |= _NUMPY_SCALAR


@cython.cfunc
@cython.exceptval(check=False)
def _is_numpy_scalar(x: Any) -> cython.bint:
    if not isinstance(x, Arithmetic):
        return False
    return cython.cast(Arithmetic, x).flags & _NUMPY_SCALAR and not cython.cast(Arithmetic, x).dl.ndim


@cython.cfunc
def _is_of_numpy_or_python(x: Any) -> cython.bint:
    if not isinstance(x, Arithmetic) or _is_numpy_scalar(x):
        return True
    return cython.cast(Arithmetic, x).flags & TRACED and METHODS.is_weak(x)


@cython.cfunc
def _scalar_like(result: Any, left: Any, right: Any) -> Any:
    """Arithmetic on NumPy's scalars gives another. Beside any other Tensor it gives a Tensor, as it does on no tape."""
    if cython.cast(Arithmetic, result).dl.ndim or not (_is_numpy_scalar(left) or _is_numpy_scalar(right)):
        return result
    if _is_of_numpy_or_python(left) and _is_of_numpy_or_python(right):
        cython.cast(Arithmetic, result).flags |= _NUMPY_SCALAR
    return result
