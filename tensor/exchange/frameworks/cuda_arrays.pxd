from tensor.exchange.frameworks.base cimport Framework
from tensor.core.view cimport View
