cimport numpy as cnp

from tensor.core.devices cimport Device
from tensor.core.dtypes cimport DType
from tensor.exchange.frameworks.base cimport Framework
from tensor.core.memory cimport Memory
from tensor.core.view cimport View


cdef View read_ndarray(cnp.ndarray array, str origin)
cdef View read_array_like(object source, str origin)
cdef View already_copied(View view, object cause, object source)
