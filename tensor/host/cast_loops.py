# distutils: extra_compile_args = -ftree-vectorize -funroll-loops
# cython: infer_types=True
"""Loops for the common casts, which give NumPy's values and need no GIL.

NumPy publishes no loops for casts, and converts small floats one element at a time. So the narrow dtypes go through
tables that NumPy has filled, and a few pairs through arithmetic that the compiler can vectorise.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.tensor.host.allocation import enter_numpy_context, leave_numpy_context
from cython.cimports.tensor.host.cast_loops import CastLoop, Lookup, MaskWords, Vectorised

from tensor.core.dtypes import DTYPES, DType
from tensor.host.losses import is_lossless, range_masks

cnp.import_array()
_casts = cython.declare(dict, {source.name: {} for source in DTYPES.values()})


@cython.cclass
class Cast:
    """How one dtype becomes another. Where `loop` is null, `cast_by_numpy` is the way."""

    if TYPE_CHECKING:
        loop: Any
        lookup: Any
        table: bytes
        is_lossless: bool
        has_masks: bool
        masks: Any

    def __init__(self, source: DType, target: DType) -> None:
        self.is_lossless = is_lossless(source, target)
        masks = None if self.is_lossless else range_masks(source, target)
        if masks is not None:
            self.has_masks, self.masks = True, masks._asdict()
        self.loop = _arithmetic_loop((source.name, target.name))
        if source.name == "float32" and target.kind == "real floating" and target.itemsize == 1:
            self.loop, self.table = _float32_to_byte, _table(DTYPES["bfloat16"], target)
        elif not self.loop and source.itemsize <= 2 and target.itemsize in (2, 4):
            self.loop, self.table = _look_up, _table(source, target)
        self.lookup.source_size, self.lookup.target_size = source.itemsize, target.itemsize
        if self.table is not None:
            self.lookup.table = self.table


@cython.cfunc
def _arithmetic_loop(pair: tuple) -> CastLoop:
    if pair in (("float64", "float32"), ("float32", "float64"), ("bfloat16", "float32")):
        return _widen_or_narrow
    if pair in (("int64", "int32"), ("uint64", "uint32")):
        return _int64_to_int32
    if pair == ("float32", "bfloat16"):
        return _float32_to_bfloat16
    if pair == ("float32", "float16"):
        return _float32_to_float16
    return cython.NULL


@cython.cfunc
def find_cast(source: DType, target: DType) -> Cast:
    known: dict = _casts[source.name]
    cast = known.get(target.name)
    if cast is None:
        cast = known[target.name] = Cast(source, target)
    return cast


@cython.cfunc
def cast_by_numpy(target: Any, wanted: DType, source: Any, given: DType) -> cython.int:
    """Casts one ndarray into another, whatever their dtypes."""
    context = enter_numpy_context()
    try:
        is_complex = given.kind == "complex floating"
        drops_imaginary = is_complex and wanted.kind not in ("complex floating", "bool")
        if not given.numpy_is_builtin and (drops_imaginary or not np.can_cast(source.dtype, target.dtype, "unsafe")):
            source = source.astype(np.complex64 if is_complex else np.float32)
        elif given.kind == "bool" and not wanted.numpy_is_builtin:  # ml_dtypes would take a true of 255 for 255
            source = source.astype(np.uint8)
        cnp.PyArray_CopyInto(target, source.real if drops_imaginary else source)
    finally:
        leave_numpy_context(context)
    return 0


def _table(source: DType, target: DType) -> bytes:
    """What each bit pattern of `source` becomes."""
    patterns = np.arange(256**source.itemsize, dtype=f"u{source.itemsize}")
    table = np.empty(patterns.size, target.numpy)
    cast_by_numpy(table, target, patterns.view(source.numpy), source)
    return table.tobytes()


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def may_not_fit(masks: cython.pointer[MaskWords], block: cython.p_char, size: cython.Py_ssize_t) -> cython.bint:
    """Whether a value among these `size` bytes might not fit."""
    misfits = cython.declare(uint64_t, 0)
    tail = cython.declare(uint64_t, 0)  # zeros fit
    _add_misfits(masks[0], block, size >> 3, cython.address(misfits))
    if size & 7:
        memcpy(cython.address(tail), block + (size & ~7), size & 7)
        _add_misfits(masks[0], cython.cast(cython.p_char, cython.address(tail)), 1, cython.address(misfits))
    return misfits != 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _add_misfits(
    masks: MaskWords, words: cython.p_char, count: cython.Py_ssize_t, misfits: cython.pointer[uint64_t]
) -> Vectorised:
    word = cython.declare(uint64_t)
    bits: uint64_t = 0
    large: uint64_t = 0
    if masks.forbidden:
        for index in range(count):
            memcpy(cython.address(word), words + 8 * index, 8)
            bits |= word ^ (word << 1 & masks.neighbours)
    if masks.magnitude:
        for index in range(count):
            memcpy(cython.address(word), words + 8 * index, 8)
            word &= masks.magnitude
            large |= (word + masks.reach_limit) & ~(word + masks.reach_exempt)
    misfits[0] |= (bits & masks.forbidden) | (large & masks.carries)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _widen_or_narrow(
    source: cython.p_void, target: cython.p_void, count: cython.Py_ssize_t, lookup: cython.pointer[Lookup]
) -> Vectorised:
    """float64 to float32, float32 to float64, or bfloat16 to float32."""
    if lookup.source_size == 8:
        for index in range(count):
            cython.cast(cython.p_float, target)[index] = cython.cast(cython.p_double, source)[index]
    elif lookup.source_size == 4:
        for index in range(count):
            cython.cast(cython.p_double, target)[index] = cython.cast(cython.p_float, source)[index]
    else:
        halves, results = cython.cast(cython.pointer[uint16_t], source), cython.cast(cython.pointer[uint32_t], target)
        for index in range(count):
            results[index] = cython.cast(uint32_t, halves[index]) << 16


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _int64_to_int32(
    source: cython.p_void, target: cython.p_void, count: cython.Py_ssize_t, _lookup: cython.pointer[Lookup]
) -> Vectorised:
    for index in range(count):
        cython.cast(cython.pointer[uint32_t], target)[index] = cython.cast(cython.pointer[uint64_t], source)[index]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _float32_to_bfloat16(
    source: cython.p_void, target: cython.p_void, count: cython.Py_ssize_t, _lookup: cython.pointer[Lookup]
) -> Vectorised:
    floats, results = cython.cast(cython.pointer[uint32_t], source), cython.cast(cython.pointer[uint16_t], target)
    for index in range(count):
        bits: uint32_t = floats[index]
        magnitude: int32_t = bits & 0x7FFFFFFF
        rounded: uint32_t = bits + 0x7FFF + (bits >> 16 & 1)  # to the nearest, and a tie to even
        nan: uint32_t = (bits ^ magnitude) | 0x7FC00000
        results[index] = _select(magnitude > 0x7F800000, nan, rounded) >> 16


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _float32_to_float16(
    source: cython.p_void, target: cython.p_void, count: cython.Py_ssize_t, _lookup: cython.pointer[Lookup]
) -> Vectorised:
    floats, results = cython.cast(cython.pointer[uint32_t], source), cython.cast(cython.pointer[uint16_t], target)
    small = cython.declare(cython.float)
    small_bits = cython.declare(uint32_t)
    for index in range(count):
        bits: uint32_t = floats[index]
        magnitude: int32_t = bits & 0x7FFFFFFF
        rebiased: uint32_t = magnitude - ((127 - 15) << 23)
        half: uint32_t = (rebiased + 0xFFF + (rebiased >> 13 & 1)) >> 13
        # The last place of 0.5 is worth float16's smallest step, so this sum rounds as a subnormal result must.
        memcpy(cython.address(small), cython.address(magnitude), 4)
        small += cython.cast(cython.float, 0.5)
        memcpy(cython.address(small_bits), cython.address(small), 4)
        half = _select(magnitude < (127 - 14) << 23, small_bits & 0x7FF, half)
        half = _select(magnitude >= (127 + 16) << 23, 0x7C00, half)
        half = _select(magnitude > 0x7F800000, 0x7E00, half)
        results[index] = half | (bits ^ magnitude) >> 16


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _select(condition: cython.int, if_true: uint32_t, if_false: uint32_t) -> uint32_t:
    """A choice with no branch, which would stop the loop from being vectorised."""
    return if_false ^ ((if_true ^ if_false) & -condition)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _float32_to_byte(
    source: cython.p_void, target: cython.p_void, count: cython.Py_ssize_t, lookup: cython.pointer[Lookup]
) -> cython.void:
    """A float of a byte has so few digits that the upper half, and whether anything follows it, decide the result."""
    floats, results = cython.cast(cython.pointer[uint32_t], source), cython.cast(cython.p_char, target)
    table = lookup.table
    for index in range(count):
        bits: uint32_t = floats[index]
        results[index] = table[(bits | (bits & 0xFFFF) + 0xFFFF) >> 16]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _look_up(
    source: cython.p_void, target: cython.p_void, count: cython.Py_ssize_t, lookup: cython.pointer[Lookup]
) -> cython.void:
    if lookup.source_size == 1 and lookup.target_size == 2:  # constant sizes give each pair a loop of its own
        _look_up_sized(source, 1, target, 2, count, lookup.table)
    elif lookup.source_size == 1:
        _look_up_sized(source, 1, target, 4, count, lookup.table)
    elif lookup.target_size == 2:
        _look_up_sized(source, 2, target, 2, count, lookup.table)
    else:
        _look_up_sized(source, 2, target, 4, count, lookup.table)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _look_up_sized(
    source: cython.p_void,
    source_size: cython.int,
    target: cython.p_void,
    target_size: cython.int,
    count: cython.Py_ssize_t,
    table: cython.p_char,
) -> cython.void:
    results = cython.cast(cython.p_char, target)
    for index in range(count):
        pattern: cython.size_t = (
            cython.cast(cython.pointer[uint8_t], source)[index]
            if source_size == 1
            else cython.cast(cython.pointer[uint16_t], source)[index]
        )
        memcpy(results + index * target_size, table + pattern * target_size, target_size)
