from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

cdef extern from "Python.h":
    bint Py_IsInitialized() nogil
    bint PyCapsule_IsValid(PyObject* capsule, const char* name)
    void* PyCapsule_GetPointer(PyObject* capsule, const char* name)
    void Py_DecRef(PyObject* owner)

cdef struct Ledger:
    int64_t deleter_calls
    PyObject* owner
