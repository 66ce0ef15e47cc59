"""The private names of torch that tracing uses. None has a public counterpart."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from interop.bridges.core.torch_attributes import look_up_all
from interop.bridges.torch.private import base_of, next_node_number, saved_tensor_hooks, schema_of
from tensor.core.extras import private_names_for

address_of = operator.attrgetter("_cdata")  # of a tensor or a storage
function_of = operator.attrgetter("_forward_cls")  # of the node of a custom `autograd.Function`

with private_names_for("interop.translate", torch):
    from torch._decomp import decomposition_table as decomposition_table
    from torch._subclasses import fake_tensor as fake_tensor
    from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

    OpOverload, HigherOrderOperator = torch._ops.OpOverload, torch._ops.HigherOrderOperator
    grouped_mm, is_mask_left_aligned = torch._grouped_mm, torch._nested_tensor_from_mask_left_aligned
    CONDITION_OF_A_CHECK = torch.ops.aten._is_all_true  # as in `torch.distributions`
    running_node = torch._C._current_autograd_node
    is_forward_mode_enabled = torch._C._is_fwd_grad_enabled
    without_dispatch_modes, without_function_modes = torch._C._DisableTorchDispatch, torch._C.DisableTorchFunction
    _Key = torch._C.DispatchKey


def hooks_of(tensor: torch.Tensor) -> list[Callable[..., Any]]:
    return list((tensor._backward_hooks or {}).values())


def count_of_outputs(node: Any) -> int:
    """Of the forward op that made an autograd node."""
    return len(node._input_metadata)


def has_accumulation_hooks(tensor: torch.Tensor) -> bool:
    return bool(tensor._post_accumulate_grad_hooks)


def hooks_of_all_modules() -> list[Callable[..., Any]]:
    kinds = "forward_pre", "forward", "backward_pre", "backward"
    return [hook for kind in kinds for hook in getattr(torch.nn.modules.module, f"_global_{kind}_hooks").values()]


def is_traced(value: Any) -> bool:
    return issubclass(type(value), fake_tensor.FakeTensor)


def mark_as_parameter(tensor: Any) -> None:
    """Makes it an instance of `nn.Parameter`, whatever its class."""
    tensor._is_param = True


def keeping_conjugates_lazy() -> Any:
    """torch would resolve them below autograd, into copies that seem to need no gradient."""
    return torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_Key.Conjugate).add(_Key.Negative))


def is_composite(op: Any) -> bool:
    """Whether torch defines it by other ops. Autograd takes such an op apart, unless it is switched off."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _Key.CompositeImplicitAutograd)


class _Sample(torch.autograd.Function):
    """Its node, like any custom Function's, has the attributes that tracing reads of nodes."""


# The names that are otherwise first looked up in the middle of a trace, where the user's code would get the blame.
with private_names_for("interop.translate", torch):
    for _look_up in (address_of, base_of, has_accumulation_hooks, operator.attrgetter("_backward_hooks")):
        _look_up(torch.Tensor)  # type: ignore[arg-type]
    operator.attrgetter("_forward_cls", "_input_metadata", "_sequence_nr")(_Sample._backward_cls)
    operator.attrgetter("FakeTensor", "FakeTensorMode", "UnsupportedOperatorException")(fake_tensor)
    operator.attrgetter("DataDependentOutputException", "DynamicOutputShapeException")(fake_tensor)
    schema_of(torch.ops.aten.add.Tensor)
    is_composite(torch.ops.aten.add.Tensor)
    hooks_of_all_modules()
    next_node_number()
    look_up_all(torch.Tensor, torch.nn.Module())
    with keeping_conjugates_lazy():
        saved_tensor_hooks()
