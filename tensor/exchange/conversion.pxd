from tensor.exchange.frameworks.base cimport Framework
from tensor.exchange.plan cimport Plan, Request
from tensor.exchange.tables cimport Table
from tensor.core.view cimport Deferred, View


cdef object convert_array(object array, Framework source, Framework target, Request request)
cdef View read_for(object array, Framework source, Framework target, Request request)
cdef object carry_out(Plan plan, Framework target)
cdef View make_copy(Plan plan, Framework target)
cdef int check_values(Plan plan)
