from tensor.devices cimport Device
from tensor.dlpack.dtypes cimport DType
from tensor.frameworks.base cimport Framework
from tensor.memory cimport Memory
from tensor.view cimport View
