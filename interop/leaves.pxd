cdef tuple open_nest(object nest)
