"""The array API's linear algebra extension. Each function takes a stack of matrices wherever it takes one."""

import tensor.wiring as _wiring  # noqa: F401
from tensor.ops.linalg import *  # noqa: F403
from tensor.ops.linalg import __all__ as __all__
