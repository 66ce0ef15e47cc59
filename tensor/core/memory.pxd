cimport cython
cimport numpy as cnp

from tensor.core.abi cimport Deleter

cdef enum:
    ALIGNMENT = 64  # JAX shares nothing less aligned


@cython.final
cdef class Memory:
    cdef object owner
    cdef Deleter release
    cdef void* release_argument
    cdef Py_buffer buffer
    cdef readonly str origin
    cdef readonly bint is_foreign
    cdef readonly Py_ssize_t export_count
    cdef Memory exporter
    cdef object on_first_share
    cdef public object before_write
    cdef public object streams
    cdef bint owns_streams

    cpdef announce_write(self)
    cdef int order_by(self, object streams)
    cdef int claim(self)
    cdef int announce_share(self)
    cdef Memory export(self)


cdef Memory foreign_memory(object owner, str origin)
cdef Memory private_memory(object owner)
cdef cnp.ndarray ndarray_over(
    void* data, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* byte_strides, bint writable, object owner
)
