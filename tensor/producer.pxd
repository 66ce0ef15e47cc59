from tensor.view cimport View


cdef class Producer(View):
    pass
