"""Wraps a torch function so that each run has the dtypes that it expects, and leaves its caller's arrays alone."""

from contextlib import ExitStack
from typing import Any

import torch

from interop.bridges.callees import torch_graph
from interop.bridges.callees.callee import Flat
from interop.bridges.callees.torch_graph import is_transformed
from interop.bridges.callees.torch_watch import OpMode, written_by
from interop.bridges.signature import Arrays, Spec, jax_narrows
from interop.bridges.traits import Traits

_LARGE_BYTES = 16 << 20  # over this, looking at each op costs less than copying the inputs
_HAS_CUDA = torch.backends.cuda.is_built()


def widened(function: Flat, inputs: list[Spec]) -> Flat:
    if not jax_narrows() or all(spec.dtype != "int32" for spec in inputs):
        return function
    return lambda *tensors: function(*[tensor.long() if tensor.dtype is torch.int32 else tensor for tensor in tensors])


def autocast_dtypes() -> tuple[torch.dtype | None, torch.dtype | None]:
    return (
        torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None,
        torch.get_autocast_dtype("cuda") if _HAS_CUDA and torch.is_autocast_enabled("cuda") else None,
    )


def with_present_autocast(function: Flat) -> Flat:
    """XLA's threads, and a derivative's rerun, are outside the `torch.autocast` block that the call is in."""
    dtypes = autocast_dtypes()

    def run(*inputs: torch.Tensor) -> list[Any]:
        present = autocast_dtypes()
        if present == dtypes:
            return function(*inputs)
        with ExitStack() as stack:
            for device, dtype, other in zip(("cpu", "cuda"), dtypes, present, strict=True):
                if dtype != other:
                    stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
            return function(*inputs)

    return run


def with_float_dtypes(function: Flat, outputs: list[Spec]) -> Flat:
    """Under autocast, `torch.vmap` may return float32 where each row alone gives 16 bits."""
    dtypes = {at: getattr(torch, spec.dtype) for at, spec in enumerate(outputs) if spec.dtype.endswith("float16")}
    if not dtypes:
        return function
    return lambda *inputs: [tensor.to(dtypes.get(at, tensor.dtype)) for at, tensor in enumerate(function(*inputs))]


class _CopyOnWrite(OpMode):
    """Gives an input memory of its own just before it is written to."""

    def __init__(self, inputs: Arrays) -> None:
        super().__init__()
        self.storages = {tensor.untyped_storage() for tensor in inputs}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op._schema.is_mutable:
            for tensor in written_by(op, args, kwargs or {}):
                if tensor.untyped_storage() in self.storages:
                    torch_graph.move_out(tensor.untyped_storage())
        return op(*args, **(kwargs or {}))


def guarded(function: Flat, traits: Traits) -> Flat:
    """The function, with whatever its traits call for to keep it and its caller out of each other's arrays."""

    def on_copies(*inputs: torch.Tensor) -> list[Any]:
        outputs = function(*[tensor.clone() for tensor in inputs])
        return [tensor.clone() for tensor in outputs] if traits.keeps_arrays else outputs

    def on_unseen_paths(*inputs: torch.Tensor) -> list[Any]:
        is_large = sum([tensor.nbytes for tensor in inputs]) > _LARGE_BYTES
        if not is_large or any(is_transformed(tensor) or not tensor.is_cpu for tensor in inputs):
            return [tensor.clone() for tensor in on_copies(*inputs)]
        with _CopyOnWrite(inputs):
            return function(*inputs)

    if traits.writes_inputs or traits.keeps_arrays or traits.leaves_torch or traits.differentiates:
        safe: Flat = on_copies
    else:
        safe = on_unseen_paths if traits.reads_values else function
    return torch.enable_grad()(safe) if traits.differentiates else safe
