"""Which Tensors are views of one base, so that a recorded write to one of them can reach the others."""

from typing import Any

import cython
from cython.cimports.cpython.weakref import PyWeakref_NewRef

from tensor.array import Tensor


@cython.cfunc
@cython.exceptval(-1, check=False)
def join_family(view: Tensor, primitive: Any, arguments: tuple) -> cython.int:
    """Notes that `view` shows elements of `arguments[0]`."""
    base: Tensor = arguments[0]
    if base._family is None:
        base._family = [PyWeakref_NewRef(base, None)]
    append_weakly(base._family, view)
    view._family = base._family
    view._viewed_by = (primitive, arguments)
    view.held_memory = base.memory()
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def append_weakly(references: list, member: Any) -> cython.int:
    """Adds to a list of weak references, and drops its dead ones now and then, at a constant cost on average."""
    size: cython.Py_ssize_t = len(references)
    if size >= 16 and size & (size - 1) == 0:
        living = [reference for reference in references if reference() is not None]
        if 2 * len(living) <= size:
            references[:] = living
    references.append(PyWeakref_NewRef(member, None))
    return 0


def base_of(x: Tensor) -> Tensor:
    """The Tensor that `x` is, or is a view of."""
    return x._family[0]() if x._family else x


def members_of(x: Tensor) -> list[Tensor]:
    """The base of `x` and all its living views. Each comes after what it was made from, which it keeps alive."""
    return [member for reference in x._family if (member := reference()) is not None] if x._family else [x]
