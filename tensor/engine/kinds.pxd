# The kinds of dtype, in the order in which they promote, read from DLPack's type codes.
from tensor.core.dtypes cimport DType

cdef enum:
    BOOLEAN = 0
    INTEGER = 1
    REAL = 2
    COMPLEX = 3


cdef inline int kind_of(DType dtype) noexcept:
    cdef int code = dtype.dl.code
    return INTEGER if code <= 1 else BOOLEAN if code == 6 else COMPLEX if code in (5, 18) else REAL


cdef inline int kind_of_scalar(object value) noexcept:
    # -1 for anything but a Python scalar
    kind = type(value)
    return REAL if kind is float else INTEGER if kind is int else BOOLEAN if kind is bool else COMPLEX if kind is complex else -1
