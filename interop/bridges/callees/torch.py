"""Functions written in PyTorch. They run eagerly, on every call."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from interop import to_numpy, to_torch
from interop.bridges.callees import torch_graph
from interop.bridges.callees.callee import Callee, Flat, Loans, Recorder, Runner
from interop.bridges.callees.rehearsal import made_up, rehearse
from interop.bridges.callees.torch_watch import OpMode, Watch, written_by
from interop.bridges.signature import Arrays, Positions, Spec, jax_narrows, selected
from interop.bridges.traits import Study, Traits
from interop.bridges.turns import turn

_LARGE_BYTES = 16 << 20  # over this, looking at each op costs less than copying the inputs


def is_transformed(tensor: torch.Tensor) -> bool:
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


def _widened(function: Flat, inputs: list[Spec]) -> Flat:
    if not jax_narrows() or all(spec.dtype != "int32" for spec in inputs):
        return function
    return lambda *tensors: function(*[tensor.long() if tensor.dtype is torch.int32 else tensor for tensor in tensors])


def _autocast_dtypes() -> tuple[torch.dtype | None, torch.dtype | None]:
    return (
        torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None,
        torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None,
    )


def _with_present_autocast(function: Flat) -> Flat:
    """XLA's threads, and a derivative's rerun, are outside the `torch.autocast` block that the call is in."""
    dtypes = _autocast_dtypes()

    def run(*inputs: torch.Tensor) -> list[Any]:
        present = _autocast_dtypes()
        if present == dtypes:
            return function(*inputs)
        with ExitStack() as stack:
            for device, dtype, other in zip(("cpu", "cuda"), dtypes, present, strict=True):
                if dtype != other:
                    stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
            return function(*inputs)

    return run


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


def _guarded(function: Flat, traits: Traits) -> Flat:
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
        guarded: Flat = on_copies
    else:
        guarded = on_unseen_paths if traits.reads_values else function
    return torch.enable_grad()(guarded) if traits.differentiates else guarded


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
        return _autocast_dtypes()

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
                    outputs = _widened(watched, inputs)(*tensors)
                shares_any = watch.note_outputs(outputs)
                outputs = [output.detach().clone() for output in outputs]
                del tensors
                study.traits.keeps_arrays = shares_any()
            return study.traits, outputs

        traits, outputs = rehearse(run, inputs, samples)
        return _guarded(_widened(_with_present_autocast(function), inputs), traits), traits, outputs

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

    def vmap(self, function: Flat, traits: Traits, inputs: list[Spec], mapped: Positions) -> Flat | None:
        if traits.reads_values or traits.leaves_torch or traits.differentiates:
            return None
        vectorized = torch.vmap(function, tuple(0 if position in mapped else None for position in range(len(inputs))))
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
