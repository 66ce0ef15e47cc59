from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from tensor.core.abi cimport DLManagedTensor, DLManagedTensorVersioned
from tensor.core.memory cimport Memory
from tensor.core.view cimport View


ctypedef struct Export:  # followed in memory by its shape and strides
    DLManagedTensorVersioned versioned
    DLManagedTensor legacy  # filled in only for a legacy capsule
    PyObject* holder
    size_t start
    size_t stop
    bint is_protected
    bint* was_released  # if not null, the deleter sets it
    Export* older  # the next live export in the same bucket
    Export** link  # the pointer that leads here


cdef Export* new_export(View view, uint64_t dl_flags)
cdef object export_capsule(View view, bint versioned, uint64_t dl_flags)
cdef Memory exported_memory(View view)
cdef bint was_exported_read_only(View view)
