cimport numpy as cnp

from tensor.dlpack.dtypes cimport DType
from tensor.view cimport View


cpdef View private_copy(cnp.ndarray values, DType dtype)
