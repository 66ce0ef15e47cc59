"""Learns the outputs of a function that cannot be traced, by running it on made-up values.

Each trace probes. An eager transform, such as `jax.grad` outside `jit`, probes once per signature, on the real values
where it has them. Plain calls, the tape and `backward` need no probe.

The run is undone within what `reach.py` finds. Of torch's tensors, that puts back any that a torch op wrote to, and
those in reach that were given new `.data` or a gradient, or are under 16 KB.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from interop.bridges.core.signature import Arrays
from interop.conversions import to_tensor
from tensor.core.dtypes import DTYPES
from tensor.nests.specs import Spec

Result = TypeVar("Result")
_SPREAD = np.random.default_rng(0).uniform(0.1, 0.9, 4099)


def _spread(spec: Spec) -> np.ndarray:
    """Positive, under one and all different, which suits logarithms, probabilities and solvers. Indices are zero."""
    dtype = DTYPES[spec.dtype].numpy
    if spec.is_differentiable:
        return np.resize(_SPREAD.astype(dtype), spec.shape)
    return np.full(spec.shape, spec.dtype == "bool", dtype)


def _identity(spec: Spec) -> np.ndarray:
    """Positive definite, with rows that sum to one. Lengths and counts are one."""
    dtype = DTYPES[spec.dtype].numpy
    if not spec.is_differentiable or not spec.shape:
        return np.ones(spec.shape, dtype)
    rows, columns = (1, *spec.shape)[-2:]
    matrix = np.arange(rows)[:, None] % max(columns, 1) == np.arange(columns)
    return np.broadcast_to(matrix.astype(dtype).reshape(spec.shape[-2:]), spec.shape)


def _zeros(spec: Spec) -> np.ndarray:
    return np.zeros(spec.shape, DTYPES[spec.dtype].numpy)


def probe(run: Callable[[list[Any], bool], Result], specs: Sequence[Spec], samples: Arrays, name: str) -> Result:
    """`run(arrays, are_made_up)` on the samples, with values that it accepts in place of each None."""
    if all(sample is not None for sample in samples):
        return run(list(samples), False)
    errors = []
    for make in (_spread, _identity, _zeros):
        arrays = [
            to_tensor(make(spec), device=spec.device) if sample is None else sample
            for spec, sample in zip(specs, samples, strict=True)
        ]
        try:
            with np.errstate(all="ignore"):
                return run(arrays, True)
        except NotImplementedError:
            raise
        except Exception as error:
            errors.append(error)
    errors[0].add_note(
        f"{name} was being run on made-up values, to learn the shapes of its results. If it needs real values, "
        "declare those shapes with `result=`."
    )
    raise errors[0]
