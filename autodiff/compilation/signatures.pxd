# MOVED
cpdef tuple static_key(object value)
