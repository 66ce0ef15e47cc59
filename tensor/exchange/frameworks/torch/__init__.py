"""PyTorch.

torch has no read-only flag, so read-only memory becomes a copy-on-write tensor. A write, an export or a request for its
address moves it to a private copy. `explain`, `shares_memory`, `map_arrays`, `to_torch` and being the reference of
`to_like` leave it in place, and torch refuses `_lazy_clone` of it. Memory that has repeated elements, or spans over 1
MB and more than four times its size, is copied at once.

A shared CPU block survives a resize because we count its holders inside torch's storage, whose layout is checked at
first use. If that check fails, read-only memory is copied at once, and every shared storage is fixed in size for good.

torch holds float4 in pairs, so packed float4 from JAX is shared with it.
"""

from tensor.exchange.frameworks.torch.framework import FRAMEWORK as FRAMEWORK
