cimport cython

from tensor.engine.array cimport Tensor
from tensor.engine.recording cimport Recorder, ThreadState


@cython.final
cdef class Batch:
    cdef readonly object axis
    cdef readonly Tensor rows


@cython.final
cdef class Scope:
    cdef readonly object axis
    cdef readonly Py_ssize_t size
    cdef readonly Py_ssize_t depth
    cdef readonly object writes
    cdef tuple outer
    cdef dict others

    cpdef bint maps(self, object value)
    cpdef Tensor batched(self, Tensor rows)
    cpdef object unwrapped(self, object value)
    cpdef tuple outer_recorders(self)
    cpdef notify_inner(self, object primitive, tuple arguments, object result)
    cdef object run(self, object primitive, tuple arguments, Py_ssize_t count)


cpdef bint is_batched(object value)
cpdef Scope innermost_scope(object values)
cpdef require_opened_inside(Recorder recorder, object values)
cdef object run_if_batched(object primitive, tuple arguments, Py_ssize_t count)
