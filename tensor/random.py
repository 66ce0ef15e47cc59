"""Random numbers from explicit keys. A draw depends only on its arguments, eagerly and under `jit`.

The bits are those of NumPy's `Philox` generator, and a draw lands on its key's device. Bounds and probabilities may be
arrays, and give the shape if that is None. One that is out of range raises ValueError, under `jit` too. `normal`
reaches 6.6 in float32 and 9.4 in float64. No value of `integers` is likelier than another by more than one part in
2**32.
"""

import tensor.wiring as _wiring  # noqa: F401
from tensor.ops.random import *  # noqa: F403
from tensor.ops.random import __all__ as __all__
