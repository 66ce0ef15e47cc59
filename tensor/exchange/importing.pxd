from tensor.array cimport Tensor
from tensor.frameworks.base cimport Framework
from tensor.view cimport View
