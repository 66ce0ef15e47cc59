from tensor.exchange.frameworks.base cimport Framework
from tensor.nests.splitting cimport Splitter


cdef class BridgeSplitter(Splitter):
    cdef object callee
    cdef str callee_name
    cdef bint is_traced

    cpdef as_input(self, object leaf)
    cpdef as_static(self, object leaf)
    cpdef key_of(self, object static)
    cdef bint is_float(self, object leaf)
