from tensor.core.view cimport View


cdef object from_capsule(object capsule, object device, object stream, bint commits)
cdef object dtype_of(object array)
