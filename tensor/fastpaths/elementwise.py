# cython: infer_types=True
"""Elementwise fast paths on NumPy's inner loops. Each returns None for what it leaves to NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.tensor.core.view import PACKED, READ_ONLY
from cython.cimports.tensor.engine.array import tensor_on
from cython.cimports.tensor.engine.kinds import REAL, kind_of, kind_of_scalar
from cython.cimports.tensor.engine.recording import current_trace, has_recorders
from cython.cimports.tensor.engine.storage import is_on_host, spans_overlap, write_on_host
from cython.cimports.tensor.fastpaths.layout import (
    broadcast_into,
    has_extents,
    is_aligned,
    lay_out,
    lay_out_scalar,
    new_tensor,
    store_scalar,
)
from cython.cimports.tensor.host.allocation import LARGEST_POOLED
from cython.cimports.tensor.host.copying import cast_into, empty_like, private_copy
from cython.cimports.tensor.host.sweep import MAX_ARRAYS, MAX_AXES, Sweep, plan_split, run, simplify

from tensor.core.dtypes import DTYPES, DType
from tensor.engine import dependents
from tensor.engine.array import Tensor
from tensor.engine.dispatch import FastPath, Primitive
from tensor.fastpaths.chains import agrees, compile_chain, samples_for
from tensor.host.sweep import Chain

cnp.import_array()

_DEPENDENTS = cython.declare(dict, dependents.DEPENDENTS)
_BOOL = cython.declare(DType, DTYPES["bool"])
_NUMPYS_OWN = cython.declare(
    frozenset,
    frozenset(
        ["bool", "float32", "float64", "complex64", "complex128"]
        + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    ),
)
_HALVES = cython.declare(tuple, ("float16", "bfloat16"))  # for copies, selections and comparisons; the rest is widened


@cython.cfunc
def _checked_chain(function: Any, dtypes: list) -> Chain | None:
    """The chain for `function`, if on some samples it gives what the ufuncs that lent their loops give."""
    chain: Chain | None = compile_chain(function, dtypes)
    if chain is None:
        return None
    samples: list = samples_for(function, dtypes)
    with np.errstate(all="ignore"):
        expected = function(*samples)
    found = np.zeros(expected.shape, chain.result_dtype.numpy)
    sweep = cython.declare(Sweep)
    sweep.loops, sweep.array_count = cython.address(chain.loops), len(samples) + 1
    sweep.has_core = found.ndim == 2  # then they are square matrices, and the sweep has one element
    sweep.ndim, sweep.extents[0] = 1, 1 if sweep.has_core else len(found)
    sweep.core_extents[0] = sweep.core_extents[1] = sweep.core_extents[2] = len(found)
    for position, array in enumerate([*samples, found]):
        sweep.origins[position] = cnp.PyArray_BYTES(array)
        sweep.strides[0][position] = array.strides[0]
        if sweep.has_core:
            sweep.core_strides[2 * position], sweep.core_strides[2 * position + 1] = array.strides
    run(cython.address(sweep), 0)
    return chain if agrees(found, expected) else None


@cython.cclass
class Chained(FastPath):
    """Has a chain of loops for each dtype, made from the NumPy `function` when it is first needed."""

    def __init__(self, function: Callable[..., Any], operand_count: int = 2, mask_count: int = 0) -> None:
        self.function = function
        self.operand_count = operand_count
        self.mask_count = mask_count  # leading operands that are bool, whatever the others are
        self.chains: dict = {}  # by the name of a dtype
        self.last_dtype: DType | None = None
        self.last_chain: Chain | None = None

    @cython.cfunc
    def chain_for(self, dtype: DType) -> Chain | None:
        if dtype is self.last_dtype:
            return self.last_chain
        if dtype.name not in self.chains:
            dtypes = [np.dtype(bool)] * self.mask_count + [dtype.numpy] * (self.operand_count - self.mask_count)
            has_loops = dtype.name in _NUMPYS_OWN or dtype.name in _HALVES
            self.chains[dtype.name] = _checked_chain(self.function, dtypes) if has_loops else None
        self.last_dtype, self.last_chain = dtype, self.chains[dtype.name]
        return self.last_chain


@cython.cclass
class Elementwise(Chained):
    @cython.cfunc
    def update(self, x: Tensor, other: Any) -> cython.bint:
        if not _is_plain_write(x, other) or _may_concern_recorders(x, other):
            return False
        if type(other) is Tensor and spans_overlap(x, other):
            return False
        return self.sweep((x, other), x.element_type, x) is not None

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        return self.sweep(arguments, dtype, None)

    @cython.cfunc
    def sweep(self, operands: tuple, dtype: DType, target: Tensor | None) -> Tensor | None:
        """Computes into a new Tensor, or into `target`, which is then the first operand."""
        chain: Chain | None = self.chain_for(dtype)
        if chain is None:
            return None
        sweep = cython.declare(Sweep)
        scalars = cython.declare(cython.double[MAX_ARRAYS])
        shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        count: cython.int = self.operand_count
        ndim: cython.int = 0
        operand: Tensor
        for position in range(count):
            if type(operands[position]) is Tensor:
                ndim = max(ndim, cython.cast(Tensor, operands[position]).dl.ndim)
        if ndim > MAX_AXES:
            return None
        for axis in range(ndim):
            shape[axis] = 1
        for position in range(count):
            if type(operands[position]) is Tensor:
                operand = cython.cast(Tensor, operands[position])
                if operand.element_type is not (_BOOL if position < self.mask_count else dtype):
                    return None
                if not is_aligned(operand) or not broadcast_into(shape, ndim, operand, operand.dl.ndim):
                    return None
            elif not store_scalar(operands[position], dtype, scalars + position):
                return None

        result: Tensor
        if target is None:
            result = new_tensor(cython.cast(DType, chain.result_dtype), ndim, shape)
        elif chain.result_dtype is dtype and has_extents(target, ndim, shape):
            result = target
            result.memory().announce_write()
        else:
            return None
        has_layout: cython.bint = target is not None or ndim < 2
        for position in range(count):
            if type(operands[position]) is not Tensor:
                lay_out_scalar(cython.address(sweep), position, scalars + position)
                continue
            operand = cython.cast(Tensor, operands[position])
            lay_out(cython.address(sweep), position, operand, operand.dl.ndim, shape, ndim)
            if not has_layout and has_extents(operand, ndim, shape) and operand.is_compact():
                has_layout = True  # as in NumPy and torch, the result of a transposed operand is transposed
                if not operand.is_c_ordered():
                    memcpy(result.dl.strides, operand.dl.strides, ndim * cython.sizeof(int64_t))
        lay_out(cython.address(sweep), count, result, ndim, shape, ndim)
        sweep.array_count = count + 1
        _run_elementwise(cython.address(sweep), chain, result.count())
        return result


@cython.cfunc
def _run_elementwise(sweep: cython.pointer[Sweep], chain: Chain, count: cython.Py_ssize_t) -> cython.int:
    if not count:
        return 0
    sweep.loops = cython.address(chain.loops)
    sweep.has_core = False
    simplify(sweep, sweep.array_count - 1)
    work: cython.Py_ssize_t = count * min(chain.loops.step_count, 4)
    plan_split(sweep, work)
    return run(sweep, work)


@cython.cclass
class Power(Elementwise):
    """NumPy takes a hundred times as long over `x ** 3` as over `x * x * x`."""

    by_exponent: dict

    def __init__(self, by_exponent: dict) -> None:
        Elementwise.__init__(self, np.pow)
        self.by_exponent = {exponent: Elementwise(function, 1) for exponent, function in by_exponent.items()}

    @cython.cfunc
    def sweep(self, operands: tuple, dtype: DType, target: Tensor | None) -> Tensor | None:
        if kind_of(dtype) != REAL:  # the loop for integers raises on a negative exponent, and needs the GIL for that
            return None
        if type(operands[1]) is not Tensor and operands[1] in self.by_exponent:
            return cython.cast(Elementwise, self.by_exponent[operands[1]]).sweep(operands, dtype, target)
        if type(operands[1]) is Tensor:  # the kernel mends what the loop gives for an exponent of 0.5
            return None
        return Elementwise.sweep(self, operands, dtype, target)


_COPIER = cython.declare(Elementwise, Elementwise(lambda x: x.astype(x.dtype), 1))


@cython.cfunc
def copier() -> Elementwise:
    """The fast path that copies its operand, and broadcasts it if it is given a target."""
    return _COPIER


@cython.cclass
class Conversion(FastPath):
    """For `astype`, by the copies and casts that conversions use."""

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        x: Tensor = arguments[0]
        wanted: DType = arguments[1]
        if wanted.dl.lanes != 1:
            return None
        if wanted is dtype:
            copy = copier().sweep(arguments, dtype, None)
            return tensor_on(private_copy(x)) if copy is None else copy
        result: Tensor
        if x.is_c_ordered():
            result = new_tensor(wanted, x.dl.ndim, cython.cast(cython.pointer[cython.Py_ssize_t], x.dl.shape))
        else:
            result = tensor_on(empty_like(x, wanted))
        cast_into(result, x, False)
        return result


@cython.cfunc
def fill(x: Tensor, value: Any) -> cython.int:
    """Fills a new Tensor with a value that `store_scalar` takes."""
    scalar = cython.declare(cython.double)
    store_scalar(value, x.element_type, cython.address(scalar))
    itemsize: cython.Py_ssize_t = x.element_type.itemsize
    if x.count() <= 16:
        for index in range(x.count()):
            if itemsize == 4:
                memcpy(cython.cast(cython.p_char, x.dl.data) + 4 * index, cython.address(scalar), 4)
            else:
                memcpy(cython.cast(cython.p_char, x.dl.data) + itemsize * index, cython.address(scalar), itemsize)
        return 0
    sweep = cython.declare(Sweep)
    lay_out_scalar(cython.address(sweep), 0, cython.address(scalar))
    sweep.origins[1] = cython.cast(cython.p_char, x.dl.data)
    sweep.extents[0] = x.count()
    sweep.strides[0][1] = itemsize
    sweep.ndim = 1
    sweep.array_count = 2
    return _run_elementwise(cython.address(sweep), copier().chain_for(x.element_type), x.count())


@cython.cfunc
def filled(extents: tuple, value: Any, dtype: DType) -> Tensor | None:
    """A new Tensor of one value, or None if it has no elements or `fill` cannot write the value."""
    scalar = cython.declare(cython.double)
    if len(extents) > MAX_AXES or not store_scalar(value, dtype, cython.address(scalar)):
        return None
    shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
    for axis in range(len(extents)):
        shape[axis] = extents[axis]
        if shape[axis] <= 0:
            return None
    result: Tensor = new_tensor(dtype, len(extents), shape)
    fill(result, value)
    return result


@cython.cclass
class Filling(FastPath):
    """For the primitives whose last parameters are a shape, a value and a dtype."""

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType | None) -> Tensor | None:
        extents, value, wanted = arguments[-3], arguments[-2], arguments[-1]
        size: cython.double = cython.cast(DType, wanted).itemsize
        for extent in extents:
            size *= cython.cast(cython.Py_ssize_t, extent)
        if size > LARGEST_POOLED and value == 0:  # fresh pages are zero already
            return None
        return filled(extents, value, wanted)


@cython.cfunc
def _may_repeat_elements(x: Tensor) -> cython.bint:
    """Whether some axis does not step past all that the axes with shorter steps reach, as in a sliding window."""
    for axis in range(x.dl.ndim):
        step: int64_t = abs(x.dl.strides[axis])
        reach: int64_t = 0
        for other in range(x.dl.ndim):
            if other != axis and abs(x.dl.strides[other]) <= step:
                reach += abs(x.dl.strides[other]) * (x.dl.shape[other] - 1)
        if x.dl.shape[axis] > 1 and step <= reach:
            return True
    return False


@cython.cfunc
def _is_plain_write(x: Tensor, values: Any) -> cython.bint:
    """Whether a write is of `x`'s own dtype, to host memory, and outside a trace."""
    if x.flags & (READ_ONLY | PACKED) or not is_on_host(x) or _may_repeat_elements(x):
        return False
    if current_trace() is not None or x.element_type.name not in _NUMPYS_OWN:
        return False
    if _DEPENDENTS and dependents.has_dependents(x):
        return False
    if type(values) is not Tensor:
        return 0 <= kind_of_scalar(values) <= kind_of(x.element_type)
    source: Tensor = values
    return source.element_type is x.element_type and is_on_host(source)


@cython.cfunc
def _may_concern_recorders(x: Tensor, values: Any) -> cython.bint:
    has_key: cython.bint = x._key is not None or (
        type(values) is Tensor and cython.cast(Tensor, values)._key is not None
    )
    return (has_key or x._base is not None or x._views is not None) and has_recorders()


@cython.cclass
class Assignment(FastPath):
    """For `x[index] = values`, unless recorders must know. `other` is the values, the index arrays and the index."""

    @cython.cfunc
    def update(self, x: Tensor, other: Any) -> cython.bint:
        values, arrays, index = other
        if not _is_plain_write(x, values) or _may_concern_recorders(x, values):
            return False
        if type(values) is not Tensor and 1e38 < abs(values) < math.inf:  # NumPy would warn if it overflows
            return False
        if not all([is_on_host(array) for array in arrays]):
            return False
        write_on_host(x, arrays, index, values)
        return True
