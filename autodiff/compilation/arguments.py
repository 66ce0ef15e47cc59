"""Which leaves of a jitted call are traced."""

from typing import Any

import cython
from cython.cimports.tensor.engine.dispatch import as_values
from cython.cimports.tensor.nests.walk import is_array

from tensor.engine.array import Tensor
from tensor.nests.splitting import Splitter


class Static:
    """An argument that is part of the signature. To a nest it is one leaf, whatever it holds."""

    def __init__(self, value: Any) -> None:
        self.value = value


@cython.cclass
class JitSplitter(Splitter):
    """Arrays and Python numbers are inputs, and become Tensors."""

    @cython.ccall
    def as_input(self, leaf: Any) -> Any:
        is_input = is_array(leaf) or type(leaf) is float or type(leaf) is int or type(leaf) is complex
        return as_values(leaf) if is_input else None

    @cython.ccall
    def as_static(self, leaf: Any) -> Any:
        return leaf.value if type(leaf) is Static else leaf


def scalars_among(inputs: list) -> tuple:
    """The places of the scalars. They are part of the signature, since `+=` replaces those and writes to arrays."""
    return tuple([place for place in range(len(inputs)) if cython.cast(Tensor, inputs[place])._is_scalar])


SPLITTER = JitSplitter()
