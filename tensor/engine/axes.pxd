cpdef tuple as_shape(object shape)
cpdef tuple as_axes(object axis, Py_ssize_t ndim)
cpdef object reduced_count(tuple shape, tuple axes)
cpdef bint is_basic_index(object index) except -1
cpdef tuple join_index(object arrays, object index)
