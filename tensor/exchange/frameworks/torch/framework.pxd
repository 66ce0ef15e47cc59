from tensor.core.dtypes cimport DType
from tensor.exchange.frameworks.base cimport Framework
from tensor.core.memory cimport Memory
from tensor.core.view cimport View
