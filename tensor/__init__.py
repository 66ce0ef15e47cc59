"""The array type, its array API namespace, and the boundary that it shares with other frameworks.

The ops are half of the time that importing would take, and conversions do not need them, so they wait to be used.
"""

import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from tensor import built as built
from tensor.engine.borrowed_names import refuse_missing_name as _refuse_missing_name
from tensor.engine.slots import METHODS as _METHODS
from tensor.exchange.frameworks.registry import register_tensor as _register_tensor

if TYPE_CHECKING:
    from tensor.namespace import *  # noqa: F403
    from tensor.namespace import __array_api_version__ as __array_api_version__
    from tensor.ops.inspection import __array_namespace_info__ as __array_namespace_info__
else:

    def _load_namespace() -> dict[str, Any]:
        namespace = vars(importlib.import_module("tensor.namespace"))
        public = sorted(name for name in namespace if not name.startswith("_") or name.startswith("__array_"))
        names = globals()
        names.update({name: namespace[name] for name in public}, __all__=public)
        names["__getattr__"] = _refuse_missing_name
        return names

    def __getattr__(name: str) -> Any:
        is_public_module = name in ("dlpack", "fft", "linalg", "nn", "random", "special")
        is_inner_module = not is_public_module and importlib.util.find_spec(f"tensor.{name}")
        if is_inner_module or name not in _load_namespace():  # `from tensor import module` asks before it imports
            _refuse_missing_name(name)
        return globals()[name]

    def __dir__() -> list[str]:
        return list(_load_namespace())


def _load_framework() -> Any:
    """A conversion is about to make the first Tensor, which needs its methods."""
    importlib.import_module("tensor.wiring")
    return importlib.import_module("tensor.engine.target").FRAMEWORK


_register_tensor(_load_framework)
_METHODS.namespace = sys.modules[__name__]
