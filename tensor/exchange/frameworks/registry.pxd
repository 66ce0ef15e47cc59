from tensor.exchange.frameworks.base cimport Framework


cpdef Framework framework_named(str name)
cpdef Framework framework_of(object candidate)
cdef Framework source_of(object x)
