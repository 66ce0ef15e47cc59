"""Traces torch's own backward pass, and tells whether the user has changed it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from interop.bridges.core.locks import locked
from interop.bridges.torch.graph import autograd_nodes
from interop.bridges.torch.private import number_of
from interop.modules.translate import private
from interop.modules.translate.checks import Check
from interop.modules.translate.graph import STOP_GRADIENT, Value, are_same, instances_in, nodes_behind
from interop.modules.translate.interception import JaxNode
from interop.modules.translate.recorder import Recorder
from tensor.nests.splitting import Positions


@dataclass(eq=False)
class Trace:
    """A function from `inputs` to `outputs`, and autograd's graph from `sources` back to `leaves`, their tensors."""

    recorder: Recorder
    inputs: list[Value]
    leaves: list[Any]
    outputs: list[Value]
    sources: list[Any]  # None for an output that has no derivative
    around_backward: Callable[[], Any] = contextlib.nullcontext  # a context for running the user's code again
    # Makes gradients depend on checks. A single op has none, since it would repeat those of its forward pass.
    checked: Callable[[list[Value], list[Check]], list[Value]] | None = None
    _backwards: dict[tuple[Positions, Positions], Backward] = field(default_factory=dict, init=False)

    @property
    def differentiable_outputs(self) -> Positions:
        return tuple(place for place, source in enumerate(self.sources) if source is not None and source.requires_grad)

    @property
    def differentiable_inputs(self) -> Positions:
        return tuple(place for place, leaf in enumerate(self.leaves) if leaf is not None and leaf.requires_grad)

    def whole_backward(self) -> Backward:
        return self.backward(self.differentiable_outputs, self.differentiable_inputs)

    def backward(self, seeded: Positions, wanted: Positions) -> Backward:
        """From cotangents of the `seeded` outputs to the gradients of the `wanted` inputs, and perhaps of others."""
        for (other_seeded, other_wanted), backward in list(self._backwards.items()):
            if other_seeded == seeded and set(wanted) <= set(other_wanted):
                return backward
        self._backwards[seeded, wanted] = locked(Backward, self, seeded, wanted)
        return self._backwards[seeded, wanted]


class Backward:
    """A backward pass, as a function of its `cotangents` and of the `residuals` that it needs from the forward pass.

    `forward` gives the outputs and then the residuals. It is a Trace again, so derivatives of any order are torch's.
    """

    def __init__(self, trace: Trace, seeded: Positions, wanted: Positions) -> None:
        recorder = trace.recorder
        self.cotangents = [Value(trace.outputs[at].shape, trace.outputs[at].dtype, is_active=True) for at in seeded]
        sources: dict[Value, tuple[torch.Tensor, int]] = {}
        recorder.sources, recorder.draws.is_in_backward, recorder.checks = sources, True, []
        with trace.around_backward(), recorder.recording():
            seeds = [recorder.tensor_for(value, is_input=True).clone() for value in self.cotangents]
            outputs, leaves = [trace.sources[at] for at in seeded], [trace.leaves[at] for at in wanted]
            found = _gradients(outputs, leaves, seeds)
            self.gradients = {at: recorder.read(x) for at, x in zip(wanted, found, strict=True) if x is not None}
        if recorder.checks and trace.checked is not None:
            checked = trace.checked(list(self.gradients.values()), recorder.checks)
            self.gradients = dict(zip(self.gradients, checked, strict=True))

        dependent, needed = set(self.cotangents), list(self.gradients.values())
        self.is_differentiable = not any(type(node).__name__ == "Error" for node in autograd_nodes(found))
        self.is_linear: bool | None = None  # the interpreter finds out
        for node in nodes_behind(needed):
            if not dependent.isdisjoint(node.operands):
                dependent.update(filter(None, node.outputs))
                needed += node.operands
                self.is_differentiable &= node.op != STOP_GRADIENT
        self.residuals = [value for value in dict.fromkeys(needed) if value not in dependent and not value.is_constant]

        tensors = []
        for value in self.residuals:
            tensor, writes = sources.get(value, (None, 0))
            is_lost = value.is_active if tensor is None else recorder.memory.storage_of(tensor).writes != writes
            self.is_differentiable &= not is_lost
            tensors.append(tensor)
        extended = trace.outputs + self.residuals, trace.sources + tensors
        self.forward = Trace(recorder, trace.inputs, trace.leaves, *extended, trace.around_backward, trace.checked)


