"""Which leaves of a jitted call are traced, and what its compiled code depends on."""

import weakref
from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.core.view import TRACED
from cython.cimports.tensor.engine.dispatch import as_operand, as_values
from cython.cimports.tensor.exchange.frameworks.registry import framework_of

from tensor.engine.array import Tensor


class Static:
    """An argument that is part of the signature. To a nest it is one leaf, whatever it holds."""

    def __init__(self, value: Any) -> None:
        self.value = value


def value_of(leaf: Any) -> Any:
    return leaf.value if type(leaf) is Static else leaf


@cython.ccall
@cython.exceptval(-1, check=False)
def is_input(leaf: Any) -> cython.bint:
    return type(leaf) is float or type(leaf) is int or type(leaf) is complex or framework_of(leaf) is not None


@cython.ccall
@cython.exceptval(-1, check=False)
def is_weak(leaf: Any) -> cython.bint:
    """Whether an input is a number, which takes the dtype of the arrays that it meets."""
    return isinstance(leaf, (float, int, complex, np.generic)) and type(as_operand(leaf)) is not Tensor


def is_held_weakly(static: Any) -> bool:
    """An object that equals only itself, as a method's `self` does, cannot come again once its user has dropped it."""
    kind = type(static)
    return kind.__weakrefoffset__ != 0 and kind.__eq__ is object.__eq__ and kind.__hash__ is object.__hash__


def describe(leaves: list, structure: Any) -> tuple:
    """The Tensors among the leaves of a call, the other leaves, and its signature: None if any is traced already."""
    inputs: list = []
    statics: list = []
    signature: list = [structure]
    for leaf in leaves:
        if not is_input(leaf):
            value = value_of(leaf)
            statics.append(value)
            signature.append(weakref.ref(value) if is_held_weakly(value) else static_key(value))
            continue
        x: Tensor = as_values(leaf)
        if x.flags & TRACED:
            return inputs, statics, None
        inputs.append(x)
        signature.append(x.element_type)
        signature.append(x.extents())
        signature.append(cython.cast(cython.int, x.dl.device.device_type))
        signature.append(x.dl.device.device_id)
        signature.append(x.dl.ndim == 0 and is_weak(leaf))
    return inputs, statics, tuple(signature)


@cython.ccall
def static_key(value: Any) -> tuple:
    """Tells apart static values that are equal but give other results: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, float):
        return type(value), value.hex()
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    if isinstance(value, tuple):
        return type(value), tuple([static_key(item) for item in value])
    return type(value), value
