"""The private names of torch that the bridges use, other than the attributes in `core/torch_attributes.py`.

Those that are only quicker have a self-check, and a public way beside them. The first few have no public counterpart.
Importing this needs none of them, so that torch can call other frameworks' functions whichever is missing.
"""

import functools
import importlib
import operator
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.graph import get_gradient_edge

from interop.bridges.core import torch_attributes
from interop.bridges.core.signature import Arrays
from tensor.core.extras import private_names_for
from tensor.nests.splitting import Positions

schema_of = operator.attrgetter("_schema")  # of an op
base_of = operator.attrgetter("_base")  # of a view, and None for any other tensor
number_of = operator.methodcaller("_sequence_nr")  # of an autograd node

_TorchDispatchMode: Any = object  # `require_callee_names` says that it is missing
with suppress(ImportError, AttributeError):
    _TorchDispatchMode = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode


def require_callee_names() -> None:
    """Raises if torch lacks a name without which its functions cannot be observed."""
    with private_names_for("interop.torch_function", torch):
        from torch.overrides import _get_current_function_mode  # noqa: F401
        from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode, _pop_mode  # noqa: F401

        schema_of(torch.ops.aten.add.Tensor)
        base_of(torch.Tensor)
        next_node_number()
        saved_tensor_hooks()
        operator.attrgetter("ExpBackward0._sequence_nr", "ExpBackward0._raw_saved_result")(torch._C._functions)
        torch_attributes.look_up_all(torch.Tensor, torch.nn.Module())


