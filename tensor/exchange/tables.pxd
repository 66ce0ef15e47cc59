from tensor.core.dtypes cimport DType
from tensor.core.view cimport Deferred, View


cdef class Table(Deferred):
    cdef list names
    cdef list columns


cdef Table in_one_block(View block, list names)
cdef Table of_columns(object source, list columns, list names, str origin)
cdef int check_columns(Table table, DType dtype, bint is_asked)
cdef View join_columns(Table table, DType dtype, bint is_asked, bint in_row_major)
