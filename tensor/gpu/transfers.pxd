from tensor.frameworks.base cimport Framework
from tensor.memory cimport Memory
from tensor.view cimport View
