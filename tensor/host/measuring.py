# distutils: extra_compile_args = -ftree-vectorize -funroll-loops -fno-trapping-math
# cython: infer_types=True, cdivision=True
"""The loops behind statistics and comparisons. Each class takes an array's blocks one after another.

Finding an extreme and its place cannot be vectorised. So a vectorised loop screens each chunk, and only a chunk with a
new extreme, a NaN or an infinity is gone through again. A *place* is a block's index and an offset into the block.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import INFINITY, fabs, frexp, ldexp
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.tensor.core.dtypes import as_dtype
from cython.cimports.tensor.host.cast_loops import Cast, Vectorised, find_cast
from cython.cimports.tensor.host.measuring import CHUNK, COUNTS, LANES, MOST_BINS, NO_BIN

from tensor.core.dtypes import DTYPES

cnp.import_array()


@cython.ccall
def as_floats(block: cnp.ndarray) -> cnp.ndarray:
    """The block as contiguous float32 or float64. A complex value becomes its modulus."""
    kind = cnp.PyArray_TYPE(block)
    if kind != cnp.NPY_FLOAT and kind != cnp.NPY_DOUBLE:
        dtype = as_dtype(block.dtype)
        if dtype.kind == "complex floating":
            with np.errstate(all="ignore"):
                block = np.abs(block.astype(np.complex128).reshape(-1))
        elif dtype.itemsize <= 2:
            return _widened(block if cnp.PyArray_ISCARRAY_RO(block) else block.copy(), dtype)
        else:
            block = block.astype(np.float64, order="C")
    return block if cnp.PyArray_ISCARRAY_RO(block) else block.copy()


@cython.cfunc
def _widened(block: cnp.ndarray, dtype: Any) -> cnp.ndarray:
    cast: Cast = find_cast(dtype, DTYPES["float32"])
    floats: cnp.ndarray = np.empty(cnp.PyArray_SIZE(block), np.float32)
    cast.loop(cnp.PyArray_DATA(block), cnp.PyArray_DATA(floats), cnp.PyArray_SIZE(block), cython.address(cast.lookup))
    return floats


@cython.cfunc
@cython.exceptval(check=False)
def _chunk_count(size: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """To loop over, since Cython leaves a `range` whose step is no literal to Python."""
    return (size + CHUNK - 1) // CHUNK


@cython.cfunc
@cython.exceptval(check=False)
def _chunk(floats: cnp.ndarray, start: cython.Py_ssize_t, count: cython.int, room: cython.p_double) -> cython.p_double:
    if cnp.PyArray_TYPE(floats) == cnp.NPY_DOUBLE:
        return cython.cast(cython.p_double, cnp.PyArray_DATA(floats)) + start
    _widen(cython.cast(cython.p_float, cnp.PyArray_DATA(floats)) + start, count, room)
    return room


@cython.cfunc
@cython.exceptval(check=False)
def _widen(singles: cython.p_float, count: cython.int, doubles: cython.p_double) -> Vectorised:
    for at in range(count):
        doubles[at] = singles[at]


@cython.final
@cython.cclass
class Extremes:
    """The lowest and highest finite values, and counts of the zeros and of the values that are not finite."""

    low = cython.declare(cython.double, visibility="readonly")
    high = cython.declare(cython.double, visibility="readonly")
    zeros = cython.declare(int64_t, visibility="readonly")
    nans = cython.declare(int64_t, visibility="readonly")
    infinities = cython.declare(int64_t, visibility="readonly")
    places = cython.declare(dict, visibility="readonly")  # of "low", "high", "nan" and "infinity", where there is one
    _are_unusual: int64_t

    def __init__(self) -> None:
        self.low, self.high, self.places = INFINITY, -INFINITY, {}

    def add(self, block: Any, index: Any) -> None:
        floats = as_floats(block)
        room = cython.declare(cython.double[CHUNK])
        size = cnp.PyArray_SIZE(floats)
        low_at: cython.Py_ssize_t = -1
        high_at: cython.Py_ssize_t = -1
        for chunk in range(_chunk_count(size)):
            start = chunk * CHUNK
            count: cython.int = min(size - start, CHUNK)
            values = _chunk(floats, start, count, room)
            _screen_extremes(self, values, count)
            for at in range(count if self._are_unusual else 0):
                value = values[at]
                if value != value:
                    self.nans += 1
                    if self.nans == 1:
                        self.places["nan"] = index, start + at
                elif fabs(value) == INFINITY:
                    self.infinities += 1
                    if self.infinities == 1:
                        self.places["infinity"] = index, start + at
                else:
                    if value < self.low:
                        self.low, low_at = value, start + at
                    if value > self.high:
                        self.high, high_at = value, start + at
        if low_at >= 0:
            self.places["low"] = index, low_at
        if high_at >= 0:
            self.places["high"] = index, high_at


@cython.cfunc
@cython.exceptval(check=False)
def _screen_extremes(found: Extremes, values: cython.p_double, count: cython.int) -> Vectorised:
    low, high = found.low, found.high
    usual: int64_t = 0
    zeros: int64_t = 0
    for at in range(count):
        usual += (values[at] >= low) & (values[at] <= high)
        zeros += values[at] == 0
    found.zeros += zeros
    found._are_unusual = count - usual


@cython.final
@cython.cclass
class Spread:
    """A histogram of the values from `low` to `high`, which must differ, and their first two moments.

    The sums are of each value's distance from `origin`, times `scale`. The origin is zero or the nearer end of the
    range, so that little cancels. The scale is a power of two, which rounds nothing and lets no square overflow.
    """

    origin = cython.declare(cython.double, visibility="readonly")
    scale = cython.declare(cython.double, visibility="readonly")
    _low: cython.double
    _width: cython.double
    _bins: cython.int
    _counts: int64_t[COUNTS]  # for each bin and lane; the highest values have a bin more
    total = cython.declare(cython.double, visibility="readonly")
    total_of_squares = cython.declare(cython.double, visibility="readonly")

    def __init__(self, low: cython.double, high: cython.double, bins: cython.int) -> None:
        if not 0 < bins <= MOST_BINS:
            raise ValueError(f"a histogram has 1 to {MOST_BINS} bins, not {bins}")
        exponent: cython.int = 0
        frexp(max(-low, high), cython.address(exponent))
        self.origin, self.scale = min(max(low, 0.0), high), ldexp(1, min(max(-exponent, -1000), 1000))
        self._low, self._width, self._bins = low * self.scale, high * self.scale - low * self.scale, bins

    def add(self, block: Any) -> None:
        floats = as_floats(block)
        room = cython.declare(cython.double[CHUNK])
        size = cnp.PyArray_SIZE(floats)
        for chunk in range(_chunk_count(size)):
            start = chunk * CHUNK
            count: cython.int = min(size - start, CHUNK)
            _add_to_spread(self, _chunk(floats, start, count, room), count)

    def histogram(self) -> tuple[int, ...]:
        counts = [0] * (self._bins + 1)
        for lane in range(LANES):
            for at in range(self._bins + 1):
                counts[at] += self._counts[at * LANES + lane]
        return (*counts[: self._bins - 1], counts[self._bins - 1] + counts[self._bins])


@cython.cfunc
@cython.exceptval(check=False)
def _add_to_spread(spread: Spread, values: cython.p_double, count: cython.int) -> Vectorised:
    distances, bins = cython.declare(cython.double[CHUNK]), cython.declare(cython.int[CHUNK])
    sums, squares = cython.declare(cython.double[LANES]), cython.declare(cython.double[LANES])
    low, scale, width, bin_count = spread._low, spread.scale, spread._width, cython.cast(cython.double, spread._bins)
    origin = spread.origin * scale
    for at in range(count):
        value = values[at] * scale
        distance, place = value - origin, (value - low) * bin_count / width
        is_inside: cython.bint = (value >= low) & (value - low <= width)
        distances[at] = distance if is_inside else 0
        bins[at] = cython.cast(cython.int, place if is_inside else NO_BIN)
    for at in range(count, (count + LANES - 1) // LANES * LANES):
        distances[at], bins[at] = 0, NO_BIN
    for lane in range(LANES):
        sums[lane] = squares[lane] = 0
    for group in range((count + LANES - 1) // LANES):
        at = group * LANES
        for lane in range(LANES):
            sums[lane] += distances[at + lane]
            squares[lane] += distances[at + lane] * distances[at + lane]
            spread._counts[bins[at + lane] * LANES + lane] += 1
    for lane in range(LANES):
        spread.total += sums[lane]
        spread.total_of_squares += squares[lane]


@cython.final
@cython.cclass
class Peaks:
    """The value of the largest magnitude in each of some cells, or NaN if it has one.

    A cell holds its value's bits, rotated so that the sign comes last. Those compare as the magnitudes do, with NaN
    above an infinity, and the largest of some integers can be found by a vectorised loop.
    """

    _cells: cnp.ndarray

    def __init__(self, count: int) -> None:
        self._cells = np.zeros(count, np.uint64)

    def add(self, block: Any, row_cells: cnp.ndarray, run_cells: cnp.ndarray, run_ends: cnp.ndarray) -> None:
        """An element's cell is the sum of that of its row and that of its run of columns. All three are int64."""
        floats = as_floats(block)
        height, width = cnp.PyArray_SIZE(row_cells), cython.cast(cython.Py_ssize_t, run_ends[-1])
        if height * width != cnp.PyArray_SIZE(floats):
            raise ValueError("the block has another size than its cells")
        cells = cython.cast(cython.pointer[uint64_t], cnp.PyArray_DATA(self._cells))
        row_cell, run_cell, run_end = _integers(row_cells), _integers(run_cells), _integers(run_ends)
        room, peaks = cython.declare(cython.double[CHUNK]), cython.declare(uint64_t[CHUNK])
        first_run: cython.Py_ssize_t = 0
        for chunk in range(_chunk_count(width)):
            start = chunk * CHUNK
            count: cython.int = min(width - start, CHUNK)
            while run_end[first_run] <= start:
                first_run += 1
            memset(peaks, 0, cython.sizeof(peaks))
            for row in range(height):
                _raise_peaks(peaks, _chunk(floats, row * width + start, count, room), count)
                if row + 1 == height or row_cell[row + 1] != row_cell[row]:
                    _move_peaks(peaks, start, count, cells + row_cell[row], run_cell + first_run, run_end + first_run)

    def values(self) -> np.ndarray:
        return (self._cells >> 1 | ~self._cells << 63).view(np.float64)


