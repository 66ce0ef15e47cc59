cimport numpy as cnp

from tensor.dlpack.dtypes cimport DType
from tensor.view cimport View

ctypedef struct ByteCopy:
    char* target
    char* source
    size_t size


cpdef View private_copy(cnp.ndarray values, DType dtype)
