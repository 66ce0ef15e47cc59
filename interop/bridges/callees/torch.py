"""Functions written in PyTorch. They run eagerly, on every call."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from interop import to_numpy, to_torch
from interop.bridges.callees import torch_graph
from interop.bridges.callees.callee import Callee, Flat, Loans, Recorder, Runner
from interop.bridges.callees.rehearsal import made_up, rehearse
from interop.bridges.callees.torch_graph import is_transformed
from interop.bridges.callees.torch_guards import (
    autocast_dtypes,
    guarded,
    widened,
    with_float_dtypes,
    with_present_autocast,
)
from interop.bridges.callees.torch_watch import Watch
from interop.bridges.signature import Arrays, Positions, Spec, selected
from interop.bridges.traits import Study, Traits
from interop.bridges.turns import turn


def _in_turn(function: Callable[..., Any], traits: Traits) -> Callable[..., Any]:
    return partial(_take_turn, function) if traits.modules or traits.slots else function


def _take_turn(function: Callable[..., Any], *arguments: Any) -> Any:
    with turn:
        return function(*arguments)


def _with_grad_mode(is_enabled: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            return _with_grad_mode(is_enabled, function, *arguments)
    if torch.is_grad_enabled() == is_enabled:
        return function(*arguments)
    with torch.set_grad_enabled(is_enabled):
        return function(*arguments)


def _check_custom_backward(name: str, gradients: Arrays, cotangents: Arrays) -> None:
    """torch takes a backward pass that leaves autograd, or is `once_differentiable`, for a constant."""
    if not any(cotangent is not None and cotangent.requires_grad for cotangent in cotangents):
        return
    for gradient in gradients:
        if gradient is None:
            continue
        is_cut = gradient.grad_fn.name().endswith("Error") if gradient.grad_fn else not gradient.requires_grad
        if is_cut and gradient.any():
            raise RuntimeError(f"{name} cannot be differentiated, which forward mode and second derivatives need")


def _check_custom_backwards(outputs: Arrays) -> None:
    pending, seen = [output.grad_fn for output in outputs], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
            if issubclass(type(node), torch.autograd.function.BackwardCFunction):
                node.register_hook(partial(_check_custom_backward, node.name()))


def _as_variable(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor to differentiate with respect to, apart from other uses of the same one."""
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


def _gradients(outputs: Arrays, inputs: Arrays, cotangents: Arrays, create_graph: bool) -> list[torch.Tensor]:
    connected = tuple(position for position, output in enumerate(outputs) if output.requires_grad)
    if not connected:
        return torch_graph.dense([None] * len(inputs), inputs)
    roots, vectors = selected(outputs, connected), selected(cotangents, connected)
    if create_graph:
        _check_custom_backwards(roots)
        vectors = [_as_variable(vector) for vector in vectors]
    gradients = torch.autograd.grad(roots, inputs, vectors, create_graph=create_graph, allow_unused=True)
    return torch_graph.dense(gradients, inputs)


def _twice_differentiable(traits: Traits) -> Any:
    return sdpa_kernel(SDPBackend.MATH) if traits.attends else nullcontext()


def _require_stable_weights(traits: Traits) -> None:
    if traits.reruns_with_other_weights:
        raise RuntimeError(
            "torch.utils.checkpoint would rerun a module on its own weights, not on those passed in; "
            "turn it off, and checkpoint on the caller's side instead"
        )


