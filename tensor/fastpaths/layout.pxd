from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.host.sweep cimport Sweep
from tensor.core.memory cimport Memory

cdef Tensor new_tensor(DType dtype, int ndim, Py_ssize_t* shape)
cdef bint is_aligned(Tensor x)
cdef bint has_extents(Tensor x, int ndim, Py_ssize_t* shape)
cdef bint store_scalar(object value, DType dtype, void* slot)
cdef bint broadcast_into(Py_ssize_t* shape, int ndim, Tensor x, int own_ndim)
cdef void lay_out(Sweep* sweep, int array, Tensor x, int own_ndim, Py_ssize_t* shape, int ndim) noexcept
cdef void lay_out_scalar(Sweep* sweep, int array, void* slot) noexcept
