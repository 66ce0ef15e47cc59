cdef void copy_row(
    char* source, Py_ssize_t source_stride, char* target, Py_ssize_t target_stride, Py_ssize_t count, Py_ssize_t itemsize
) noexcept nogil