class DispatchMode(_TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch would import its compiler, which takes seconds."""
        return False


def in_mode(mode: Any, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`with mode`, for a dispatch or function mode, which Ctrl-C may interrupt while it is being entered or left."""
    try:
        with mode:
            return work(*args, **kwargs)
    except KeyboardInterrupt:
        modes = torch.utils._python_dispatch
        if mode in (modes._get_current_dispatch_mode(), torch.overrides._get_current_function_mode()):
            try:
                mode.__exit__(None, None, None)
            except IndexError:  # a dispatch mode had begun to put its flags back
                modes._pop_mode()
        raise


def next_node_number() -> int:
    return torch.autograd._get_sequence_nr()


def saved_tensor_hooks() -> tuple[Callable[..., Any], ...]:
    """The two that `saved_tensors_hooks` has installed, or none."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) or ()


def unpacking_hooks_of(node: Any) -> list[Callable[..., Any] | None]:
    """For each tensor that an autograd node has saved."""
    fields = [getattr(node, name) for name in dir(node) if name.startswith("_raw_saved_")]
    return [saved.unpack_hook for field in fields for saved in (field if type(field) is tuple else [field]) if saved]


def nonstrict_trace(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compiler.nonstrict_trace`, which is private before torch 2.14."""
    home = torch.compiler if hasattr(torch.compiler, "nonstrict_trace") else importlib.import_module("torch._dynamo")
    with private_names_for("a bridge under torch.compile", torch):
        return home.nonstrict_trace(function)


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it is a wrapper that a `torch.func` transform has made."""
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


def _passes(check: Callable[[], bool]) -> bool:
    try:
        with torch.inference_mode(False), torch.enable_grad():
            return check()
    except Exception:
        return False


def _private_transform_check() -> bool:
    native = torch._C
    return (
        native._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or native._is_tracing()
        or (native._len_torch_dispatch_stack() > 0 and is_making_fx())
    )


def _transform_check_works() -> bool:
    seen = []
    # The check stops at its first true answer, and the import may be under a transform.
    torch._C._is_tracing(), torch._C._len_torch_dispatch_stack()

    def look(row: torch.Tensor) -> torch.Tensor:
        seen.append(_private_transform_check())
        return row

    torch.vmap(look)(torch.empty(1))
    with nullcontext() if _private_transform_check() else forward_ad.dual_level():
        seen.append(_private_transform_check())
    return all(seen)


def assume_transform() -> bool:
    """torch has no public way to ask, and the path for transforms is right for plain calls too."""
    return True


under_transform = _private_transform_check if _passes(_transform_check_works) else assume_transform

# Whether the backward pass that is running was given `retain_graph`. Without it, a graph lasts as long as its node.
retains_graph = getattr(getattr(torch._C, "_autograd", None), "_get_current_graph_task_keep_graph", lambda: True)


# One call, unlike the context manager, so Ctrl-C cannot stop it half way.
set_grad_enabled = getattr(torch._C, "_set_grad_enabled", torch.set_grad_enabled)


def _autograd_is_excluded() -> bool:
    return torch._C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD_KEY)


# Whether autograd is switched off beneath the grad mode: in inference mode, and inside any custom op.
_AUTOGRAD_KEY: Any = getattr(getattr(torch._C, "DispatchKey", None), "AutogradFunctionality", None)
is_below_autograd = _autograd_is_excluded if _passes(lambda: not _autograd_is_excluded()) else lambda: True


def is_making_fx() -> bool:
    """Whether `make_fx` is recording ops, as it does for `torch.func.linearize`."""
    module = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return module is not None and module.get_proxy_mode() is not None


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` for use outside transforms, without the part in Python that looks for them."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


def public_vmap(function: Callable[..., Any], inputs: Arrays, mapped: Positions) -> list[Any]:
    axes = tuple(0 if position in mapped else None for position in range(len(inputs)))
    return torch.vmap(lambda *rows: list(function(*rows)), axes)(*inputs)


def direct_vmap(function: Callable[..., Any], inputs: Arrays, mapped: Positions) -> list[Any]:
    """Skips the handling of nests in Python, which takes twice as long as a small module does."""
    functorch, size, rows = torch._C._functorch, inputs[mapped[0]].shape[0], list(inputs)
    leave = functorch._vmap_decrement_nesting  # looked up first, so that a level is never left open
    level = functorch._vmap_increment_nesting(size, "error")
    try:
        for position in mapped:
            rows[position] = functorch._add_batch_dim(rows[position], 0, level)
        return [functorch._remove_batch_dim(output, level, size, 0) for output in function(*rows)]
    finally:
        leave()


def _direct_vmap_works() -> bool:
    inputs = [torch.eye(2, 3, device="cpu"), torch.ones(2, device="cpu")]
    arguments = (lambda x, y: [x - x.mean(), y]), inputs, (0,)
    return all(map(torch.equal, public_vmap(*arguments), direct_vmap(*arguments)))


@functools.cache
def vmap_function() -> Callable[[Callable[..., Any], Arrays, Positions], list[Any]]:
    return direct_vmap if _passes(_direct_vmap_works) else public_vmap


def public_backward(roots: Arrays, leaves: Arrays, cotangents: Arrays, retains: bool) -> Arrays:
    return torch.autograd.grad(roots, leaves, cotangents, retain_graph=retains, allow_unused=True)


def engine_backward(roots: Arrays, leaves: Arrays, cotangents: Arrays, retains: bool) -> Arrays:
    """Skips the checks in Python, which the engine repeats, and which take as long as a small backward pass."""
    engine: Any = torch.autograd.Variable._execution_engine
    return engine.run_backward(tuple(roots), tuple(cotangents), retains, False, tuple(leaves), True, False)


def _engine_works() -> bool:
    used, unused = (torch.full((2,), 3.0, device="cpu", requires_grad=True) for _ in range(2))
    roots = [get_gradient_edge(used * used)]
    engine_backward(roots, [used], [used.detach()], True)
    gradient, none = engine_backward(roots, [used, unused], [used.detach()], False)
    return gradient.tolist() == [18, 18] and not gradient.requires_grad and none is None and used.grad is None


@functools.cache
def backward_function() -> Callable[[Arrays, Arrays, Arrays, bool], Arrays]:
    return engine_backward if _passes(_engine_works) else public_backward
