"""The calls that have to be caught above autograd, before torch takes them apart or runs them without any op."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from interop.modules.translate import checks, private
from interop.modules.translate.errors import users_line
from interop.modules.translate.graph import NO_DERIVATIVE, Node, Value, computed, mapped
from interop.modules.translate.ops import grouped_product, pull_back, recurrent
from interop.modules.translate.recorder import READS_VALUES, SHARED_WITH_NUMPY, Recorder

_READ_VALUES = frozenset({torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.tolist})
_READ_MEMORY = frozenset({torch.Tensor.data_ptr, torch.Tensor.__dlpack__})
_STALE_ROW = "it reads a row that a tensor has selected, after a write to its source; clone the row first"
_CELLS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}


class Interception(TorchFunctionMode):
    """While any such mode is on, torch's transformer layers also keep off their fused paths for inference."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.without_derivative: list[Value] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _READ_MEMORY:
            self.recorder.refuse(f"`{function.__name__}`", "it hands a tensor's memory to code outside torch")
        if function in _READ_VALUES:
            return self._read_values(function, args, kwargs)
        if function is torch.Tensor.__deepcopy__ and args[0].is_leaf:  # torch's own would copy the tracing machinery
            return args[1].setdefault(id(args[0]), args[0].detach().clone().requires_grad_(args[0].requires_grad))
        if function is torch.nn.functional.one_hot:  # without numbers, torch turns it into a comparison
            rows, index = function(*args, **kwargs), self.recorder.value_of(args[0] if args else kwargs["input"])
            self.recorder.checks += checks.in_range("one_hot", index, rows.shape[-1])
            return rows
        if function is torch.Tensor.__getitem__ and self._is_traced_position(args[1]):
            return self._row(*args)
        if function is private.is_mask_left_aligned:  # whether a fused path could take a mask
            return False
        if function is private.grouped_mm and (operands := _rows_in_groups(*args, **kwargs)):
            result = Value((len(args[0]), args[1].shape[2]), args[0].dtype)  # torch can trace it only in bfloat16
            return call_jax(self.recorder, grouped_product, [result], *operands)[0]
        if function in _CELLS and not kwargs:
            if isinstance(args[3], list | tuple):
                self.recorder.refuse(
                    f"torch.{function.__name__}", "a PackedSequence has a shape that depends on values"
                )
            return self._recurrent(_CELLS[function], *args)
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            if "its data is not allocated" in str(error):
                return self._retry_with_numbers(function, args, kwargs)
            return self._retry_detached(error, function, args, kwargs)

    def _is_traced_position(self, index: Any) -> bool:
        is_integer = isinstance(index, torch.Tensor) and index.ndim == 0 and index.dtype in (torch.int32, torch.int64)
        return is_integer and not self.recorder.value_of(index).is_constant

    def _row(self, x: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        """torch would read the position, to make a view. A copy does as well, until either is written to."""
        row = torch.ops.aten.index(x, [position])
        storage = self.recorder.memory.storage_of(row)
        storage.why_read_only = "it writes to a row that a tensor has selected; clone the row first"
        if private.is_traced(x):
            source = self.recorder.memory.storage_of(x)
            writes = source.writes
            storage.why_stale = lambda: "" if source.writes == writes else _STALE_ROW
        return row

    def _read_values(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        numbers = self.recorder.numbers_of(args[0])
        if numbers is None:
            self.recorder.refuse(f"`{function.__name__}`", READS_VALUES)
        with private.without_dispatch_modes():
            result = function(numbers, *args[1:], **kwargs)
        if function is not torch.Tensor.tolist:  # a write to either would not reach the other
            result.flags.writeable = False
            if private.is_traced(args[0]):
                self.recorder.memory.storage_of(args[0]).why_read_only = SHARED_WITH_NUMPY
        return result

    def _retry_with_numbers(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Some of torch's C++ reads small tensors directly: split points, or the items given to `torch.tensor`."""

        def real_if_constant(tensor: torch.Tensor) -> torch.Tensor:
            return tensor if (numbers := self.recorder.numbers_of(tensor)) is None else numbers

        args, kwargs = mapped(real_if_constant, (args, kwargs), torch.Tensor)
        try:
            return function(*args, **kwargs)
        except RuntimeError:
            self.recorder.refuse(f"`{function.__name__}`", READS_VALUES)

    def _retry_detached(self, error: RuntimeError, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Every input is traced as needing a gradient, which a loss refuses for its class weights, for example."""
        match = re.search(r"is not differentiable with respect to argument '(\w+)'", str(error))
        if match is None or not inspect.isfunction(function):
            raise error
        call = inspect.signature(function).bind(*args, **kwargs)
        tensor = call.arguments.get(match[1])
        if not isinstance(tensor, torch.Tensor) or not tensor.requires_grad:
            raise error
        self.without_derivative.append(computed(NO_DERIVATIVE, self.recorder.read(tensor), str(error)))
        call.arguments[match[1]] = tensor.detach()
        return self.__torch_function__(function, (), call.args, call.kwargs)

    def _recurrent(
        self, cell: str, x: Any, hidden: Any, weights: Sequence[Any], has_biases: bool, *options: Any
    ) -> Any:
        """Each layer and direction becomes one node, where torch would run a dozen ops for each step."""
        layers, dropout, is_training, is_bidirectional, is_batch_first = options
        directions = 2 if is_bidirectional else 1
        count = len(weights) // (layers * directions)
        hidden = list(hidden) if cell == "lstm" else [hidden]
        x = x.transpose(0, 1) if is_batch_first else x
        finals = []
        for layer in range(layers):
            x = torch.dropout(x, dropout, is_training) if layer else x
            outputs = []
            for direction in range(directions):
                place = layer * directions + direction
                state = [each[place] for each in hidden]
                results = [Value((len(x), *state[0].shape), x.dtype), *state]
                scan = functools.partial(recurrent, cell, has_biases, direction == 1)
                own_weights = weights[place * count : (place + 1) * count]
                output, *final = call_jax(self.recorder, scan, results, x, *state, *own_weights)
                outputs.append(output)
                finals.append(final)
            x = torch.cat(outputs, -1)
        return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*finals, strict=True))


def _rows_in_groups(x: Any, matrices: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    is_plain = bias is None and out_dtype in (None, x.dtype) and x.dtype == matrices.dtype
    return (x, matrices, offs) if is_plain and (x.ndim, matrices.ndim) == (2, 3) else None


def call_jax(recorder: Recorder, function: Callable[..., Any], results: Sequence[Any], *tensors: Any) -> Any:
    """Records a function written in JAX as one node, which autograd can differentiate to any order."""
    node = Node(function, [recorder.read(tensor) for tensor in tensors], {}, results, users_line())
    return JaxNode.apply(recorder, node, *tensors)


class JaxNode(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, recorder: Recorder, node: Node, *tensors: Any) -> Any:
        context.recorder, context.function = recorder, node.op
        context.save_for_backward(*tensors)
        return tuple(recorder.tensor_for(output) for output in filter(None, node.outputs))

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        tensors = context.saved_tensors
        backward = functools.partial(pull_back, context.function, len(tensors))
        found = call_jax(context.recorder, backward, tensors, *tensors, *cotangents)
        return (
            None,
            None,
            *[x if needed else None for x, needed in zip(found, context.needs_input_grad[2:], strict=True)],
        )