def _gradients(outputs: list[Any], leaves: list[Any], seeds: list[Any]) -> list[Any]:
    """What `backward` would add to each leaf's `.grad`. A reversible layer's Function adds to those of its weights."""
    nodes = list(autograd_nodes(outputs))
    # autograd skips a Function that leads to none of the leaves that it is asked for.
    others = [node.variable for node in nodes if hasattr(node, "variable")] if any(map(_is_users, nodes)) else []
    earlier = {leaf: leaf.grad for leaf in leaves if leaf.is_leaf}
    for leaf in earlier:
        leaf.grad = None
    wanted = [*leaves, *filter(private.is_traced, others)]
    found = torch.autograd.grad(outputs, wanted, seeds, create_graph=True, allow_unused=True)
    totals = []
    for leaf, returned in zip(leaves, found, strict=False):
        added = None
        if leaf in earlier:
            added, leaf.grad = leaf.grad, earlier[leaf]
        totals.append(returned if added is None else added if returned is None else returned + added)
    return totals


def is_customised(trace: Trace) -> bool:
    """Whether the backward pass has anything in it but the derivatives of the ops that were recorded."""
    recorder = trace.recorder
    tensors = recorder.memory.tensors()
    if recorder.is_customised or any(map(private.hooks_of, tensors)):
        return bool(trace.differentiable_outputs)
    return any(_is_users(node) or _has_hooks(node) for node in autograd_nodes(trace.sources))


def have_same_derivative(*traces: Trace) -> bool:
    """Whether both passes run the same ops in all of them. It is False if a backward pass cannot be traced."""
    try:
        passes = [(trace, trace.whole_backward()) for trace in traces]
    except Exception:
        return False
    return are_same(*[(x.inputs + back.cotangents, [*x.outputs, *back.gradients.values()]) for x, back in passes])


def why_no_forward_mode(trace: Trace) -> str | None:
    """A reason why the transpose of the whole backward pass could differ from what torch does, even if it is linear."""
    for node in filter(_is_custom_function, autograd_nodes(trace.sources)):
        function = private.function_of(node)
        if function.jvp is not torch.autograd.Function.jvp:
            return f"the `jvp` of {function.__name__} is not translated"
        # The transpose has a cotangent for every result, where such a Function may ask for None for an unused one.
        is_torchs = function.__module__.startswith("torch.")
        if not is_torchs and private.count_of_outputs(node) > 1 and len(trace.differentiable_outputs) > 1:
            return f"the backward pass of {function.__name__} may depend on which of its outputs are used"
    return None


def trace_of_hooks(tensor: torch.Tensor) -> Trace:
    """A function that returns its argument, with the tensor's hooks on it."""
    recorder, value = Recorder(), Value(tuple(tensor.shape), tensor.dtype, is_active=True)
    leaf = recorder.tensor_for(value, is_input=True)
    for hook in private.hooks_of(tensor):
        leaf.register_hook(hook)
    return Trace(recorder, [value], [leaf], [value], [leaf])


def check_hidden_writes(trace: Trace) -> None:
    """After a write through `.data` to a tensor that it has saved, torch computes the gradient from the new numbers."""
    recorder = trace.recorder
    for node in autograd_nodes(trace.sources) if recorder.hidden_writes else ():
        saved = []
        for name in dir(node):
            if name.startswith("_saved_") or name == "saved_tensors":
                with contextlib.suppress(RuntimeError):  # autograd has noticed a write to this one
                    saved += instances_in(getattr(node, name), torch.Tensor)
        for storage, time, error in recorder.hidden_writes:
            if number_of(node) < time and any(recorder.memory.storage_of(each) is storage for each in saved):
                raise error


def _is_users(node: Any) -> bool:
    return _is_custom_function(node) or type(node).__name__ in ("CppFunction", "Error")


def _is_custom_function(node: Any) -> bool:
    return isinstance(node, torch.autograd.function.BackwardCFunction) and private.function_of(node) is not JaxNode


def _has_hooks(node: Any) -> bool:
    """A node does not list its hooks, but the handle of a new one leads to the dict that they are all in."""
    for register in (node.register_hook, node.register_prehook):
        with register(lambda *_: None) as handle:
            if len(handle.hooks_dict_ref()) > 1:
                return True
    return False
