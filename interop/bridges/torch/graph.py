"""A torch graph that outlives the memory of its operands.

XLA reuses its buffers once a callback returns, and other callers may write to theirs. Where the graph would save a
copy-on-write input, it saves its position instead, and the backward pass is given the operand again. Any other memory
from outside is copied, unless it is one of the weights, whose values are checked.
"""

import weakref
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge, saved_tensors_hooks

from interop.bridges.core.callee import Flat
from interop.bridges.core.effects import Effects
from interop.bridges.core.signature import Arrays
from interop.bridges.core.torch_attributes import version_of
from interop.bridges.torch import private
from interop.bridges.torch.operands import COPY_ON_WRITE_BYTES, is_large, materialize, private_tensor, shared_source
from interop.bridges.torch.parameters import noting_swaps, without_swapped_weights
from interop.conversions import to_torch
from tensor.exchange.frameworks.torch.copy_on_write import CopyOnWriteSource, is_copy_on_write
from tensor.nests.splitting import Positions


def require_connected(roots: Arrays, effects: Effects) -> None:
    if not roots and effects.leaves_torch:
        raise RuntimeError(
            f"{effects.name} cannot be differentiated: its result was computed outside torch, by way of NumPy or "
            "Python values. Give that step a torch.autograd.Function, or stop the gradient at the call."
        )


def autograd_nodes(outputs: Arrays) -> set[Any]:
    pending, nodes = [output.grad_fn for output in outputs if output is not None], set()
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return nodes


class _SavedInput(NamedTuple):
    position: int
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int


def _is_computed(tensor: torch.Tensor) -> bool:
    base = private.base_of(tensor)
    return (tensor if base is None else base).grad_fn is not None


class _Saver:
    """The hooks through which a graph saves its tensors."""

    def __init__(self, inputs: Arrays, shared: Positions, effects: Effects) -> None:
        self.shared = {inputs[at].untyped_storage(): (at, inputs[at].dtype) for at in shared}
        self.state = effects.advanced
        self.safe: set[Any] | None = None  # the storages that need no copy; None if it reads nothing from outside
        if effects.may_read_outside:
            weights = [weight for weight in effects.weights.by_key().values() if isinstance(weight, torch.Tensor)]
            self.safe = {tensor.untyped_storage() for tensor in (*inputs, *weights)}
        self.to_copy: list[list[Any]] = []
        self.operands: Arrays = ()
        self.sources: list[CopyOnWriteSource] = []

    def pack(self, tensor: torch.Tensor) -> Any:
        storage = tensor.untyped_storage() if tensor.layout is torch.strided else None
        if storage is not None and (found := self.shared.get(storage)) is not None:
            position, dtype = found
            if tensor.dtype is dtype and is_copy_on_write(tensor) and not (tensor.is_conj() or tensor.is_neg()):
                return _SavedInput(position, tensor.shape, tensor.stride(), int(tensor.storage_offset()))
        elif self.safe is not None and storage not in self.safe and not _is_computed(tensor):
            if storage is not None and storage.resizable() and weakref.ref(storage) not in self.state:
                self.to_copy.append([tensor.detach(), version_of(tensor)])
                return self.to_copy[-1]
            tensor = tensor.clone()  # the function itself may write to it next, through NumPy or torch
        return tensor.detach(), version_of(tensor)

    def finish_forward(self) -> None:
        """Copies wait until now, since an op may save a tensor before it fills it, as RReLU does with its noise."""
        for saved in self.to_copy:
            tensor, version = saved
            if version_of(tensor) == version:
                saved[:] = (copy := tensor.clone()), version_of(copy)
        self.shared, self.safe, self.operands, self.to_copy = {}, None, (), []

    def unpack(self, saved: Any) -> torch.Tensor:
        if type(saved) is _SavedInput:
            whole = private_tensor(self.operands[saved.position], self.sources).contiguous()
            return whole.as_strided(saved.shape, saved.strides, saved.offset)
        tensor, version = saved
        if version_of(tensor) != version:  # torch leaves this check to the hooks
            raise RuntimeError(
                f"a {tuple(tensor.shape)} tensor that is needed for the gradient has been modified by an inplace "
                "operation; if it is a weight, take the gradient before updating it"
            )
        return tensor


def _root_of(output: torch.Tensor) -> GradientEdge | torch.Tensor | None:
    """An edge holds the graph as it is now, and without the output's memory."""
    if not output.requires_grad:
        return None
    node: Any = output.grad_fn
    is_plain = node is not None and output.nbytes < COPY_ON_WRITE_BYTES and type(node).__module__ == "builtins"
    return GradientEdge(node, output.output_nr) if is_plain else get_gradient_edge(output)


