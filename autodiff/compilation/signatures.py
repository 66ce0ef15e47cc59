# MOVED
from typing import Any

import cython

from tensor.nests import splitting


@cython.ccall
def static_key(value: Any) -> tuple:
    return splitting.static_key(value)
