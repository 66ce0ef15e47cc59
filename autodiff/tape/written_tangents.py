"""Lets forward mode follow a write in place, so that a loop which fills rows does not copy a whole tangent for each."""

from __future__ import annotations

from typing import Any

from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive
from tensor.engine.storage import write_on_host
from tensor.ops.data_types import ASTYPE
from tensor.ops.indexing import GATHER


class WrittenTangent:
    """The tangent of an array on the host after a write. Until it is `settled`, nobody else has its memory.

    The next write then reuses that memory, and notes how to undo itself. If the old tangent is ever asked for, as for
    a value that a tape has kept, it is rebuilt by undoing the later writes on a copy.
    """

    def __init__(self, elements: Tensor) -> None:
        self.elements = elements
        self.is_settled = False
        self.successor: WrittenTangent | None = None
        self.undo: tuple = ()

    @property
    def is_writable(self) -> bool:
        return self.successor is None and not self.is_settled

    def select(self, primitive: Primitive, parameters: tuple) -> Tensor:
        """A copy of what an indexing op takes from a writable tangent."""
        selected = primitive(self.elements, *parameters)
        return selected if selected._base is None else ASTYPE(selected, selected.dtype)

    def after_write(self, values: Any, arrays: tuple, index: tuple) -> WrittenTangent:
        self.undo = [ASTYPE(array, array.dtype) for array in arrays], index, GATHER(self.elements, *arrays, index)
        write_on_host(self.elements, arrays, index, values)
        self.successor = WrittenTangent(self.elements)
        return self.successor

    def settled(self) -> Tensor:
        """The tangent as a Tensor that no later write will change."""
        undos, latest = [], self
        while latest.successor is not None:
            undos.append(latest.undo)
            latest = latest.successor
        if undos:
            self.elements, self.successor, self.undo = ASTYPE(latest.elements, latest.elements.dtype), None, ()
            for undo in reversed(undos):
                write_on_host(self.elements, *undo)
        self.is_settled = True
        return self.elements
