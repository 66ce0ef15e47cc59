# What we need of NumPy, Python and the operating system beyond Cython's own declarations.
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint8_t, uint64_t

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject* subtype, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides, void* data,
        int flags, PyObject* prototype
    )
    PyTypeObject PyArray_Type

    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void*, size_t) noexcept
        void* (*calloc)(void*, size_t, size_t) noexcept
        void* (*realloc)(void*, void*, size_t) noexcept
        void (*free)(void*, void*, size_t) noexcept

    ctypedef struct PyDataMem_Handler:
        char name[127]
        uint8_t version
        PyDataMemAllocator allocator

    object PyDataMem_SetHandler(object handler)

cdef extern from "Python.h":
    PyObject* PyEval_GetGlobals()
    void PyObject_GC_Track(void*)
    void PyObject_GC_UnTrack(void*)
    bint PyObject_GC_IsTracked(object)
    Py_ssize_t Py_REFCNT(PyObject*)
    uint64_t PyThreadState_GetID(PyThreadState* state)
    int PyContext_Enter(object context) except -1
    int PyContext_Exit(object context) except -1
    object PyObject_Vectorcall(object function, PyObject** arguments, size_t positional_count, PyObject* keywords)
    PyObject** PySequence_Fast_ITEMS(object sequence)

cdef extern from * nogil:
    """
    #ifdef _WIN32  /* MSVC has <stdatomic.h> only as an experiment. Each of these calls is a full barrier. */
    #include <intrin.h>
    typedef long tensorferry_atomic;
    #define tensorferry_fetch_add _InterlockedExchangeAdd
    #define tensorferry_load(atomic) _InterlockedExchangeAdd(atomic, 0)
    #define tensorferry_store _InterlockedExchange
    #else
    #include <stdatomic.h>
    typedef atomic_int tensorferry_atomic;
    #define tensorferry_fetch_add atomic_fetch_add
    #define tensorferry_load atomic_load
    #define tensorferry_store atomic_store
    #endif

    #ifdef __linux__
    #include <sys/mman.h>
    #define tensorferry_madvise madvise
    #else
    #define tensorferry_madvise(address, length, advice) (-1)
    #endif
    """
    ctypedef int atomic_int "tensorferry_atomic"
    int atomic_fetch_add "tensorferry_fetch_add"(atomic_int*, int)
    int atomic_load "tensorferry_load"(atomic_int*)
    void atomic_store "tensorferry_store"(atomic_int*, int)

    # Takes Linux's numbers for advice. On other systems it fails, as it does on a kernel that lacks the advice.
    int madvise "tensorferry_madvise"(void* address, size_t length, int advice)
