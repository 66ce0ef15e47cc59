# cython: infer_types=True
"""Shortcuts that compute on the host with NumPy's inner loops. Each returns None for what it leaves to NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.tensor.array import ON_PRODUCER, is_basic_index
from cython.cimports.tensor.devices import is_host
from cython.cimports.tensor.dlpack.abi import DL_CPU
from cython.cimports.tensor.engine.allocation import allocate, release
from cython.cimports.tensor.engine.kinds import REAL, kind_of, kind_of_scalar
from cython.cimports.tensor.engine.recording import thread_state
from cython.cimports.tensor.engine.sweep import MAX_ARRAYS, MAX_AXES, Sweep, plan_split, run, simplify
from cython.cimports.tensor.memory import private_memory
from cython.cimports.tensor.view import PACKED, READ_ONLY, TRACED

from tensor.array import Tensor
from tensor.dlpack.dtypes import DTYPES, DType
from tensor.engine.chains import compile_chain
from tensor.engine.dispatch import Primitive, Shortcut
from tensor.engine.recording import ThreadState
from tensor.engine.sweep import Chain
from tensor.memory import Memory

_FLOAT32 = cython.declare(DType, DTYPES["float32"])
_FLOAT64 = cython.declare(DType, DTYPES["float64"])
_INT32 = cython.declare(DType, DTYPES["int32"])
_INT64 = cython.declare(DType, DTYPES["int64"])
_BOOL = cython.declare(DType, DTYPES["bool"])
_NUMPYS_OWN = cython.declare(
    frozenset,
    frozenset(
        ["bool", "float32", "float64", "complex64", "complex128"]
        + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    ),
)
_LARGEST_COUNT = cython.declare(cython.double, 2.0**48)  # past this, NumPy is left to refuse
_SMALL_PRODUCT = cython.declare(cython.Py_ssize_t, 1 << 19)  # multiplications that BLAS does on one core


@cython.cfunc
def new_tensor(dtype: DType, ndim: cython.int, shape: cython.pointer[cython.Py_ssize_t]) -> Tensor:
    """An uninitialised C-ordered Tensor, with no ndarray until one is needed."""
    result: Tensor = Tensor.__new__(Tensor)
    result.set_rank(ndim)
    count: cython.double = 1
    for axis in range(ndim):
        result.dl.shape[axis] = shape[axis]
        count *= shape[axis]
    result.set_compact_strides()
    result.dl.device.device_type = DL_CPU
    result.dl.dtype = dtype.dl
    result.element_type = dtype
    memory: Memory = private_memory(None)
    if count < _LARGEST_COUNT:
        result.dl.data = allocate(result.count() * dtype.itemsize)
    if not result.dl.data:
        raise MemoryError(f"cannot allocate {count * dtype.itemsize:.0f} bytes for shape {result.shape}")
    memory.release = release
    memory.release_argument = result.dl.data
    result.held_memory = memory
    return result


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_aligned(x: Tensor) -> cython.bint:
    return cython.cast(cython.size_t, x.dl.data) & (min(x.element_type.itemsize, 8) - 1) == 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def _store_scalar(value: Any, dtype: DType, slot: cython.p_void) -> cython.bint:
    """Writes a Python scalar to eight bytes as `dtype`, in the cases that need no care."""
    if type(value) is not float and (type(value) is not int or not -(1 << 24) <= value <= 1 << 24):
        return False
    if dtype is _FLOAT32:
        cython.cast(cython.p_float, slot)[0] = cython.cast(cython.double, value)
    elif dtype is _FLOAT64:
        cython.cast(cython.p_double, slot)[0] = value
    elif type(value) is int and dtype is _INT64:
        cython.cast(cython.pointer[int64_t], slot)[0] = value
    elif type(value) is int and dtype is _INT32:
        cython.cast(cython.pointer[int32_t], slot)[0] = value
    else:
        return False
    return True


@cython.cfunc
@cython.exceptval(check=False)
def _broadcast_into(
    shape: cython.pointer[cython.Py_ssize_t], ndim: cython.int, x: Tensor, own_ndim: cython.int
) -> cython.bint:
    """Widens `shape` by the first `own_ndim` extents of `x`, unless they clash."""
    for axis in range(own_ndim):
        place: cython.int = ndim - own_ndim + axis
        if shape[place] == 1:
            shape[place] = x.dl.shape[axis]
        elif x.dl.shape[axis] != 1 and x.dl.shape[axis] != shape[place]:
            return False
    return True


@cython.cfunc
@cython.exceptval(check=False)
def _lay_out(
    sweep: cython.pointer[Sweep],
    array: cython.int,
    x: Tensor,
    own_ndim: cython.int,
    shape: cython.pointer[cython.Py_ssize_t],
    ndim: cython.int,
) -> cython.void:
    """Enters the first `own_ndim` axes of `x`, broadcast to `shape`, as one array of a sweep."""
    sweep.origins[array] = cython.cast(cython.p_char, x.dl.data)
    sweep.ndim = 0
    for axis in range(ndim):
        if shape[axis] != 1:
            own: cython.int = axis - ndim + own_ndim
            is_moving: cython.bint = own >= 0 and x.dl.shape[own] != 1
            sweep.extents[sweep.ndim] = shape[axis]
            sweep.strides[sweep.ndim][array] = x.dl.strides[own] * x.element_type.itemsize if is_moving else 0
            sweep.ndim += 1


@cython.cfunc
@cython.exceptval(check=False)
def _lay_out_scalar(sweep: cython.pointer[Sweep], array: cython.int, slot: cython.p_void) -> cython.void:
    sweep.origins[array] = cython.cast(cython.p_char, slot)
    for axis in range(MAX_AXES):
        sweep.strides[axis][array] = 0


@cython.cclass
class Looped(Shortcut):
    """Has a chain of loops for each dtype, made from the NumPy `function` when it is first needed."""

    if TYPE_CHECKING:
        function: Any
        chains: dict
        operand_count: int
        mask_count: int

    def __init__(self, function: Callable[..., Any], operand_count: int = 2, mask_count: int = 0) -> None:
        self.function = function
        self.operand_count = operand_count
        self.mask_count = mask_count  # leading operands that are bool, whatever the others are
        self.chains = {}

    @cython.cfunc
    def chain_for(self, dtype: DType) -> Chain | None:
        if dtype.name not in self.chains:
            dtypes = [np.dtype(bool)] * self.mask_count + [dtype.numpy] * (self.operand_count - self.mask_count)
            self.chains[dtype.name] = compile_chain(self.function, dtypes) if dtype.name in _NUMPYS_OWN else None
        return self.chains[dtype.name]


@cython.cclass
class Elementwise(Looped):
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
                if not _is_aligned(operand) or not _broadcast_into(shape, ndim, operand, operand.dl.ndim):
                    return None
            elif not _store_scalar(operands[position], dtype, scalars + position):
                return None

        result: Tensor
        if target is None:
            result = new_tensor(cython.cast(DType, chain.result_dtype), ndim, shape)
        elif chain.result_dtype is dtype and _has_extents(target, ndim, shape):
            result = target
            result.memory().announce_write()
        else:
            return None
        has_layout: cython.bint = target is not None or ndim < 2
        for position in range(count):
            if type(operands[position]) is not Tensor:
                _lay_out_scalar(cython.address(sweep), position, scalars + position)
                continue
            operand = cython.cast(Tensor, operands[position])
            _lay_out(cython.address(sweep), position, operand, operand.dl.ndim, shape, ndim)
            if not has_layout and _has_extents(operand, ndim, shape) and operand.is_compact():
                has_layout = True  # as in NumPy and torch, the result of a transposed operand is transposed
                if not operand.is_c_ordered():
                    memcpy(result.dl.strides, operand.dl.strides, ndim * cython.sizeof(int64_t))
        _lay_out(cython.address(sweep), count, result, ndim, shape, ndim)
        sweep.array_count = count + 1
        _run_elementwise(cython.address(sweep), chain, result.count())
        return result


@cython.cfunc
@cython.exceptval(check=False)
def _has_extents(x: Tensor, ndim: cython.int, shape: cython.pointer[cython.Py_ssize_t]) -> cython.bint:
    if x.dl.ndim != ndim:
        return False
    for axis in range(ndim):  # noqa: SIM110 (a generator would cost more than the loop)
        if x.dl.shape[axis] != shape[axis]:
            return False
    return True


@cython.cfunc
@cython.exceptval(-1, check=False)
def _run_elementwise(sweep: cython.pointer[Sweep], chain: Chain, count: cython.Py_ssize_t) -> cython.int:
    if not count:
        return 0
    sweep.program = cython.address(chain.program)
    sweep.has_core = False
    simplify(sweep, sweep.array_count - 1)
    work: cython.Py_ssize_t = count * min(chain.program.step_count, 4)
    plan_split(sweep, work)
    return run(sweep, work)


@cython.cclass
class Power(Elementwise):
    """NumPy takes a hundred times as long over `x ** 3` as over `x * x * x`."""

    if TYPE_CHECKING:
        by_exponent: dict

    def __init__(self) -> None:
        Elementwise.__init__(self, np.pow)
        self.by_exponent = {
            2: Elementwise(np.square, 1),
            3: Elementwise(lambda x: np.square(x) * x, 1),
            4: Elementwise(lambda x: np.square(np.square(x)), 1),
        }

    @cython.cfunc
    def sweep(self, operands: tuple, dtype: DType, target: Tensor | None) -> Tensor | None:
        if kind_of(dtype) != REAL:  # the loop for integers raises on a negative exponent, and needs the GIL for that
            return None
        if type(operands[1]) is not Tensor and operands[1] in self.by_exponent:
            return cython.cast(Elementwise, self.by_exponent[operands[1]]).sweep(operands, dtype, target)
        return Elementwise.sweep(self, operands, dtype, target)


_CONVERSIONS = cython.declare(dict, {})


@cython.cfunc
def _conversion_to(dtype: DType) -> Elementwise:
    if dtype.name not in _CONVERSIONS:
        _CONVERSIONS[dtype.name] = Elementwise(_astype(dtype.numpy), 1)
    return _CONVERSIONS[dtype.name]


def _astype(dtype: Any) -> Callable[[Any], Any]:
    return lambda x: x.astype(dtype)


@cython.cclass
class Conversion(Shortcut):
    """For `astype`: copies, and masks as floats."""

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        wanted: DType = arguments[1]
        if wanted is dtype or (dtype is _BOOL and (wanted is _FLOAT32 or wanted is _FLOAT64)):
            return _conversion_to(wanted).sweep(arguments, dtype, None)
        return None


@cython.cfunc
@cython.exceptval(-1, check=False)
def _fill(x: Tensor, value: Any) -> cython.int:
    """Fills a new Tensor with a value that `_store_scalar` takes."""
    scalar = cython.declare(cython.double)
    _store_scalar(value, x.element_type, cython.address(scalar))
    sweep = cython.declare(Sweep)
    _lay_out_scalar(cython.address(sweep), 0, cython.address(scalar))
    sweep.origins[1] = cython.cast(cython.p_char, x.dl.data)
    sweep.extents[0] = x.count()
    sweep.strides[0][1] = x.element_type.itemsize
    sweep.ndim = 1
    sweep.array_count = 2
    return _run_elementwise(cython.address(sweep), _conversion_to(x.element_type).chain_for(x.element_type), x.count())


@cython.cclass
class Filling(Shortcut):
    """For the primitives whose last parameters are a shape, a value and a dtype."""

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType | None) -> Tensor | None:
        extents, value, wanted = arguments[-3], arguments[-2], arguments[-1]
        scalar = cython.declare(cython.double)
        if len(extents) > MAX_AXES or not _store_scalar(value, wanted, cython.address(scalar)):
            return None
        shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        for axis in range(len(extents)):
            shape[axis] = extents[axis]
            if shape[axis] <= 0:
                return None
        result: Tensor = new_tensor(wanted, len(extents), shape)
        _fill(result, value)
        return result


@cython.cclass
class Reduction(Looped):
    """A binary loop reduces when its result is also its first operand."""

    if TYPE_CHECKING:
        identity: Any

    def __init__(self, ufunc: Any, identity: float) -> None:
        Looped.__init__(self, ufunc)
        self.identity = identity

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        x: Tensor = arguments[0]
        ndim: cython.int = x.dl.ndim
        count: cython.Py_ssize_t = x.count()
        if (dtype is not _FLOAT32 and dtype is not _FLOAT64) or ndim > MAX_AXES or not count or not _is_aligned(x):
            return None
        chain: Chain = self.chain_for(dtype)
        shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        kept_shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        reduced: cython.int = 0  # a bit for each axis
        for number in arguments[1]:
            if not 0 <= number < ndim:
                return None
            reduced |= 1 << cython.cast(cython.int, number)
        for axis in range(ndim):
            shape[axis] = x.dl.shape[axis]
            kept_shape[axis] = 1 if reduced >> axis & 1 else shape[axis]
        result: Tensor = new_tensor(dtype, ndim, kept_shape)

        sweep = cython.declare(Sweep)
        sweep.program = cython.address(chain.program)
        sweep.has_core = False
        sweep.array_count = 3
        _lay_out(cython.address(sweep), 0, result, ndim, shape, ndim)
        _lay_out(cython.address(sweep), 1, x, ndim, shape, ndim)
        _lay_out(cython.address(sweep), 2, result, ndim, shape, ndim)
        simplify(cython.address(sweep), 1)
        plan_split(cython.address(sweep), count)
        if sweep.part_count > 1 and not sweep.strides[sweep.split_axis][0]:
            result = self.reduce_in_parts(cython.address(sweep), primitive, result, count)
        else:
            _fill(result, self.identity)
            run(cython.address(sweep), count)

        if not arguments[2]:
            result.dl.ndim = 0
            for axis in range(ndim):
                if not reduced >> axis & 1:
                    result.dl.shape[result.dl.ndim] = shape[axis]
                    result.dl.ndim += 1
            result.dl.strides = result.dl.shape + result.dl.ndim
            result.set_compact_strides()
        return result

    @cython.cfunc
    def reduce_in_parts(
        self, sweep: cython.pointer[Sweep], primitive: Primitive, result: Tensor, count: cython.Py_ssize_t
    ) -> Tensor:
        """Each part of a reduced axis gets a result of its own, and those are reduced in turn."""
        size: cython.Py_ssize_t = result.count()
        itemsize: cython.Py_ssize_t = result.element_type.itemsize
        sweep.part_count = max(1, min(sweep.part_count, count // size // 8))
        shape = cython.declare(cython.Py_ssize_t[2], [sweep.part_count, (size + 31) // 16 * 16])  # a cache line apart
        partials: Tensor = new_tensor(result.element_type, 2, shape)
        _fill(partials, self.identity)
        sweep.origins[0] = sweep.origins[2] = cython.cast(cython.p_char, partials.dl.data)
        sweep.bytes_between_partials = shape[1] * itemsize
        run(sweep, count)
        if sweep.part_count > 1:
            partials = self.run(primitive, (partials, (0,), False), result.element_type)
        memcpy(result.dl.data, partials.dl.data, size * itemsize)
        return result


@cython.cclass
class MatrixProduct(Shortcut):
    if TYPE_CHECKING:
        chains: dict

    def __init__(self) -> None:
        self.chains = {
            name: Chain([(np.matmul, (0, 1, 2), [np.dtype(name)] * 3)], [], name) for name in ("float32", "float64")
        }

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        chain: Chain | None = self.chains.get(dtype.name)
        if chain is None or type(arguments[0]) is not Tensor or type(arguments[1]) is not Tensor:
            return None
        left: Tensor = arguments[0]
        right: Tensor = arguments[1]
        left_batch: cython.int = left.dl.ndim - 2
        right_batch: cython.int = right.dl.ndim - 2
        batch: cython.int = max(left_batch, right_batch)
        if min(left_batch, right_batch) < 0 or batch + 2 > MAX_AXES or not (_is_aligned(left) and _is_aligned(right)):
            return None
        rows: cython.Py_ssize_t = left.dl.shape[left_batch]
        inner: cython.Py_ssize_t = left.dl.shape[left_batch + 1]
        columns: cython.Py_ssize_t = right.dl.shape[right_batch + 1]
        shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        for axis in range(batch):
            shape[axis] = 1
        shape[batch], shape[batch + 1] = rows, columns
        if inner != right.dl.shape[right_batch] or not left.count() or not right.count():
            return None
        if not (_broadcast_into(shape, batch, left, left_batch) and _broadcast_into(shape, batch, right, right_batch)):
            return None
        left, right = _for_blas(left), _for_blas(right)
        result: Tensor = new_tensor(dtype, batch + 2, shape)

        sweep = cython.declare(Sweep)
        sweep.program = cython.address(chain.program)
        sweep.has_core = True
        sweep.array_count = 3
        _lay_out_matrices(cython.address(sweep), 0, left, shape, batch)
        _lay_out_matrices(cython.address(sweep), 1, right, shape, batch)
        _lay_out_matrices(cython.address(sweep), 2, result, shape, batch)
        simplify(cython.address(sweep), 2)
        last: cython.int = sweep.ndim - 1
        if not sweep.strides[last][1] and sweep.strides[last][0] == rows * sweep.core_strides[0]:
            rows *= sweep.extents[last]  # one tall product beats a stack of short ones
            sweep.extents[last] = 1
        sweep.core_extents[0], sweep.core_extents[1], sweep.core_extents[2] = rows, inner, columns
        work: cython.Py_ssize_t = result.count() * inner // 8
        if rows * inner * columns <= _SMALL_PRODUCT:
            plan_split(cython.address(sweep), work)
        run(cython.address(sweep), work)
        return result


@cython.cfunc
def _for_blas(x: Tensor) -> Tensor:
    """BLAS needs unit steps along one axis of each matrix. Without them NumPy would use a far slower loop."""
    last: cython.int = x.dl.ndim - 1
    if x.dl.strides[last] == 1 and x.dl.strides[last - 1] >= x.dl.shape[last]:
        return x
    if x.dl.strides[last - 1] == 1 and x.dl.strides[last] >= x.dl.shape[last - 1]:
        return x
    copy = _conversion_to(x.element_type).sweep((x,), x.element_type, None)
    return x if copy is None else copy


@cython.cfunc
@cython.exceptval(check=False)
def _lay_out_matrices(
    sweep: cython.pointer[Sweep],
    array: cython.int,
    x: Tensor,
    shape: cython.pointer[cython.Py_ssize_t],
    batch: cython.int,
) -> cython.void:
    own_batch: cython.int = x.dl.ndim - 2
    _lay_out(sweep, array, x, own_batch, shape, batch)
    sweep.core_strides[2 * array] = x.dl.strides[own_batch] * x.element_type.itemsize
    sweep.core_strides[2 * array + 1] = x.dl.strides[own_batch + 1] * x.element_type.itemsize


@cython.cfunc
@cython.exceptval(-1, check=False)
def _is_plain_write(x: Tensor, values: Any) -> cython.bint:
    """Whether a write is of `x`'s own dtype, to compact host memory, and of no concern to a recorder or a trace."""
    if x.flags & (READ_ONLY | PACKED | TRACED | ON_PRODUCER) or not is_host(x.dl.device) or not x.is_compact():
        return False
    state: ThreadState = thread_state()
    if state.trace is not None or x.element_type.name not in _NUMPYS_OWN:
        return False
    if type(values) is not Tensor:
        is_fitting: cython.bint = 0 <= kind_of_scalar(values) <= kind_of(x.element_type)
        return is_fitting and (not state.recorders or (x._key is None and x._family is None))
    source: Tensor = values
    if (
        source.element_type is not x.element_type
        or source.flags & (TRACED | ON_PRODUCER)
        or not is_host(source.dl.device)
    ):
        return False
    return not state.recorders or (x._key is None and x._family is None and source._key is None)


@cython.ccall
@cython.exceptval(-1, check=False)
def update_directly(x: Tensor, primitive: Primitive, other: Any) -> cython.bint:
    """Does `x = primitive(x, other)` in one pass over the memory of `x`, if that is all there is to it."""
    if not isinstance(primitive.shortcut, Elementwise) or not _is_plain_write(x, other):
        return False
    if type(other) is Tensor:
        own, others = x.span(), cython.cast(Tensor, other).span()
        if own[0] < others[1] and others[0] < own[1]:
            return False
    return cython.cast(Elementwise, primitive.shortcut).sweep((x, other), x.element_type, x) is not None


@cython.ccall
@cython.exceptval(-1, check=False)
def assign_directly(x: Tensor, index: Any, values: Any) -> cython.bint:
    """Does `x[index] = values`, if that is all there is to it."""
    if not is_basic_index(index) or not _is_plain_write(x, values):
        return False
    x.memory().announce_write()
    x.ndarray()[index] = cython.cast(Tensor, values).ndarray() if type(values) is Tensor else values
    return True
