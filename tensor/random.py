"""Random numbers from explicit keys. A draw depends only on its arguments, eagerly and under `jit`."""

import tensor.wiring as _wiring  # noqa: F401
from tensor.ops.random import *  # noqa: F403
from tensor.ops.random import __all__ as __all__
