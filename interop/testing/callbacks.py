"""The deleter and the capsule destructor of the kit's producer.

They are compiled because consumers call them while an exception is in flight and after the interpreter has stopped.
A ctypes callback loses the exception in the first case, and crashes in the second.
"""

import cython
from cython.cimports.cpython.ref import PyObject
from cython.cimports.interop.testing.callbacks import (
    Ledger,
    Py_DecRef,
    Py_IsInitialized,
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def count_and_release(managed: cython.p_void) -> cython.void:
    # The ledger lies just before the struct, so that one deleter serves every version of the struct.
    ledger: cython.pointer[Ledger] = cython.cast(cython.pointer[Ledger], managed) - 1
    if Py_IsInitialized():
        with cython.gil:
            ledger.deleter_calls += 1
            if ledger.deleter_calls == 1:
                Py_DecRef(ledger.owner)


@cython.cfunc
@cython.exceptval(check=False)
def release_if_unused(capsule: cython.pointer[PyObject]) -> cython.void:
    if PyCapsule_IsValid(capsule, b"dltensor"):
        count_and_release(PyCapsule_GetPointer(capsule, b"dltensor"))
    elif PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        count_and_release(PyCapsule_GetPointer(capsule, b"dltensor_versioned"))


DELETER: int = cython.cast(cython.size_t, count_and_release)
CAPSULE_DESTRUCTOR: int = cython.cast(cython.size_t, release_if_unused)
