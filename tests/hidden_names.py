"""Hides private names of torch and JAX in turn, as a new release might: `python -m tests.hidden_names [NAME ...]`.

For each it prints a line of JSON, which says how the features of that framework fared. A name is hidden from all code
but the framework's own, which a release would have brought along. Each gets a forked process, which has yet to import
the modules that use it.
"""

import gc
import importlib
import inspect
import json
import os
import pkgutil
import re
import sys

import jax
import numpy as np
import torch
from torch.autograd import forward_ad

import autodiff
import interop

CALLEE, TRANSLATE = "interop.torch_function", "interop.translate"
# Each name, with the features that cannot do without it.
NEEDED_BY = {
    **dict.fromkeys(
        [
            "jax._src.lax.control_flow.loops._scan_known_hoisting",
            "jax._src.lax.control_flow.loops.pe",
            "jaxlib._jax.buffer_to_dlpack_managed_tensor",
            "jaxlib._jax.collect_garbage",
            "jaxlib._jax.dlpack_managed_tensor_to_buffer",
            "jaxlib.xla_client.make_cpu_client",
            "torch._C._are_functorch_transforms_active",
            "torch._C._autograd._get_current_graph_task_keep_graph",
            "torch._C._dispatch_keys",
            "torch._C._dispatch_tls_is_dispatch_key_excluded",
            "torch._C._DisableFuncTorch",
            "torch._C._functorch._add_batch_dim",
            "torch._C._functorch._remove_batch_dim",
            "torch._C._functorch._vmap_decrement_nesting",
            "torch._C._functorch._vmap_increment_nesting",
            "torch._C._is_tracing",
            "torch._C._len_torch_dispatch_stack",
            "torch._C._set_grad_enabled",
            "torch._lazy_clone",
            "torch.autograd.forward_ad._current_level",
            "torch.autograd.Variable._execution_engine",
            "torch.Tensor._is_zerotensor",
        ],
        (),
    ),
    **dict.fromkeys(
        [
            "torch._C._functions.ExpBackward0",
            "torch.overrides._get_current_function_mode",
            "torch.utils._python_dispatch._get_current_dispatch_mode",
            "torch.utils._python_dispatch._pop_mode",
        ],
        (CALLEE,),
    ),
    **dict.fromkeys(
        [
            "torch._C._current_autograd_node",
            "torch._C._DisableTorchDispatch",
            "torch._C._dispatch_has_kernel_for_dispatch_key",
            "torch._C._ExcludeDispatchKeyGuard",
            "torch._C._is_fwd_grad_enabled",
            "torch._C.DisableTorchFunction",
            "torch._C.DispatchKey",
            "torch._C.DispatchKeySet",
            "torch._decomp.decomposition_table",
            "torch._grouped_mm",
            "torch._nested_tensor_from_mask_left_aligned",
            "torch._ops.HigherOrderOperator",
            "torch._ops.OpOverload",
            "torch._subclasses.fake_tensor.DataDependentOutputException",
            "torch._subclasses.fake_tensor.DynamicOutputShapeException",
            "torch._subclasses.fake_tensor.FakeTensor",
            "torch._subclasses.fake_tensor.FakeTensorMode",
            "torch._subclasses.fake_tensor.UnsupportedOperatorException",
            "torch.nn.modules.module._global_backward_hooks",
            "torch.nn.modules.module._global_backward_pre_hooks",
            "torch.ops.aten._is_all_true",
            "torch.Tensor._backward_hooks",
            "torch.Tensor._cdata",
            "torch.Tensor._post_accumulate_grad_hooks",
        ],
        (TRANSLATE,),
    ),
    **dict.fromkeys(
        [
            "torch._C._autograd._top_saved_tensors_default_hooks",
            "torch._ops.OpOverload._schema",
            "torch.autograd._get_sequence_nr",
            "torch.nn.Module._backward_hooks",
            "torch.nn.Module._buffers",
            "torch.nn.Module._modules",
            "torch.nn.Module._parameters",
            "torch.nn.modules.module._global_forward_hooks",
            "torch.nn.modules.module._global_forward_pre_hooks",
            "torch.Tensor._base",
            "torch.Tensor._version",
            "torch.utils._python_dispatch.TorchDispatchMode",
        ],
        (CALLEE, TRANSLATE),
    ),
}


class HiddenAttribute:
    """Stands in a class for an attribute of the class or of its instances."""

    def __init__(self, owner, name):
        self.name, self.original = name, inspect.getattr_static(owner, name, None)

    def __get__(self, instance, owner):
        refuse_outsider(self.name)
        if hasattr(self.original, "__get__"):
            return self.original.__get__(instance, owner)
        return getattr(instance, "__dict__", {}).get(self.name, self.original)

    def __set__(self, instance, value):
        if hasattr(self.original, "__set__"):
            self.original.__set__(instance, value)
        else:
            vars(instance)[self.name] = value


