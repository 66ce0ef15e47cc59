"""The array API's Fourier transform extension."""

import tensor.wiring as _wiring  # noqa: F401
from tensor.ops.fft import *  # noqa: F403
from tensor.ops.fft import __all__ as __all__
