from tensor.core.devices cimport Device
from tensor.core.dtypes cimport DType
from tensor.core.view cimport View


cdef class Framework:
    cdef readonly str name
    cdef public object on_read
    cdef public object devices
    cdef public bint needs_plain_layout
    cdef readonly bint is_generic

    cdef View read(self, object array, bint must_share)
    cdef bint read_plain(self, object array, View view)
    cdef View peek(self, object array, bint must_share)
    cdef bint is_own(self, object array) except -1
    cdef object placement_of(self, object array)
    cdef DType choose_dtype(self, View view, DType asked)
    cdef Device choose_device(self, View view, Device asked)
    cdef int require_support(self, View view, DType dtype, Device device)
    cdef object obstacle(self, View view)
    cdef object build(self, View view, object placement)
    cdef object build_shared(self, View view, object placement)
