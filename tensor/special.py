"""Special functions, by the names of `scipy.special`, whose array API mode finds them here.

They run SciPy's functions on the CPU and JAX's under `jit`, with our own formulas where those lose digits: `log_ndtr`,
`logit`, and `polygamma` of negative numbers. First and second derivatives keep their relative accuracy in the tails.
`erf`, `erfc`, `ndtr`, `log_ndtr`, `xlogy`, `xlog1py` and `digamma` also take complex numbers on the CPU, where
`digamma` has no derivative.
"""

import tensor.wiring as _wiring  # noqa: F401
from tensor.ops.special import *  # noqa: F403
from tensor.ops.special import __all__ as __all__
