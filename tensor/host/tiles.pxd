from tensor.host.sweep cimport Loop, Sweep

cdef extern from *:
    """
    #ifdef __GNUC__
    #define tensorferry_prefetch __builtin_prefetch
    #else
    #define tensorferry_prefetch(address) ((void)0)
    #endif
    """
    # As a function's result, makes it part of each processor's version of its caller.
    ctypedef void Inlined "Py_ALWAYS_INLINE void"
    void prefetch "tensorferry_prefetch"(const void* address) noexcept nogil

cdef enum:
    SHORTEST_SIDE = 8  # of a plane that is worth tiling
    CACHE_LINE = 64
    VECTOR = 16  # bytes, as every processor has
    BLOCK_BYTES = VECTOR * VECTOR  # at most
    PAGE = 4096
    STRIP_ROWS = 256
    TILE_ROWS = 64
    TILE_ROW_BYTES = 256
    TILE_WORDS = (TILE_ROWS * TILE_ROW_BYTES) >> 3

# A plane of a copy. Its rows are dense in the target, and its columns lie close together in the source.
ctypedef struct Plane:
    Loop loop  # copies or casts one row
    void* data
    bint only_copies
    Py_ssize_t source_size
    Py_ssize_t target_size
    Py_ssize_t row_count  # 0 for the one of these two that the sweep supplies
    Py_ssize_t column_count
    Py_ssize_t source_row_stride
    Py_ssize_t source_column_stride
    Py_ssize_t target_row_stride


cdef bint sweep_by_tiles(Sweep* sweep, Plane* plane)
