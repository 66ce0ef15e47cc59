cimport cython

cdef extern from *:
    ctypedef struct UfuncTypes "PyUFuncObject":  # NumPy 2.6 leaves this field out of its own declarations
        const char* types

cdef enum:
    MAX_AXES = 8  # that are longer than one
    MAX_ARRAYS = 4  # the operands, and then the result
    MAX_PLACES = 32  # arrays, registers and constants
    MAX_REGISTERS = 6
    MAX_STEPS = 48
    BLOCK = 1024  # elements: the registers of a chain stay in the first-level cache
    REGISTER_WORDS = MAX_REGISTERS * BLOCK + 8  # with room to align them

cdef enum:  # in place of an axis, for a matrix product
    SPLIT_ROWS = -1
    SPLIT_COLUMNS = -2

ctypedef void (*Loop)(char** pointers, Py_ssize_t* extents, Py_ssize_t* strides, void* data) noexcept nogil

ctypedef struct LoopCall:
    Loop loop
    void* data
    Loop wrapped_loop  # NumPy's, where `loop` only gives it a dense result
    void* wrapped_data
    int place_count
    int places[3]
    int itemsizes[3]

ctypedef struct LoopChain:
    int step_count
    bint is_one_loop  # and it takes the arrays in their order
    LoopCall steps[MAX_STEPS]
    char* constants[MAX_PLACES]
    Py_ssize_t constant_strides[MAX_PLACES]

ctypedef struct Sweep:
    LoopChain* loops
    int array_count
    int ndim
    char* origins[MAX_ARRAYS]
    Py_ssize_t extents[MAX_AXES]
    Py_ssize_t strides[MAX_AXES][MAX_ARRAYS]  # in bytes
    bint has_core  # a matrix product: each element of the sweep is a matrix
    Py_ssize_t core_extents[3]
    Py_ssize_t core_strides[6]
    int split_axis
    int part_count
    Py_ssize_t bytes_between_partials  # a reduction that is split along a reduced axis has a result for each part


@cython.final
cdef class Chain:
    cdef LoopChain loops
    cdef object result_dtype
    cdef list constants


cdef void prepare_own(Sweep* sweep, LoopChain* loops, Loop loop, void* data, int array_count) noexcept
cdef void simplify(Sweep* sweep, int leader) noexcept
cdef void plan_split(Sweep* sweep, Py_ssize_t work) noexcept
cdef int run(Sweep* sweep, Py_ssize_t work)
