from tensor.core.dtypes cimport DType
from tensor.core.view cimport View
from tensor.engine.operators cimport Arithmetic


cpdef bint is_followed(object value)
cdef object run_ufunc(object ufunc, str method, tuple inputs, dict keywords)
cdef object run_function(object function, object types, tuple arguments, dict keywords)
cpdef object run_in_ops(object function, tuple arguments, dict keywords)
cdef object as_numpy_gives(object result, bint gives_scalars, tuple arguments, dict keywords)
