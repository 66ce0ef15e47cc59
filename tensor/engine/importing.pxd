from tensor.engine.array cimport Tensor
from tensor.exchange.frameworks.base cimport Framework