@cython.cfunc
@cython.exceptval(check=False)
def _raise_peaks(peaks: cython.pointer[uint64_t], values: cython.p_double, count: cython.int) -> Vectorised:
    bits = cython.declare(uint64_t)
    for at in range(count):
        memcpy(cython.address(bits), values + at, 8)
        peaks[at] = max(peaks[at], bits << 1 | ~bits >> 63)


@cython.cfunc
@cython.exceptval(check=False)
def _move_peaks(
    peaks: cython.pointer[uint64_t],
    start: int64_t,
    count: cython.int,
    cells: cython.pointer[uint64_t],
    run_cell: cython.pointer[int64_t],
    run_end: cython.pointer[int64_t],
) -> Vectorised:
    """Empties the peaks of the columns from `start` on into the cells of their runs."""
    done: cython.int = 0
    while done < count:
        end: cython.int = min(run_end[0] - start, count)
        peak = cells[run_cell[0]]
        for at in range(done, end):
            peak, peaks[at] = max(peak, peaks[at]), 0
        cells[run_cell[0]], done = peak, end
        run_cell, run_end = run_cell + 1, run_end + 1


@cython.cfunc
@cython.exceptval(check=False)
def _integers(array: cnp.ndarray) -> cython.pointer[int64_t]:
    return cython.cast(cython.pointer[int64_t], cnp.PyArray_DATA(array))


