from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.operators cimport Operator
from tensor.exchange.frameworks.base cimport Framework
from tensor.core.view cimport View


cdef class Primitive(Operator)


cdef class FastPath:
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
    cdef bint update(self, Tensor x, object other)


cdef class Primitive(Operator):
    cdef readonly str name
    cdef readonly object kernel
    cdef public FastPath fast_path
    cdef readonly tuple operand_names
    cdef readonly tuple parameter_names
    cdef readonly bint is_variadic
    cdef readonly bint is_view
    cdef bint is_composed
    cdef readonly bint promotes
    cdef bint needs_floats
    cdef bint widens
    cdef bint values_only
    cdef Py_ssize_t first_promoted

    cdef tuple coerced(self, tuple arguments, Py_ssize_t count)
    cdef tuple promoted(self, tuple arguments, Py_ssize_t count)
    cdef object apply_widened(self, tuple arguments, Py_ssize_t count, DType dtype)
    cdef object run_composed(self, tuple arguments, Py_ssize_t count)
    cdef object run_in_numpy(self, object kernel, tuple arguments, DType dtype)
    cdef Tensor adopt(self, object value, tuple arguments, Py_ssize_t count)


cpdef bint holds_tensors(object value, int depth)
cpdef Tensor as_tensor(object value)
cpdef Tensor as_values(object value)
cpdef object as_operand(object value)