class RecordedPass:
    """One forward pass. The function gets clones of the graph's leaves, since it could not write to a leaf."""

    __slots__ = ("_effects", "_leaves", "_roots", "_saver", "_swaps")

    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._saver: _Saver | None = None

    def forward(self, function: Flat, operands: Arrays, wanted: Positions) -> list[torch.Tensor]:
        sources: list[CopyOnWriteSource] = []
        self._leaves: list[torch.Tensor] = []
        try:
            outputs = self._forward(function, operands, wanted, sources)
            self._roots = list(map(_root_of, outputs))
            if self._effects.may_read_outside:
                self._refuse_other_calls(outputs)
            return outputs
        finally:
            for leaf in self._leaves:
                leaf.is_bridge_input = True  # type: ignore[attr-defined]
                if leaf.nbytes >= COPY_ON_WRITE_BYTES:  # it is on the operand's memory; the graph needs only its shape
                    leaf.data = leaf.new_empty(()).expand(leaf.shape)
            if sources:
                materialize(sources)

    def _forward(
        self, function: Flat, operands: Arrays, wanted: Positions, sources: list[CopyOnWriteSource]
    ) -> list[Any]:
        inputs, shared = [], []
        for position, operand in enumerate(operands):
            count = len(sources)
            inputs.append(self._variable(operand, sources) if position in wanted else private_tensor(operand, sources))
            if len(sources) > count:
                shared.append(position)
        effects = self._effects
        # torch.func allows no hooks. Without them, the copy-on-write inputs that the graph saves are copied.
        if not (shared or effects.may_read_outside) or effects.uses_autograd or not effects.is_observed:
            outputs, self._swaps = noting_swaps(function, *inputs)
            return outputs
        saver = self._saver = _Saver(inputs, tuple(shared), effects)
        saver.operands, saver.sources = operands, sources  # for a function that runs a backward pass of its own
        try:
            with saved_tensors_hooks(saver.pack, saver.unpack):
                outputs, self._swaps = noting_swaps(function, *inputs)
            return outputs
        finally:
            saver.finish_forward()

    def _refuse_other_calls(self, outputs: Arrays) -> None:
        """The caller cannot see a gradient that flows from one call to another by way of an attribute."""
        if any(hasattr(getattr(node, "variable", None), "is_bridge_input") for node in autograd_nodes(outputs)):
            raise RuntimeError(
                f"{self._effects.name} uses a tensor that an earlier bridged call computed and kept, whose "
                "gradient cannot cross the bridge that way; return it and pass it in again, or detach it"
            )

    def _variable(self, operand: Any, sources: list[CopyOnWriteSource]) -> torch.Tensor:
        if not is_large(operand):
            self._leaves.append(leaf := to_torch(operand, copy=True).requires_grad_())
            return leaf.clone()
        source = shared_source(operand)
        leaf = to_torch(operand) if source is None else source.original.detach()
        self._leaves.append(leaf.requires_grad_())
        if source is None:
            return leaf.clone()
        sources.append(source)
        return source.clone(leaf)

    def pull_back(self, operands: Arrays, seeded: Positions, cotangents: Arrays, is_last: bool) -> list[Any]:
        sources: list[CopyOnWriteSource] = []
        saver = self._saver
        try:
            if saver is not None:
                saver.operands, saver.sources = operands, sources
            gradients = self._pull_back(seeded, cotangents, sources, not is_last)
        finally:
            if saver is not None:
                saver.operands = ()
            if sources:
                materialize(sources)
        return [
            gradient.to_dense() if gradient is not None and gradient.is_sparse else gradient for gradient in gradients
        ]

    def _pull_back(
        self, seeded: Positions, cotangents: Arrays, sources: list[CopyOnWriteSource], retains: bool
    ) -> Arrays:
        roots, vectors = [], []
        for position, cotangent in zip(seeded, cotangents, strict=True):
            if (root := self._roots[position]) is not None:
                roots.append(root)
                vectors.append(private_tensor(cotangent, sources))
        if not roots:
            require_connected(roots, self._effects)
            return [None] * len(self._leaves)
        backward = private.backward_function()
        if not self._swaps:
            return backward(roots, self._leaves, vectors, retains)
        return without_swapped_weights(self._swaps, partial(backward, roots, self._leaves, vectors, retains))
