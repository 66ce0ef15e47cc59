"""A torch function over rows: by `torch.vmap` for as long as that works and has no effects, and then one by one."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from interop.bridges.core.callee import Flat, Retry
from interop.bridges.core.effects import Effects
from interop.bridges.core.reruns import run_if_pure
from interop.bridges.core.signature import Arrays
from interop.bridges.core.torch_attributes import backward_hooks_of
from interop.bridges.torch import private
from tensor.nests.specs import Spec
from tensor.nests.splitting import Positions, replaced


class Batched:
    def __init__(self, function: Flat, effects: Effects, outputs: Sequence[Spec], mapped: Positions) -> None:
        self._function = function
        self._effects = effects
        self._mapped = mapped
        narrow = [position for position, spec in enumerate(outputs) if spec.dtype.endswith("float16")]
        self._narrow = {position: getattr(torch, outputs[position].dtype) for position in narrow}
        self._has_worked = self._has_failed = False

    def __call__(self, *inputs: torch.Tensor) -> list[Any]:
        # `torch.vmap` would skip a backward hook.
        if self._has_failed or any(map(backward_hooks_of, self._effects.modules)):
            return self._one_by_one(inputs)
        outputs = run_if_pure(self._effects, self._at_once, inputs)
        if outputs is None:
            self._has_failed = True
            raise Retry  # with new inputs, since the function may have written to these
        for position, dtype in self._narrow.items():  # under autocast, a batch may come out wider than each row
            outputs[position] = outputs[position].to(dtype)
        return outputs

    def _at_once(self, inputs: Arrays) -> list[Any] | None:
        try:
            if self._has_worked:
                return private.vmap_function()(self._function, inputs, self._mapped)
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "There is a performance drop")  # torch would loop, too
                outputs = private.vmap_function()(self._function, inputs, self._mapped)
        except Exception:  # if the fault is the function's own, running it row by row will show it
            return None
        self._has_worked = True
        return outputs

    def _one_by_one(self, inputs: Arrays) -> list[Any]:
        batches = [inputs[position].unbind() for position in self._mapped]
        rows = [replaced(inputs, self._mapped, row) for row in zip(*batches, strict=True)]
        try:
            results = [[output.clone() for output in self._function(*map(torch.clone, row))] for row in rows]
        except Exception:
            self._has_failed = False  # it was not `torch.vmap` that failed
            raise
        return [torch.stack(column) for column in zip(*results, strict=True)]