@cython.final
@cython.cclass
class Errors:
    """The largest errors between pairs of finite values, and the number that exceed `atol + rtol * abs(reference)`."""

    absolute = cython.declare(cython.double, visibility="readonly")
    relative = cython.declare(cython.double, visibility="readonly")
    mismatches = cython.declare(int64_t, visibility="readonly")
    places = cython.declare(dict, visibility="readonly")  # of "absolute" and "relative", unless that error is 0
    _rtol: cython.double
    _atol: cython.double
    _are_unusual: int64_t

    def __init__(self, rtol: cython.double, atol: cython.double) -> None:
        self._rtol, self._atol, self.places = rtol, atol, {}

    def add(self, block: Any, reference: Any, index: Any, is_error: cython.bint = False) -> bool:
        """Whether all the values were finite. With `is_error`, the block has had the reference subtracted."""
        floats, references = as_floats(block), as_floats(reference)
        room, reference_room = cython.declare(cython.double[CHUNK]), cython.declare(cython.double[CHUNK])
        size = cnp.PyArray_SIZE(floats)
        if size != cnp.PyArray_SIZE(references):
            raise ValueError("the blocks differ in size")
        absolute_at: cython.Py_ssize_t = -1
        relative_at: cython.Py_ssize_t = -1
        are_finite: cython.bint = True
        weight: cython.double = 0 if is_error else 1
        for chunk in range(_chunk_count(size)):
            start = chunk * CHUNK
            count: cython.int = min(size - start, CHUNK)
            values, expected = _chunk(floats, start, count, room), _chunk(references, start, count, reference_room)
            _screen_errors(self, values, expected, count, weight)
            for at in range(count if self._are_unusual else 0):
                error, magnitude = fabs(values[at] - weight * expected[at]), fabs(expected[at])
                if not (fabs(values[at]) < INFINITY and magnitude < INFINITY):
                    are_finite = False
                    continue
                self.mismatches += error > self._atol + self._rtol * magnitude
                if error > self.absolute:
                    self.absolute, absolute_at = error, start + at
                if magnitude and error / magnitude > self.relative:
                    self.relative, relative_at = error / magnitude, start + at
        if absolute_at >= 0:
            self.places["absolute"] = index, absolute_at
        if relative_at >= 0:
            self.places["relative"] = index, relative_at
        return are_finite


@cython.cfunc
@cython.exceptval(check=False)
def _screen_errors(
    found: Errors, values: cython.p_double, expected: cython.p_double, count: cython.int, weight: cython.double
) -> Vectorised:
    absolute, relative, rtol, atol = min(found.absolute, 1e308), found.relative, found._rtol, found._atol
    usual: int64_t = 0
    mismatches: int64_t = 0
    for at in range(count):
        error, magnitude = fabs(values[at] - weight * expected[at]), fabs(expected[at])
        usual += (error <= absolute) & ((error <= relative * magnitude) | (magnitude == 0))
        mismatches += error > atol + rtol * magnitude
    found._are_unusual = count - usual
    found.mismatches += 0 if found._are_unusual else mismatches
