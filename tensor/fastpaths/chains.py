"""Turns an elementwise NumPy function into a chain of inner loops, by calling it on symbols that note each ufunc."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensor.host.sweep import BLOCK_LENGTH, FIRST_CONSTANT, FIRST_REGISTER, Chain

_VECTORISED_ONLY_ON_ARRAYS = (np.maximum, np.minimum)


class _Symbol(NDArrayOperatorsMixin):
    """Stands for an array: operand number `source`, or the result of the step `source`."""

    def __init__(self, steps: list[_Call], source: int | _Call, dtype: Any) -> None:
        self.steps, self.source, self.dtype = steps, source, np.dtype(dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> _Symbol:
        dtypes = [value.dtype if isinstance(value, _Symbol) else self.dtype for value in inputs]
        return self._then(ufunc, inputs, ufunc.resolve_dtypes((*dtypes, None))[-1])

    def astype(self, dtype: Any) -> _Symbol:
        return self._then("copy" if dtype == self.dtype else "cast", [self], dtype)

    def view(self, dtype: Any) -> _Symbol:
        return _Symbol(self.steps, self.source, dtype)

    def _then(self, operation: Any, inputs: Sequence[Any], dtype: Any) -> _Symbol:
        step = _Call(operation, inputs, self.dtype, np.dtype(dtype))
        self.steps.append(step)
        return _Symbol(self.steps, step, dtype)


class _Call:
    def __init__(self, operation: Any, inputs: Sequence[Any], constant_dtype: np.dtype, dtype: np.dtype) -> None:
        self.operation, self.inputs, self.constant_dtype, self.dtype = operation, inputs, constant_dtype, dtype

    def sources(self) -> list[Any]:
        return [value.source for value in self.inputs if isinstance(value, _Symbol)]


def compile_chain(function: Callable[..., Any], dtypes: Sequence[np.dtype]) -> Chain | None:
    """The chain for operands of `dtypes`, or None if it cannot be run as one. The last step must give the result."""
    steps: list[_Call] = []
    try:
        result = function(*[_Symbol(steps, position, dtype) for position, dtype in enumerate(dtypes)])
        if len(steps) > 1 and any(step.dtype.itemsize > 8 for step in steps):
            return None  # too wide for a register
        if len(steps) > 1 and any(step.dtype == np.float16 for step in steps):
            return None  # each step would round
        return _assemble(steps, len(dtypes), result.dtype)
    except (LookupError, TypeError):  # NumPy itself then promotes, or says what is wrong
        return None


def _assemble(steps: list[_Call], result_place: int, result_dtype: np.dtype) -> Chain:
    last_reader = {source: step for step in steps for source in step.sources()}
    places: dict[Any, int] = {position: position for position in range(result_place)}
    free_registers = list(range(FIRST_REGISTER, FIRST_CONSTANT))
    constants: list[np.ndarray] = []
    assembled = []
    for step in steps:
        inputs = []
        for value in step.inputs:
            if isinstance(value, _Symbol):
                inputs.append((places[value.source], value.dtype))
            else:
                inputs.append((FIRST_CONSTANT + len(constants), step.constant_dtype))
                length = BLOCK_LENGTH if step.operation in _VECTORISED_ONLY_ON_ARRAYS else 1
                constants.append(np.full(length, value, step.constant_dtype))
        places[step] = result_place if step is steps[-1] else free_registers.pop()
        free_registers += [
            places[source]
            for source in set(step.sources())
            if isinstance(source, _Call) and last_reader[source] is step
        ]
        step_places, step_dtypes = zip(*inputs, (places[step], step.dtype), strict=True)
        assembled.append((step.operation, step_places, step_dtypes))
    return Chain(assembled, constants, result_dtype)


def samples_for(function: Callable[..., Any], dtypes: Sequence[np.dtype]) -> list[np.ndarray]:
    """Operands to check a chain on: long enough for the vectorised part of a loop, and with a remainder."""
    if function is np.matmul:
        return [np.arange(start, start + 9, dtype=dtype).reshape(3, 3) for start, dtype in enumerate(dtypes)]
    floats, integers = [0.25, -1.5, 3, 0, 0.75, np.inf, np.nan], [1, 2, 3, 0, 5, 7, 0]
    values = [np.array(integers if dtype.kind in "biu" else floats, dtype) for dtype in dtypes]
    return [np.resize(np.roll(row, position), 131) for position, row in enumerate(values)]


def agrees(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether they are equal, with NaN in the same places."""
    return found.dtype == expected.dtype and ((found == expected) | ((found != found) & (expected != expected))).all()
