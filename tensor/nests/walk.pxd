cimport cython


@cython.final
cdef class Structure:
    cdef object kind
    cdef type container_type
    cdef tuple keys
    cdef object blueprint
    cdef tuple children
    cdef readonly Py_ssize_t leaf_count

    cdef object fill(self, list leaves, Py_ssize_t start)


cpdef tuple flatten(object nest)
