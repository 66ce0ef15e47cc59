cimport numpy as cnp

from tensor.frameworks.base cimport Framework
from tensor.view cimport View
