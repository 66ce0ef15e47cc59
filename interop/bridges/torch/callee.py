"""Functions written in PyTorch. They run eagerly, on every call."""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from interop.bridges.core.callee import EagerCallee, Flat, Graph, Recorder, Runner
from interop.bridges.core.effects import Effects
from interop.bridges.core.signature import Arrays, jax_narrows
from interop.bridges.core.sketch import BLOCK, DIRECTIONS, sketch
from interop.bridges.torch import derivatives, observer
from interop.bridges.torch.graph import RecordedPass
from interop.bridges.torch.operands import run_on_private_tensors
from interop.bridges.torch.parameters import swapped_modules, wait_for
from interop.bridges.torch.private import is_below_autograd, require_callee_names, set_grad_enabled
from interop.bridges.torch.vmap import Batched
from interop.conversions import to_numpy, to_torch
from tensor.nests.specs import Spec
from tensor.nests.splitting import Positions

_HAS_CUDA = torch.backends.cuda.is_built()
_HAS_DEVICES = _HAS_CUDA or torch.backends.mps.is_built() or torch.version.xpu is not None
_NO_AUTOCAST = (None, None)


def _with_grad_mode(is_enabled: bool, work: Callable[..., Any], *arguments: Any) -> Any:
    if is_below_autograd():
        with torch.inference_mode(False), torch.set_grad_enabled(is_enabled):
            return work(*arguments)
    previous = torch.is_grad_enabled()
    try:
        if previous is not is_enabled:
            set_grad_enabled(is_enabled)
        return work(*arguments)
    finally:
        set_grad_enabled(previous)


def _on_one_thread(work: Callable[..., Any]) -> Callable[..., Any]:
    """torch gives a backward pass on a device to that device's thread. There, a bridged call would wait for ever for
    the lock that we hold; and that thread may itself be waiting for us, in the backward pass of an outer call.
    """

    def run(*arguments: Any) -> Any:
        previous = torch.autograd.is_multithreading_enabled()
        try:
            torch.autograd.set_multithreading_enabled(False)
            return work(*arguments)
        finally:
            torch.autograd.set_multithreading_enabled(previous)

    return run if _HAS_DEVICES else work


def _autocast_dtypes() -> tuple[torch.dtype | None, torch.dtype | None]:
    return (
        torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None,
        torch.get_autocast_dtype("cuda") if _HAS_CUDA and torch.is_autocast_enabled("cuda") else None,
    )


def _in_autocast(dtypes: tuple[torch.dtype | None, ...], work: Callable[..., Any], *arguments: Any) -> Any:
    present = _autocast_dtypes()
    if present == dtypes:
        return work(*arguments)
    with ExitStack() as stack:
        for device, dtype, other in zip(("cpu", "cuda"), dtypes, present, strict=True):
            if dtype != other:
                stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
        return work(*arguments)


@functools.cache
def _directions_on(device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):
        return to_torch(DIRECTIONS, device=device, copy=True)


class TorchCallee(EagerCallee):
    name = "torch"
    array_type = torch.Tensor
    graph_reads_weights = True
    observe = staticmethod(observer.observe)
    vjp = staticmethod(derivatives.vjp)
    jvp = staticmethod(derivatives.jvp)

    def own(self, array: Any) -> Any:
        return array if isinstance(array, torch.Tensor) else to_torch(array)

    def zeros_like(self, array: Any) -> Any:
        return torch.zeros_like(to_torch(array), memory_format=torch.contiguous_format)

    def copy(self, array: Any) -> Any:
        return array.clone()

    def is_constant(self, array: Any) -> bool:
        return array.layout is not torch.strided or array.is_quantized or array.is_nested

    def settings(self) -> Hashable:
        return _autocast_dtypes()

    def adapt(self, function: Flat, inputs: Sequence[Spec], is_from_jax: bool) -> Flat:
        """XLA's threads, and a derivative's rerun, are outside the `torch.autocast` block that the call is in."""
        as_called = functools.partial(_in_autocast, _autocast_dtypes(), function)
        if not (is_from_jax and jax_narrows()) or all(spec.dtype != "int32" for spec in inputs):
            return as_called
        return lambda *tensors: as_called(*[x.long() if x.dtype is torch.int32 else x for x in tensors])

    def runner(self, function: Flat, effects: Effects, inputs: Sequence[Spec], is_derivative: bool) -> Runner:
        def run(operands: Arrays) -> list[Any]:
            if swapped_modules:
                wait_for(*effects.modules)
            # No operand needs a gradient, so a graph could only grow from a weight, or be the function's own.
            needs_graph = effects.uses_autograd or (effects.is_observed and not effects.has_captured)
            return _with_grad_mode(needs_graph and not is_derivative, run_on_private_tensors, function, operands)

        return _on_one_thread(run)

    def recorder(self, function: Flat, effects: Effects, inputs: Sequence[Spec], wanted: Positions) -> Recorder:
        def record(operands: Arrays) -> tuple[list[Any], Graph]:
            if swapped_modules:
                wait_for(*effects.modules)
            graph = RecordedPass(effects)
            return _with_grad_mode(True, graph.forward, function, operands, wanted), _on_one_thread(graph.pull_back)

        return _on_one_thread(record)

    def vmap(
        self, function: Flat, effects: Effects, inputs: Sequence[Spec], outputs: Sequence[Spec], mapped: Positions
    ) -> Flat | None:
        return None if effects.uses_autograd else Batched(function, effects, outputs, mapped)

    def sketch(self, output: Any, rows: int) -> Any:
        values = output.detach()
        values = (values.real + 2 * values.imag if values.is_complex() else values).float().nan_to_num(0, 0, 0)
        return _in_autocast(_NO_AUTOCAST, sketch, values, rows, _directions_on(values.device))

    def sketch_bytes(self, output: Any) -> bytes:
        if output.dtype is torch.float32 and output.is_cpu and (count := output.numel()) < BLOCK:
            values = to_numpy(output).ravel()  # NumPy takes a fifth of torch's time
            if np.vdot(values, values) < 1e30:  # all are finite
                return values.dot(DIRECTIONS[0, :count]).tobytes()
        return super().sketch_bytes(output)

    def floats_of(self, octets: Any) -> Any:
        return octets.clone(memory_format=torch.contiguous_format).view(torch.float32)

    def fail_if(self, flags: Any, fail: Callable[[], None]) -> None:
        if torch.func.debug_unwrap(flags).any():
            fail()


require_callee_names()
CALLEE = TorchCallee()