def refuse_outsider(name):
    if sys._getframe(2).f_globals["__name__"].partition(".")[0] not in ("torch", "jax", "jaxlib"):
        raise AttributeError(f"{name} is hidden")


def hide(path):
    owner_path, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(owner_path)
    if isinstance(owner, type):
        setattr(owner, name, HiddenAttribute(owner, name))
    else:
        kind = type(owner)

        def look_up(module, wanted):
            if wanted == name:
                refuse_outsider(name)
            return kind.__getattribute__(module, wanted)

        def look_further(module, wanted):
            if wanted == name:
                refuse_outsider(name)
            return getattr(kind, "__getattr__", kind.__getattribute__)(module, wanted)

        owner.__class__ = type("Hiding", (kind,), {"__getattribute__": look_up, "__getattr__": look_further})
    assert not hasattr(owner, name)


def torch_conversions():
    source = torch.arange(3.0)
    assert interop.shares_memory(interop.to_numpy(source), source)
    read_only = np.frombuffer(bytes(12), np.float32)
    assert interop.to_torch(read_only).add_(1).tolist() == [1, 1, 1] and not read_only.any()


def called_from_torch():
    square, x = interop.tensor_function(lambda x: x * x), torch.tensor([1.0, 2.0], requires_grad=True)
    total = square(x).sum()
    total.backward(retain_graph=True)
    total.backward()
    assert x.grad.tolist() == [4, 8]
    assert torch.func.jacrev(square)(x).tolist() == [[2, 0], [0, 4]]
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(square(forward_ad.make_dual(x, torch.ones(2)))).tangent.tolist() == [2, 4]


def small_module():
    module = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.ReLU())
    module[0].weight.data = torch.tensor([[1.0, 2.0], [3.0, -4.0]])
    return module.requires_grad_(False)


def torch_function():
    bridged, x = interop.torch_function(small_module()), np.ones(2, np.float32)
    assert autodiff.jacobian(bridged)(x).tolist() == [[1, 2], [0, 0]]
    assert torch.vmap(interop.tensor_function(bridged))(torch.eye(2)).tolist() == [[1, 3], [2, 0]]


def translate():
    translated = interop.translate(small_module())
    assert jax.jit(jax.grad(lambda x: translated(x).sum()))(np.ones(2, np.float32)).tolist() == [1, 2]


def jax_conversions():
    array = interop.to_jax(torch.arange(3.0, dtype=torch.bfloat16))
    assert not array.committed and interop.to_torch(array).tolist() == [0, 1, 2]


def called_from_jax():
    square = interop.tensor_function(interop.jax_function(lambda x: x * x))

    def loop(x):
        return jax.lax.scan(lambda carry, _: (square(carry), None), x, length=2)[0]

    assert jax.jit(jax.grad(loop))(np.float32(2)) == 32


FEATURES = {
    "torch": {
        "conversions": torch_conversions,
        "caller": called_from_torch,
        CALLEE: torch_function,
        TRANSLATE: translate,
    },
    "jax": {"conversions": jax_conversions, "caller": called_from_jax},
}


def failures_without(path):
    """The error of each feature that has one."""
    hide(path)
    failures = {}
    for name, feature in FEATURES["torch" if path.startswith("torch") else "jax"].items():
        try:
            feature()
        except Exception as error:
            failures[name] = f"{type(error).__name__}: {error}"
    return failures


def import_ahead():
    """What each process would otherwise import by itself. JAX starts no threads until it is first used."""
    for name in (
        *("torch._dynamo", "torch._decomp.decompositions_for_jvp", "jax.experimental.buffer_callback", "jax.extend"),
        *("jax.scipy.linalg", "jax.scipy.special", "scipy.linalg", "tensor.namespace", "autodiff.transforms"),
        "interop.bridges.wrappers",
    ):
        importlib.import_module(name)
    assert not [name for name in sys.modules if re.fullmatch(r"(tensor|autodiff|interop)\..*\.private", name)]
    gc.freeze()


if __name__ == "__main__":
    import_ahead()
    for path in sys.argv[1:] or NEEDED_BY:
        if not os.fork():
            print(json.dumps([path, failures_without(path)]), flush=True)
            os._exit(0)
        if status := os.wait()[1]:
            print(json.dumps([path, {"the process": f"wait status {status}"}]), flush=True)
