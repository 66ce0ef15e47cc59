from tensor.host.cast_loops cimport Cast, CastLoop, Lookup, ScreenWords
from tensor.core.capi cimport atomic_int
from tensor.core.dtypes cimport DType
from tensor.core.view cimport View

cdef enum:
    BLOCK_WORDS = 1024  # of eight bytes, in the wider dtype: a block stays in the first-level cache from its screen to its cast

ctypedef struct CastJob:
    CastLoop loop  # or null, to screen alone
    Lookup* lookup
    ScreenWords* screen  # or null, to cast alone
    atomic_int has_tripped


cdef View empty_view(tuple shape, DType dtype)
cdef View empty_like(View model, DType dtype)
cdef View private_copy(View source)
cdef int copy_into(View target, View source)
cdef bint cast_into(View target, View source, bint screens)
cdef bint surely_fits(View source, DType dtype)
