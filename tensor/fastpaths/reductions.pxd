from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive
from tensor.fastpaths.elementwise cimport Chained
from tensor.host.sweep cimport Chain, Sweep
