from tensor.host.cast_loops cimport Cast, CastLoop, Lookup, MaskWords
from tensor.core.capi cimport atomic_int
from tensor.core.dtypes cimport DType
from tensor.core.view cimport View

cdef enum:
    BLOCK_WORDS = 1024  # of eight bytes, in the wider dtype: a block stays in the first-level cache between its check and its cast

ctypedef struct CastJob:
    CastLoop loop  # or null, to check alone
    Lookup* lookup
    MaskWords* masks  # or null, to cast alone
    atomic_int has_doubt


cdef View empty_view(tuple shape, DType dtype)
cdef View empty_like(View model, DType dtype)
cdef View private_copy(View source)
cdef int copy_into(View target, View source)
cdef bint cast_into(View target, View source, bint checks_range)
cdef bint surely_fits(View source, DType dtype)
