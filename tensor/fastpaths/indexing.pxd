from libc.stdint cimport int64_t

from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport FastPath, Primitive
from tensor.fastpaths.elementwise cimport Elementwise
from tensor.host.sweep cimport Chain, LoopCall

ctypedef struct Rows:
    char* table
    char* picked  # a row for each index
    int64_t* indices
    Py_ssize_t index_count
    Py_ssize_t row_count
    Py_ssize_t row_bytes
    int part_count
    LoopCall* add
