"""What a traced function is given in place of a Python float that changes from call to call."""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from autodiff.compilation.instruction_log import is_logged
from autodiff.compilation.jax_internals import OuterScalar


class FloatOps:
    """The operations on Python numbers that one trace made, to be repeated on other values.

    A register is an index into the arguments, followed by the constants and the results in the order that they arose.
    """

    def __init__(self, argument_count: int) -> None:
        self.registers: list[Any] = [None] * argument_count
        self.operations: list[tuple[int, Callable[..., Any], int, int]] = []
        self.needs_values = False  # whether the function asked for something that only a real float can answer
        self.is_open = True  # until the trace has ended

    def add(self, operation: Callable[..., Any], left: Any, right: Any) -> FloatTracer:
        operands = [self._register_of(left), self._register_of(right)]
        self.operations.append((self._register_of(None), operation, *operands))  # type: ignore[arg-type]
        return FloatTracer(self, len(self.registers) - 1)

    def _register_of(self, operand: Any) -> int:
        if type(operand) is FloatTracer:
            return operand.register
        self.registers.append(operand)
        return len(self.registers) - 1

    def run(self, arguments: Sequence[float]) -> list[Any] | None:
        """All the registers, or None if an operation raises or gives no float."""
        registers = [*arguments, *self.registers[len(arguments) :]]
        try:
            for target, operation, left, right in self.operations:
                registers[target] = result = operation(registers[left], registers[right])
                if type(result) is not float:
                    return None
        except ArithmeticError:
            return None
        return registers

    def refuse(self) -> NoReturn:
        self.needs_values = True  # in case the function catches the error
        raise TypeError("a float argument was kept beyond the trace of its function, and has no value any more")


class FloatTracer(OuterScalar):
    """Records arithmetic with Python numbers, leaves that with arrays to JAX, and refuses what needs a value."""

    __slots__ = ("_arithmetic", "register")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, arithmetic: FloatOps, register: int) -> None:
        self._arithmetic, self.register = arithmetic, register
        super().__init__()

    def before_use(self) -> None:
        if not self._arithmetic.is_open:
            self._arithmetic.refuse()

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """`isinstance(x, float)` asks for this once the true type has failed."""
        return self._arithmetic.refuse() if is_logged(sys._getframe(1)) else FloatTracer

    def _combine(self, operation: Callable[..., Any] | None, other: Any, is_reflected: bool) -> Any:
        is_ours = type(other) is FloatTracer and other._arithmetic is self._arithmetic
        if operation is not None and self._arithmetic.is_open and (is_ours or type(other) in (float, int, bool)):
            return self._arithmetic.add(operation, *((other, self) if is_reflected else (self, other)))
        if isinstance(other, FloatTracer | numbers.Number | np.generic | np.ndarray):
            self._arithmetic.refuse()
        return NotImplemented  # as a float does, which leaves it to the JAX array

    def __neg__(self) -> Any:
        return self._combine(lambda value, _: -value, self, False)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self._combine(lambda value, _: abs(value), self, False)


def _binary(operation: Callable[..., Any] | None, is_reflected: bool) -> Callable[..., Any]:
    return lambda self, other: self._combine(operation, other, is_reflected)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(FloatTracer, f"__{_name}__", _binary(getattr(operator, _name), False))
    setattr(FloatTracer, f"__r{_name}__", _binary(getattr(operator, _name), True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "divmod", "rdivmod"):
    setattr(FloatTracer, f"__{_name}__", _binary(None, False))
for _name in ("bool", "int", "float", "complex", "round", "array", "repr", "str", "format", "reduce_ex"):
    setattr(FloatTracer, f"__{_name}__", lambda self, *_, **__: self._arithmetic.refuse())
