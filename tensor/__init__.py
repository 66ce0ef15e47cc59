"""The array type, its array API namespace, and the boundary that it shares with other frameworks.

The ops are half of the time that importing would take, and conversions do not need them, so they wait to be used.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

from tensor import built as built

if TYPE_CHECKING:
    from tensor import ops as ops
    from tensor.namespace import *  # noqa: F403
else:

    def _load_namespace() -> dict[str, Any]:
        namespace = importlib.import_module("tensor.namespace")
        names = globals()
        names.update({name: getattr(namespace, name) for name in ("__all__", *namespace.__all__)})
        names.pop("__getattr__", None)  # while it exists, Python looks up each `xp.name` the slow way
        return names

    def __getattr__(name: str) -> Any:
        is_inner_module = name not in ("dlpack", "fft", "linalg", "nn") and importlib.util.find_spec(f"tensor.{name}")
        if is_inner_module or name not in _load_namespace():  # `from tensor import module` asks before it imports
            raise AttributeError(f"module 'tensor' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return list(_load_namespace())

    importlib.import_module("tensor.engine.importing")  # the core, which others reach by attribute
