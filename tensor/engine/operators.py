"""Python's operators, and the table by name through which they reach the primitives, which enter themselves in it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import cython

from tensor.engine.producer import Producer
from tensor.engine.slots import METHODS

_PRIMITIVES = cython.declare(dict, {})  # by name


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

    if TYPE_CHECKING:
        _is_scalar: bool  # it stands for a number of NumPy's or Python's, which `+=` replaces and does not change

    def __matmul__(self, other: Any) -> Self:
        return operate("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Self:
        return operate("matmul", other, self)

    def __imatmul__(self, other: Any) -> Self:
        return _update("matmul", self, other)

    def __add__(self, other: Any) -> Self:
        return operate("add", self, other)

    def __radd__(self, other: Any) -> Self:
        return operate("add", other, self)

    def __iadd__(self, other: Any) -> Self:
        return _update("add", self, other)

    def __sub__(self, other: Any) -> Self:
        return operate("subtract", self, other)

    def __rsub__(self, other: Any) -> Self:
        return operate("subtract", other, self)

    def __isub__(self, other: Any) -> Self:
        return _update("subtract", self, other)

    def __mul__(self, other: Any) -> Self:
        return operate("multiply", self, other)

    def __rmul__(self, other: Any) -> Self:
        return operate("multiply", other, self)

    def __imul__(self, other: Any) -> Self:
        return _update("multiply", self, other)

    def __truediv__(self, other: Any) -> Self:
        return operate("divide", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return operate("divide", other, self)

    def __itruediv__(self, other: Any) -> Self:
        return _update("divide", self, other)

    def __floordiv__(self, other: Any) -> Self:
        return operate("floor_divide", self, other)

    def __rfloordiv__(self, other: Any) -> Self:
        return operate("floor_divide", other, self)

    def __ifloordiv__(self, other: Any) -> Self:
        return _update("floor_divide", self, other)

    def __mod__(self, other: Any) -> Self:
        return operate("remainder", self, other)

    def __rmod__(self, other: Any) -> Self:
        return operate("remainder", other, self)

    def __imod__(self, other: Any) -> Self:
        return _update("remainder", self, other)

    def __pow__(self, other: Any, modulo: None = None) -> Self:
        return operate("pow", self, other)

    def __rpow__(self, other: Any, modulo: None = None) -> Self:
        return operate("pow", other, self)

    def __ipow__(self, other: Any, modulo: None = None) -> Self:
        return _update("pow", self, other)

    def __and__(self, other: Any) -> Self:
        return operate("bitwise_and", self, other)

    def __rand__(self, other: Any) -> Self:
        return operate("bitwise_and", other, self)

    def __iand__(self, other: Any) -> Self:
        return _update("bitwise_and", self, other)

    def __or__(self, other: Any) -> Self:
        return operate("bitwise_or", self, other)

    def __ror__(self, other: Any) -> Self:
        return operate("bitwise_or", other, self)

    def __ior__(self, other: Any) -> Self:
        return _update("bitwise_or", self, other)

    def __xor__(self, other: Any) -> Self:
        return operate("bitwise_xor", self, other)

    def __rxor__(self, other: Any) -> Self:
        return operate("bitwise_xor", other, self)

    def __ixor__(self, other: Any) -> Self:
        return _update("bitwise_xor", self, other)

    def __lshift__(self, other: Any) -> Self:
        return operate("bitwise_left_shift", self, other)

    def __rlshift__(self, other: Any) -> Self:
        return operate("bitwise_left_shift", other, self)

    def __ilshift__(self, other: Any) -> Self:
        return _update("bitwise_left_shift", self, other)

    def __rshift__(self, other: Any) -> Self:
        return operate("bitwise_right_shift", self, other)

    def __rrshift__(self, other: Any) -> Self:
        return operate("bitwise_right_shift", other, self)

    def __irshift__(self, other: Any) -> Self:
        return _update("bitwise_right_shift", self, other)

    def __lt__(self, other: Any) -> Self:
        return operate("less", self, other)

    def __le__(self, other: Any) -> Self:
        return operate("less_equal", self, other)

    def __gt__(self, other: Any) -> Self:
        return operate("greater", self, other)

    def __ge__(self, other: Any) -> Self:
        return operate("greater_equal", self, other)

    def __eq__(self, other: Any) -> Self:  # type: ignore[override]
        return operate("equal", self, other)

    def __ne__(self, other: Any) -> Self:  # type: ignore[override]
        return operate("not_equal", self, other)

    def __neg__(self) -> Self:
        return scalar_if_0d(primitive_named("negative").apply((self,)))

    def __pos__(self) -> Self:
        return scalar_if_0d(primitive_named("positive").apply((self,)))

    def __abs__(self) -> Self:
        return scalar_if_0d(primitive_named("abs").apply((self,)))

    def __invert__(self) -> Self:
        return scalar_if_0d(primitive_named("bitwise_invert").apply((self,)))


@cython.cfunc
def primitive_named(name: str) -> Operator:
    return cython.cast(Operator, _PRIMITIVES[name])


@cython.cfunc
def _is_operand(value: Any) -> cython.bint:
    if isinstance(value, (Arithmetic, float, int, complex, list, tuple)):
        return True
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


@cython.cfunc
def _update(name: str, x: Arithmetic, other: Any) -> Any:
    if x._is_scalar:
        return operate(name, x, other)
    return x if primitive_named(name).update(x, other) else METHODS.update(x, primitive_named(name), other)


@cython.cfunc
def operate(name: str, left: Any, right: Any) -> Any:
    """The binary operator that the primitive `name` stands behind."""
    if not _is_operand(left) or not _is_operand(right):
        return NotImplemented
    return scalar_if_0d(primitive_named(name).apply((left, right)))


@cython.cfunc
def scalar_if_0d(result: Arithmetic) -> Any:
    """A new result, which is a scalar if it has no axes, as in NumPy."""
    result._is_scalar = not result.dl.ndim
    return result
