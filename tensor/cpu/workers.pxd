cimport cython
from cpython.pythread cimport PyThread_type_lock

from tensor.capi cimport atomic_int

ctypedef void (*Task)(void* job, int part) noexcept nogil

ctypedef struct Assignment:
    Task task
    void* job
    int part_count
    atomic_int* next_part


@cython.final
cdef class Worker:
    cdef PyThread_type_lock wake
    cdef PyThread_type_lock done
    cdef Assignment* assignment


cdef int share_out(Task task, void* job, int part_count) except -1
