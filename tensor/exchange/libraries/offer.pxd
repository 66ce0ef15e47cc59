cimport cython

from tensor.core.view cimport View
from tensor.exchange.exporting cimport Export


@cython.final
cdef class Offer:
    cdef View view
    cdef Export* export
    cdef bint was_released
    cdef bint was_asked

    cdef object capsule(self, View view, bint versioned)
    cdef object bare_capsule(self)
    cdef bint is_held(self) noexcept


cdef Offer offer_of(View view)
