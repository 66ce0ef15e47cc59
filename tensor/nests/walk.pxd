cimport cython

ctypedef object (*FrameworkLookup)(object)


@cython.final
cdef class Structure:
    cdef object kind
    cdef type container_type
    cdef tuple keys
    cdef object blueprint
    cdef tuple children
    cdef readonly Py_ssize_t leaf_count

    cdef object fill(self, list leaves, Py_ssize_t start)


cdef void set_framework_lookup(FrameworkLookup lookup) noexcept
cdef object array_framework(object value)
cpdef bint is_array(object value)
cpdef tuple flatten(object nest)
