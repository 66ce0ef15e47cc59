"""The private attributes of torch's modules and tensors that the bridges use. None has a public counterpart.

This does not import torch, since a JAX or Tensor function may be bridged without it.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

Table = Callable[[Any], dict[Any, Any]]  # from a module to one of its own dicts, not a copy

parameters_of: Table = operator.attrgetter("_parameters")
buffers_of: Table = operator.attrgetter("_buffers")
children_of: Table = operator.attrgetter("_modules")
backward_hooks_of: Table = operator.attrgetter("_backward_hooks")
version_of = operator.attrgetter("_version")  # a tensor's count of writes in place

# What torch's own code reads or assigns when it runs any module.
ATTRIBUTES_USED_BY_TORCH = frozenset(
    {"training", "_parameters", "_buffers", "_modules", "_flat_weights", "_flat_weight_refs"}
    | {"_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"}
)


def global_forward_hooks() -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The dicts of the hooks that run before, and after, every module.

    Where torch lacks them, `look_up_all` refuses torch's functions, and a Tensor function has no use for them.
    """
    registry = sys.modules["torch"].nn.modules.module
    return getattr(registry, "_global_forward_pre_hooks", {}), getattr(registry, "_global_forward_hooks", {})


def look_up_all(tensor: Any, module: Any) -> None:
    """Raises an AttributeError if torch lacks one of the above."""
    version_of(tensor)
    for table_of in (parameters_of, buffers_of, children_of, backward_hooks_of):
        table_of(module)
    operator.attrgetter("_global_forward_pre_hooks", "_global_forward_hooks")(sys.modules["torch"].nn.modules.module)
