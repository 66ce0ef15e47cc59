"""Finds `torch.utils.checkpoint` in the graph of a call whose backward pass no bridge will run."""

from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

from interop.bridges.torch import private
from tensor.nests.splitting import split


def refusing_checkpoints(work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A checkpoint would run the module again after the call, with its own weights and with torch's generator."""
    first = private.next_node_number()
    result = work(*args, **kwargs)
    pending: list[Any] = [getattr(array, "grad_fn", None) for array in split(result)[0]]
    seen = {None}
    while pending:
        if (node := pending.pop()) not in seen and private.number_of(node) >= first:
            if _is_checkpointed(node):
                raise RuntimeError(
                    "the module uses torch.utils.checkpoint, whose second run would not get the weights, buffers or "
                    "key passed to `apply`; turn that off, and checkpoint on the caller's side instead"
                )
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return result


def _is_checkpointed(node: Any) -> bool:
    if type(node).__name__ == "CheckpointFunctionBackward":
        return True
    callers = private.saved_tensor_hooks()  # a checkpoint around the whole call repeats the call, arguments and all
    hooks = [hook for hook in private.unpacking_hooks_of(node) if hook not in callers]
    return any(getattr(hook, "__module__", None) == torch.utils.checkpoint.__name__ for hook in hooks)
