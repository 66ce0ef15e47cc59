from tensor.core.abi cimport DLManagedTensorVersioned, DLPackExchangeAPI
from tensor.core.memory cimport Memory
from tensor.core.view cimport View


cdef View take_versioned(DLManagedTensorVersioned* managed, Memory memory)
cdef View take_capsule(object capsule, str origin)
cdef View peek_capsule(object capsule)
cdef DLPackExchangeAPI* exchange_table(object array_type)
