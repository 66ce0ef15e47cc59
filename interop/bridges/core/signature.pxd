from tensor.exchange.frameworks.base cimport Framework
