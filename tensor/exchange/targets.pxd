from tensor.exchange.frameworks.base cimport Framework


cpdef Framework target_of(object library)
