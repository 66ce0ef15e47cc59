from tensor.array cimport Tensor
from tensor.devices cimport Device
from tensor.dlpack.dtypes cimport DType
from tensor.memory cimport Memory


cpdef bint is_traced(Tensor x) noexcept
cpdef bint is_on_producer(Tensor x) noexcept
cpdef bint is_on_host(Tensor x) noexcept
cpdef bint is_shareable(Tensor x) noexcept
