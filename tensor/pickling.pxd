from tensor.core.view cimport View


cpdef tuple reduce_view(View view, int protocol)
