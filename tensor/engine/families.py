"""A family is a base Tensor and its views. Knowing it lets a recorded write to one member reach the others."""

from typing import Any

import cython
from cython.cimports.cpython.weakref import PyWeakref_NewRef
from cython.cimports.tensor.core.capi import PyObject_GC_UnTrack

from tensor.engine.array import Tensor


@cython.cfunc
def join_family(view: Tensor, viewed: Tensor) -> cython.int:
    """Notes that `view` shows elements of `viewed`. It holds just their base, so views of views do not pile up."""
    base: Tensor = viewed if viewed._base is None else viewed._base
    if base._views is None:
        base._views = []
        PyObject_GC_UnTrack(cython.cast(cython.p_void, base._views))
    if append_weakly(base._views, view):
        base._view_index = None
    view._base = base
    view.held_memory = viewed.memory()
    return 0


@cython.cfunc
def append_weakly(references: list, member: Any) -> cython.bint:
    """Adds to a list of weak references. Returns whether it also dropped the dead ones, as it does now and then."""
    size: cython.Py_ssize_t = len(references)
    if size >= 16 and size & (size - 1) == 0:
        living = [reference for reference in references if reference() is not None]
        if 2 * len(living) <= size:
            references[:] = living
    is_pruned: cython.bint = len(references) < size
    reference = PyWeakref_NewRef(member, None)
    PyObject_GC_UnTrack(cython.cast(cython.p_void, reference))  # it holds nothing, so it is in no cycle
    references.append(reference)
    return is_pruned


def base_of(x: Tensor) -> Tensor:
    """The Tensor that `x` is, or is a view of."""
    return x if x._base is None else x._base


def members_of(x: Tensor) -> list[Tensor]:
    """The base of `x` and all its living views, in the order in which they were made."""
    base: Tensor = base_of(x)
    return [base, *[view for reference in base._views or () if (view := reference()) is not None]]


def newest_views(x: Tensor, count: int) -> list[Tensor | None]:
    """The last views that were made in the family of `x`, in that order, with None for one that has died."""
    base: Tensor = base_of(x)
    return [reference() for reference in (base._views or [])[-count:]]
