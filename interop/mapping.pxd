from tensor.exchange.ties cimport Ties
from tensor.exchange.frameworks.base cimport Framework
from tensor.exchange.plan cimport Request
from tensor.core.view cimport View