class TorchCallee(Callee):
    name = "torch"
    array_type = torch.Tensor
    is_traced = False
    graph_reads_weights = True

    def own(self, array: Any) -> Any:
        return array if isinstance(array, torch.Tensor) else to_torch(array)

    def settings(self) -> Hashable:
        return autocast_dtypes()

    def recall(self, loans: list[Any]) -> None:
        torch_graph.recall(loans)

    def study(
        self, watched: Flat, function: Flat, inputs: list[Spec], samples: Arrays, for_real: bool
    ) -> tuple[Flat, Traits, list[Any]]:
        def run(arrays: list[Any], are_made_up: bool) -> tuple[Traits, list[Any]]:
            with torch.inference_mode(False):
                tensors = [to_torch(array, copy=True) for array in arrays]
            with turn, torch.inference_mode(False), Study(is_rehearsal=not for_real) as study:
                watch = Watch(study, tensors, are_made_up)
                with watch.watching():
                    outputs = widened(watched, inputs)(*tensors)
                shares_any = watch.note_outputs(outputs)
                outputs = [output.detach().clone() for output in outputs]
                del tensors
                study.traits.keeps_arrays = shares_any()
            return study.traits, outputs

        traits, outputs = rehearse(run, inputs, samples)
        return guarded(widened(with_present_autocast(function), inputs), traits), traits, outputs

    def runner(self, function: Flat, traits: Traits, inputs: Sequence[Spec], is_derivative: bool) -> Runner:
        def run(operands: Arrays, loans: Loans) -> list[Any]:
            return function(*[torch_graph.borrow(operand, loans) for operand in operands])

        # No operand needs a gradient, so a graph could only grow from a weight.
        return _in_turn(partial(_with_grad_mode, False, run) if traits.captured or is_derivative else run, traits)

    def recorder(self, function: Flat, traits: Traits, inputs: Sequence[Spec], wanted: Positions) -> Recorder:
        _require_stable_weights(traits)

        def record(operands: Arrays, loans: Loans) -> tuple[list[Any], Any]:
            graph = torch_graph.RecordedPass(traits)
            outputs = _with_grad_mode(True, graph.forward, function, operands, wanted, loans)
            return outputs, _in_turn(graph.pull_back, traits)

        return _in_turn(record, traits)

    def vjp(self, function: Flat, traits: Traits, primals: Arrays, cotangents: Arrays) -> list[Any]:
        _require_stable_weights(traits)
        if any(map(is_transformed, [*primals, *cotangents])):
            with _twice_differentiable(traits):
                return list(torch.func.vjp(function, *primals)[1](list(cotangents)))
        is_differentiated = torch.is_grad_enabled()
        with torch.enable_grad(), _twice_differentiable(traits) if is_differentiated else nullcontext():
            inputs = [_as_variable(primal) for primal in primals]
            outputs = function(*inputs)
            torch_graph.require_connected([output for output in outputs if output.requires_grad], traits)
            return _gradients(outputs, inputs, cotangents, is_differentiated)

    def jvp(self, function: Flat, traits: Traits, primals: Arrays, tangents: Arrays) -> list[Any]:
        """The transpose of the vjp. More ops have a second derivative than a forward one, and it nests freely."""
        _require_stable_weights(traits)
        if any(map(is_transformed, [*primals, *tangents])):
            with _twice_differentiable(traits):
                return list(torch.func.jvp(function, tuple(primals), tuple(tangents))[1])
        is_differentiated = torch.is_grad_enabled()
        with torch.enable_grad(), _twice_differentiable(traits):
            inputs = [_as_variable(primal) for primal in primals]
            outputs = function(*inputs)
            torch_graph.require_connected([output for output in outputs if output.requires_grad], traits)
            cotangents = [torch.ones_like(output, requires_grad=True) for output in outputs]
            gradients = _gradients(outputs, inputs, cotangents, create_graph=True)
            return _gradients(gradients, cotangents, tangents, is_differentiated)

    def vmap(
        self, function: Flat, traits: Traits, inputs: list[Spec], outputs: list[Spec], mapped: Positions
    ) -> Flat | None:
        if traits.reads_values or traits.leaves_torch or traits.differentiates:
            return None
        over_rows = torch.vmap(function, tuple(0 if position in mapped else None for position in range(len(inputs))))
        vectorized = with_float_dtypes(over_rows, outputs)
        trial = [spec._replace(shape=(2, *spec.shape[1:])) if at in mapped else spec for at, spec in enumerate(inputs)]
        try:
            with warnings.catch_warnings(action="error", category=UserWarning):  # torch warns where it would loop
                self.runner(vectorized, traits, trial, is_derivative=True)(made_up(trial), None)
        except Exception:  # if the fault is the function's own, running it row by row will show it
            return None
        return vectorized

    def magnitude(self, outputs: Arrays) -> float:
        total = 0.0
        for output in outputs:
            if is_transformed(output):
                return math.nan
            if output.dtype is torch.float32 and output.is_cpu and output.nbytes < torch_graph.SMALL_BYTES:
                values = to_numpy(output)
                total += math.sqrt(np.vdot(values, values))  # in a third of torch's time
            elif output.is_floating_point() or output.is_complex():
                detached = output.detach()
                total += torch.linalg.vector_norm(detached if detached.itemsize >= 4 else detached.float()).item()
        return total

    def write(self, destination: Any, array: Any) -> None:
        if array.is_cpu and array.nbytes < torch_graph.SMALL_BYTES and array.itemsize == destination.itemsize:
            destination[...] = to_numpy(array)
            return
        tensor = to_torch(destination, copy=False).copy_(array.detach())  # on several threads, or on the device
        if array.itemsize > tensor.itemsize and not torch.equal(tensor.to(array.dtype), array):
            raise BufferError(f"a result does not fit {tensor.dtype}; turn on JAX's x64")


CALLEE = TorchCallee()
