"""Special functions, by the names of `scipy.special`, whose array API mode finds them here."""

import tensor.wiring as _wiring  # noqa: F401
from tensor.ops.special import *  # noqa: F403
from tensor.ops.special import __all__ as __all__
