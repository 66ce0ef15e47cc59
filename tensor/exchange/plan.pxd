cimport cython

from tensor.core.devices cimport Device
from tensor.core.dtypes cimport DType
from tensor.exchange.frameworks.base cimport Framework
from tensor.core.view cimport Deferred, Shard, View


@cython.final
cdef class Request:
    cdef DType dtype
    cdef dict casts
    cdef Device device
    cdef object placement
    cdef bint spreads
    cdef object copy

    cdef DType dtype_for(self, DType given)


@cython.final
cdef class Plan:
    cdef readonly View view
    cdef readonly DType dtype
    cdef readonly Device device
    cdef readonly object cause
    cdef readonly object layout
    cdef bint is_narrowing
    cdef bint has_asked_dtype
    cdef bint keeps_array
    cdef bint must_share
    cdef object placement


cpdef Request make_request(object dtype, object device, object copy, bint in_nest)
cdef bint comes_back_unread(object array, Framework source, Framework target, Request request)
cdef Plan make_plan(object array, View view, Framework source, Framework target, Request request)
cdef bint needs_no_plan(View view, Framework target, Request request)
