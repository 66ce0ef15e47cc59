from tensor.view cimport View


cpdef tuple reduce_view(View view, int protocol)
