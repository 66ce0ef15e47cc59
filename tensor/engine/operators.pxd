from tensor.engine.producer cimport Producer


cdef class Operator:
    cdef object apply(self, tuple arguments)
    cpdef bint update(self, object x, object other)


cdef class Arithmetic(Producer):
    cdef public bint _is_scalar


cdef Operator primitive_named(str name)
cdef object operate(str name, object left, object right)
cdef object scalar_if_0d(Arithmetic result)
