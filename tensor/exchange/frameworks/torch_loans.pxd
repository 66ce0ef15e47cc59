from tensor.core.dtypes cimport DType
from tensor.core.view cimport View

cdef extern from *:
    # A variable that calls `unlock_moves` when its function ends, even by one of torch's C++ exceptions.
    ctypedef int Unlocker "__attribute__((cleanup(tensorferry_unlock_moves))) int"


cdef void unlock_moves "tensorferry_unlock_moves"(int* unlocker) noexcept nogil

cdef bint can_lend(View view) except -1
cdef void copy_on_write(object tensor) noexcept
cdef void copy_on_write_if_unwritable(object tensor) noexcept
