# What the engine needs of Python, NumPy and POSIX beyond Cython's own declarations.
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint8_t, uint64_t

cdef extern from "numpy/arrayobject.h":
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
    uint64_t PyThreadState_GetID(PyThreadState* state)
    int PyContext_Enter(object context) except -1
    int PyContext_Exit(object context) except -1
    object PyObject_Vectorcall(object function, PyObject** arguments, size_t positional_count, PyObject* keywords)
    PyObject** PySequence_Fast_ITEMS(object sequence)

cdef extern from "<sys/mman.h>" nogil:
    int madvise(void* address, size_t length, int advice)

cdef extern from "<sched.h>" nogil:
    int sched_yield()
