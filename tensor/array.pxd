from tensor.producer cimport Producer
from tensor.view cimport View


cdef class Tensor(Producer):
    cdef object __weakref__


cdef Tensor tensor_on(View view)
