from tensor.core.view cimport View
from tensor.exchange.frameworks.base cimport Framework
