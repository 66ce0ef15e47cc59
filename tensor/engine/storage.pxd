from tensor.engine.array cimport Tensor
from tensor.core.devices cimport Device
from tensor.core.dtypes cimport DType
from tensor.core.memory cimport Memory


cpdef bint is_traced(Tensor x)
cpdef bint is_on_producer(Tensor x)
cpdef bint is_on_host(Tensor x)
cpdef bint is_shareable(Tensor x)
cpdef bint spans_overlap(Tensor x, Tensor other)
cpdef write_on_host(Tensor x, object arrays, object index, object values)
