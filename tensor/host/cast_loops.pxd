cimport cython
from libc.stdint cimport uint64_t

from tensor.core.dtypes cimport DType

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__)  /* whose loader picks the version for the processor */
    #define TENSORFERRY_VECTORISED __attribute__((target_clones("avx2", "default")))
    #else
    #define TENSORFERRY_VECTORISED
    #endif
    """
    ctypedef void Vectorised "TENSORFERRY_VECTORISED void"  # as a function's result, has it compiled for AVX2 too

ctypedef struct Lookup:
    char* table
    int source_size
    int target_size

ctypedef void (*CastLoop)(void* source, void* target, Py_ssize_t count, Lookup* lookup) noexcept nogil  # aligned, no gaps

ctypedef struct MaskWords:  # see tensor.host.losses.RangeMasks
    uint64_t magnitude
    uint64_t reach_limit
    uint64_t reach_exempt
    uint64_t carries
    uint64_t neighbours
    uint64_t forbidden


@cython.final
cdef class Cast:
    cdef CastLoop loop
    cdef Lookup lookup
    cdef bytes table
    cdef bint is_lossless
    cdef bint has_masks
    cdef MaskWords masks


cdef Cast find_cast(DType source, DType target)
cdef bint may_not_fit(MaskWords* masks, char* block, Py_ssize_t size) noexcept nogil
cdef int cast_by_numpy(object target, DType wanted, object source, DType given)
