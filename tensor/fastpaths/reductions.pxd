from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive
from tensor.fastpaths.elementwise cimport Chained
from tensor.host.sweep cimport Chain, Sweep

cdef extern from *:
    ctypedef void Vectorised "VECTORISED void"  # see setup.py


cdef class Reduction(Chained):
    cdef object identity
    cdef bint is_sum

    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
    cdef Tensor reduce_in_parts(self, Sweep* sweep, Primitive primitive, Tensor result, Py_ssize_t count)
