"""A torch graph that outlives the memory of its inputs.

XLA reuses its buffers once a callback returns, and other callers may write to theirs. Small inputs are copied. Where
the graph would save a large one, it saves its position instead, and the backward pass is given the input again. Any
other memory from outside is copied too, unless it is one of the weights, whose values are checked.
"""

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge, saved_tensors_hooks

from interop import to_torch
from interop.bridges.callees.callee import Flat, Loans
from interop.bridges.signature import Arrays, Positions
from interop.bridges.traits import Traits, Watched

SMALL_BYTES = 64 << 10  # under this, a copy costs less than keeping track of a loan


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it is a wrapper that a `torch.func` transform has made."""
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


def borrow(array: Any, loans: Loans) -> torch.Tensor:
    """A tensor with the array's values. One that is noted in `loans` is large, compact and on the host."""
    if loans is None:
        return to_torch(array)
    if getattr(array, "nbytes", 0) < SMALL_BYTES:
        return to_torch(array, copy=True)
    tensor = to_torch(array)
    if tensor is array or not (tensor.is_cpu and tensor.is_contiguous()):
        return tensor.clone()
    loans.append(weakref.ref(tensor.untyped_storage()))
    return tensor


def move_out(storage: torch.UntypedStorage) -> None:
    """Gives a storage memory of its own. This is torch's one public call that does so under all of its views."""
    storage.share_memory_()


def recall(loans: list[Any]) -> None:
    for loan in loans:
        if (storage := loan()) is not None:
            move_out(storage)


def require_connected(edges: Arrays, traits: Traits) -> None:
    if not edges and (traits.leaves_torch or traits.takes_numbers):
        raise RuntimeError(
            "a bridged torch function cannot be differentiated: its result was computed outside torch, by way of "
            "NumPy or Python values. Give that step a torch.autograd.Function, or stop the gradient at the call."
        )


def _public_backward(roots: Arrays, leaves: Arrays, cotangents: Arrays) -> Arrays:
    return torch.autograd.grad(roots, leaves, cotangents, allow_unused=True)


def _engine_backward(roots: Arrays, leaves: Arrays, cotangents: Arrays) -> Arrays:
    """Skips the checks in Python, which the engine repeats, and which take as long as a small backward pass."""
    engine: Any = torch.autograd.Variable._execution_engine
    return engine.run_backward(tuple(roots), tuple(cotangents), False, False, tuple(leaves), True, False)


def _engine_works() -> bool:
    with torch.inference_mode(False), torch.enable_grad():
        used, unused = (torch.full((2,), 3.0, device="cpu", requires_grad=True) for _ in range(2))
        try:
            gradient, none = _engine_backward([get_gradient_edge(used * used)], [used, unused], [used.detach()])
        except (AttributeError, TypeError, RuntimeError):
            return False
    return gradient.tolist() == [18, 18] and not gradient.requires_grad and none is None and used.grad is None


@cache
def backward_function() -> Callable[[Arrays, Arrays, Arrays], Arrays]:
    return _engine_backward if _engine_works() else _public_backward


class _SavedInput(NamedTuple):
    position: int
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int


def _is_computed(tensor: torch.Tensor) -> bool:
    base = tensor._base
    return (tensor if base is None else base).grad_fn is not None


class _Saver:
    """The hooks through which a graph saves its tensors."""

    def __init__(self, lent: dict[int, torch.Tensor], guarded: Arrays | None, updated: Watched) -> None:
        self.updated = updated
        self.to_copy: list[list[Any]] = []
        self.guarded = None if guarded is None else {tensor.untyped_storage() for tensor in guarded}
        self.lent = {tensor.untyped_storage(): (position, tensor.dtype) for position, tensor in lent.items()}
        self.operands: Arrays = ()
        self.loans: Loans = None

    def pack(self, tensor: torch.Tensor) -> Any:
        storage = tensor.untyped_storage() if tensor.layout is torch.strided else None
        if storage is not None and (found := self.lent.get(storage)) is not None:
            position, dtype = found
            if tensor.dtype is dtype and not (tensor.is_conj() or tensor.is_neg() or tensor._version):
                return _SavedInput(position, tensor.shape, tensor.stride(), int(tensor.storage_offset()))
            tensor = tensor.clone()
        elif self.guarded is not None and storage not in self.guarded and not _is_computed(tensor):
            if storage is not None and storage.resizable() and storage not in self.updated:
                self.to_copy.append([tensor.detach(), tensor._version])
                return self.to_copy[-1]
            tensor = tensor.clone()  # the function itself may write to it next, through NumPy or torch
        return tensor.detach(), tensor._version

    def finish_forward(self) -> None:
        """Copies wait until now, since an op may save a tensor before it fills it, as RReLU does with its noise."""
        for saved in self.to_copy:
            tensor, version = saved
            if tensor._version == version:
                saved[:] = (copy := tensor.clone()), copy._version
        self.lent, self.guarded, self.operands, self.to_copy = {}, None, (), []

    def unpack(self, saved: Any) -> torch.Tensor:
        if type(saved) is _SavedInput:
            whole = borrow(self.operands[saved.position], self.loans).detach().contiguous()
            return whole.as_strided(saved.shape, saved.strides, whole.storage_offset() + saved.offset)
        tensor, version = saved
        if tensor._version != version:  # torch leaves this check to the hooks
            raise RuntimeError(
                f"a {tuple(tensor.shape)} tensor that is needed for the gradient has been modified by an inplace "
                "operation; if it is a weight, take the gradient before updating it"
            )
        return tensor


