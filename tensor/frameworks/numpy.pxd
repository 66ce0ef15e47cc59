cimport numpy as cnp

from tensor.devices cimport Device
from tensor.dlpack.dtypes cimport DType
from tensor.frameworks.base cimport Framework
from tensor.memory cimport Memory
from tensor.view cimport View


cdef View read_ndarray(cnp.ndarray array, str origin)
