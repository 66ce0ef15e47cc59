# What we need of NumPy, Python, C11 and POSIX beyond Cython's own declarations.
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

cdef extern from "<stdatomic.h>" nogil:
    ctypedef int atomic_int
    int atomic_fetch_add(atomic_int*, int)
    int atomic_load(atomic_int*)
    void atomic_store(atomic_int*, int)

cdef extern from "<sys/mman.h>" nogil:
    int madvise(void* address, size_t length, int advice)

cdef extern from "<sched.h>" nogil:
    int sched_yield()
