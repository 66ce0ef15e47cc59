"""Which leaves of a bridged call cross the bridge, and what its program depends on."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.tensor.exchange.frameworks.registry import framework_of
from cython.cimports.tensor.nests.splitting import flatten_call, is_held_weakly

from tensor.exchange.frameworks.base import Framework
from tensor.nests.splitting import Splitter

MAX_SIGNATURES = 64  # that a bridge keeps programs for
_FLOAT64 = cython.declare(object, np.float64)

Arrays = Sequence[Any]


@cython.cclass
class BridgeSplitter(Splitter):
    """Arrays are inputs, except those that the callee takes as constants.

    The floats of a traced callee are statics whose values are left out of the signature, since they may become inputs.
    """

    if TYPE_CHECKING:
        callee: Any
        callee_name: str
        is_traced: bool

    def __init__(self, callee: Any) -> None:
        self.callee, self.callee_name, self.is_traced = callee, callee.name, callee.is_traced

    @cython.ccall
    def as_input(self, leaf: Any) -> Any:
        framework: Framework = framework_of(leaf)
        if framework is None or self.is_float(leaf):
            return None
        return None if framework.name == self.callee_name and self.callee.is_constant(leaf) else leaf

    @cython.ccall
    def as_static(self, leaf: Any) -> Any:
        return float(leaf) if self.is_float(leaf) else leaf

    @cython.ccall
    def key_of(self, static: Any) -> Any:
        return float if self.is_float(static) else key_by_value_or_identity(static)

    @cython.cfunc
    def is_float(self, leaf: Any) -> cython.bint:
        """For JAX without x64, so is the np.float64 that a NumPy schedule gives."""
        return self.is_traced and (type(leaf) is float or (type(leaf) is _FLOAT64 and jax_narrows()))

    def signature_of(self, args: tuple, kwargs: dict) -> tuple:
        """A call's inputs, statics, floats and signature. The last is None if each array is the callee's own."""
        leaves, structure = flatten_call(args, kwargs)
        for leaf in leaves:
            framework: Framework = framework_of(leaf)
            if framework is not None and framework.name != self.callee_name:
                break
        else:
            return (), (), (), None
        statics: list
        arrays, statics, key = self.signature(leaves, structure)
        floats = [static for static in statics if type(static) is float] if self.is_traced else ()
        return arrays, statics, floats, (key, self.callee.settings(), jax_narrows())


@cython.ccall
def key_by_value_or_identity(static: Any) -> Any:
    """What stands for a static in a signature. Unlike `jit`, a bridge also takes one that does not hash."""
    if is_held_weakly(static) or (type(static).__hash__ is not None and framework_of(static) is None):
        key = _PLAIN.key_of(static)
        try:
            hash(key)
        except TypeError:  # it holds something that does not hash
            pass
        else:
            return key
    return _Identity(static)


_PLAIN = cython.declare(Splitter, Splitter())


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


@cython.ccall
def jax_narrows() -> bool:
    """Whether JAX is in use without x64. It then has int32 where torch's losses and indices need int64."""
    return "jax" in sys.modules and not sys.modules["jax"].config.jax_enable_x64
