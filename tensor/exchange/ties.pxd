cimport cython

from tensor.core.view cimport Deferred, View
from tensor.exchange.frameworks.base cimport Framework
from tensor.exchange.plan cimport Plan, Request

cdef enum:
    LONGEST_KEY = 6 + 2 * 64  # six fixed words, then an extent and a stride for each axis


@cython.final
cdef class Ties:
    cdef dict firsts
    cdef dict identities
    cdef list kept

    cdef object first_like(self, object index, object leaf, Framework source, Plan plan, Request request)
    cdef bytes key_of(self, Plan plan, Request request)
