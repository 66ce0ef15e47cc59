# Functions of Python, NumPy and C11 that Cython's own declarations lack.
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject* subtype, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides, void* data,
        int flags, PyObject* prototype
    )
    PyTypeObject PyArray_Type

cdef extern from "Python.h":
    PyObject* PyEval_GetGlobals()
    void PyObject_GC_UnTrack(void*)
    Py_ssize_t Py_REFCNT(PyObject*)

cdef extern from "<stdatomic.h>" nogil:
    ctypedef int atomic_int
    int atomic_fetch_add(atomic_int*, int)
    int atomic_load(atomic_int*)
    void atomic_store(atomic_int*, int)
