from tensor.engine.producer cimport Producer


cdef class Operator:
    cdef object apply(self, tuple arguments)
    cpdef bint update(self, object x, object other)


cdef class Arithmetic(Producer):
    pass


cdef Operator primitive_named(str name)
