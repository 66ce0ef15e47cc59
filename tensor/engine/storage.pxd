from tensor.array cimport Tensor


cpdef bint is_traced(Tensor x) noexcept
cpdef bint is_on_producer(Tensor x) noexcept
cpdef Tensor copy_on_host(Tensor x)
