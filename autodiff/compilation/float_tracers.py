"""What a traced function is given in place of a Python float that changes from call to call."""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from autodiff.compilation.instruction_log import is_recorded


class Arithmetic:
    """The operations on Python numbers that one trace made, to be repeated on other values.

    A register is an index into the arguments, followed by the constants and the results in the order that they arose.
    """

    def __init__(self, argument_count: int) -> None:
        self.registers: list[Any] = [None] * argument_count
        self.steps: list[tuple[int, Callable[..., Any], int, int]] = []
        self.needs_values = False  # whether the function asked for something that only a real float can answer
        self.is_open = True

    def add(self, operation: Callable[..., Any], left: Any, right: Any) -> StandIn:
        operands = [self._register_of(left), self._register_of(right)]
        self.steps.append((self._register_of(None), operation, *operands))  # type: ignore[arg-type]
        return StandIn(self, len(self.registers) - 1)

    def _register_of(self, operand: Any) -> int:
        if type(operand) is StandIn:
            return operand._register
        self.registers.append(operand)
        return len(self.registers) - 1

    def run(self, arguments: Sequence[float]) -> list[Any] | None:
        """All the registers, or None if a step raises or gives no float."""
        registers = [*arguments, *self.registers[len(arguments) :]]
        try:
            for target, operation, left, right in self.steps:
                registers[target] = result = operation(registers[left], registers[right])
                if type(result) is not float:
                    return None
        except ArithmeticError:
            return None
        return registers

    def refuse(self) -> NoReturn:
        self.needs_values = True  # in case the function catches the error
        raise TypeError("a float argument was kept beyond the trace of its function, and has no value any more")


class StandIn(jax.core.Tracer):
    """To JAX it is a weakly typed scalar of some outer trace, and so it ends up among the constants of the jaxpr."""

    __slots__ = ("_arithmetic", "_aval", "_register")
    __hash__ = None

    def __init__(self, arithmetic: Arithmetic, register: int) -> None:
        self._arithmetic, self._register, self._line_info = arithmetic, register, None
        super().__init__(_OUTER_TRACE, jax.typeof(1.0))

    @property
    def aval(self) -> Any:
        return self._aval if self._arithmetic.is_open else self._arithmetic.refuse()

    @aval.setter
    def aval(self, aval: Any) -> None:
        self._aval = aval

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """`isinstance(x, float)` asks for this once the true type has failed."""
        return self._arithmetic.refuse() if is_recorded(sys._getframe(1)) else StandIn

    def _combine(self, operation: Callable[..., Any] | None, other: Any, is_reflected: bool) -> Any:
        is_ours = type(other) is StandIn and other._arithmetic is self._arithmetic
        if operation is not None and self._arithmetic.is_open and (is_ours or type(other) in (float, int, bool)):
            return self._arithmetic.add(operation, *((other, self) if is_reflected else (self, other)))
        if isinstance(other, StandIn | numbers.Number | np.generic | np.ndarray):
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


_OUTER_TRACE = jax.core.Trace()
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(StandIn, f"__{_name}__", _binary(getattr(operator, _name), False))
    setattr(StandIn, f"__r{_name}__", _binary(getattr(operator, _name), True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "divmod", "rdivmod"):
    setattr(StandIn, f"__{_name}__", _binary(None, False))
for _name in ("bool", "int", "float", "complex", "round", "array", "repr", "str", "format", "reduce_ex"):
    setattr(StandIn, f"__{_name}__", lambda self, *_, **__: self._arithmetic.refuse())
