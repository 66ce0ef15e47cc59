from tensor.core.dtypes cimport DType
from tensor.core.memory cimport Memory
from tensor.core.view cimport View

cdef enum:
    LARGEST_POOLED = 32 << 20  # bytes

ctypedef struct Header:  # sits just before the aligned bytes of each block
    void* start  # what malloc returned
    size_t capacity
    int size_class  # -1 for a block too large to pool
    Header* next_idle


cdef int give_memory(View view, DType dtype)
cdef object enter_numpy_context()
cdef int leave_numpy_context(object context)