def _root_of(output: torch.Tensor, may_view_a_loan: bool) -> GradientEdge | torch.Tensor | None:
    """An edge holds the graph without the output's memory, but takes longer to make."""
    if not output.requires_grad:
        return None
    return get_gradient_edge(output) if may_view_a_loan or output.nbytes >= SMALL_BYTES else output


class RecordedPass:
    """One forward pass. `pull_back` may be called once."""

    def __init__(self, traits: Traits) -> None:
        self._traits = traits
        self._saver: _Saver | None = None
        # torch.func's derivatives do not allow hooks.
        self._may_save_outside = (traits.reads_outside or traits.reads_values) and not traits.differentiates

    def forward(self, function: Flat, operands: Arrays, wanted: Positions, loans: Loans) -> list[torch.Tensor]:
        own_loans: list[Any] = []
        inputs = []
        lent: dict[int, torch.Tensor] = {}
        for position, operand in enumerate(operands):
            inputs.append(borrow(operand, own_loans))
            if len(own_loans) > len(lent):
                lent[position] = inputs[-1]
        self._leaves = [inputs[position].requires_grad_() for position in wanted]
        is_hooked = lent or self._may_save_outside
        outputs = self._forward_with_hooks(function, inputs, lent) if is_hooked else function(*inputs)
        if loans is not None:
            loans += own_loans
        self._roots = [_root_of(output, bool(lent)) for output in outputs]
        if lent:
            self._let_go(wanted, lent)
        return outputs

    def _forward_with_hooks(self, function: Flat, inputs: list[Any], lent: dict[int, torch.Tensor]) -> list[Any]:
        weights = [weight for weight in self._traits.weights.alive() if isinstance(weight, torch.Tensor)]
        saver = self._saver = _Saver(lent, inputs + weights if self._may_save_outside else None, self._traits.updated)
        saver.operands = inputs  # for a function that runs a backward pass of its own
        try:
            with saved_tensors_hooks(saver.pack, saver.unpack):
                return function(*[x.view_as(x) if x.requires_grad and at in lent else x for at, x in enumerate(inputs)])
        finally:
            saver.finish_forward()

    def _let_go(self, wanted: Positions, lent: dict[int, torch.Tensor]) -> None:
        """The graph holds its leaves, but needs only their shapes."""
        for position in lent.keys() & wanted:
            leaf = lent[position]
            leaf.data = torch.empty((), dtype=leaf.dtype).expand(leaf.shape)

    def pull_back(self, operands: Arrays, seeded: Positions, cotangents: Arrays, loans: Loans) -> list[torch.Tensor]:
        roots: list[GradientEdge | torch.Tensor] = []
        vectors = []
        for position, cotangent in zip(seeded, cotangents, strict=True):
            if (root := self._roots[position]) is not None:
                roots.append(root)
                vectors.append(borrow(cotangent, loans))
        require_connected(roots, self._traits)
        if not roots:
            return [torch.zeros(leaf.shape, dtype=leaf.dtype, device=leaf.device) for leaf in self._leaves]
        if self._saver is not None:
            self._saver.operands, self._saver.loans = operands, loans
        try:
            gradients = backward_function()(roots, self._leaves, vectors)
        finally:
            if self._saver is not None:
                self._saver.operands = ()
        return dense(gradients, self._leaves)


def dense(gradients: Arrays, inputs: Arrays) -> list[torch.Tensor]:
    return [
        torch.zeros_like(like, memory_format=torch.contiguous_format)
        if gradient is None
        else (gradient.to_dense() if gradient.is_sparse else gradient)
        for gradient, like in zip(gradients, inputs, strict=True)
    ]
