from tensor.core.devices cimport Device
from tensor.core.dtypes cimport DType
from tensor.core.view cimport View
from tensor.exchange.frameworks.base cimport Framework
from tensor.exchange.libraries.offer cimport Offer
