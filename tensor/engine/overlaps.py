# cython: annotation_typing=False
"""Which views of one base show some written elements, and where.

A base and its views are a family, and each other's relatives. Offsets count elements from the base's first.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensor.engine.array import Tensor
from tensor.engine.families import base_of, members_of

_MOST_SCANNED = 32  # views; more get an index
_NO_PERIOD = 1 << 64


class Geometry(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def long_axes(self) -> list[tuple[int, int]]:
        """The size of the step and the number of each axis that has several elements, the shortest step first."""
        return sorted([(abs(stride), axis) for axis, stride in enumerate(self.strides) if self.shape[axis] > 1])

    def bounds(self, period: int = _NO_PERIOD) -> tuple[int, int]:
        """The first and last of a range that has the offset of each element, give or take multiples of `period`."""
        first = last = self.offset
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if stride % period:
                first, last = first + min(0, (extent - 1) * stride), last + max(0, (extent - 1) * stride)
        return first, last

    def is_nested(self) -> bool:
        """Whether each axis steps past all that those with shorter steps reach, which `locate` needs."""
        reach = 0
        for step, axis in self.long_axes():
            if step <= reach:
                return False
            reach += step * (self.shape[axis] - 1)
        return True

    def locate(self, offsets: Any) -> tuple[Any, list[Any]]:
        """For an offset or an array of them: whether an element is there, and its position along each axis."""
        rest, is_inside = offsets - self.bounds()[0], True
        positions = [offsets * 0] * len(self.shape)
        for step, axis in reversed(self.long_axes()):
            position, rest = divmod(rest, step)
            is_inside = is_inside & (position >= 0) & (position < self.shape[axis])
            positions[axis] = position if self.strides[axis] > 0 else self.shape[axis] - 1 - position
        return is_inside & (rest == 0), positions

    def offsets(self, index: tuple = (Ellipsis,)) -> np.ndarray:
        """Those of the elements that `index` selects, at a cost that depends on their number."""
        total = np.broadcast_to(self.offset, self.shape)[index]
        for steps, stride in zip(np.indices(self.shape, sparse=True), self.strides, strict=True):
            total = total + np.broadcast_to(steps, self.shape)[index] * stride
        return np.asarray(total)


def geometry_of(x: Tensor, base: Tensor) -> Geometry:
    return Geometry((x.address - base.address) // x.dtype.itemsize, x.shape, x.strides)


def as_slice(inner: Geometry, outer: Geometry) -> tuple[tuple, list[int]] | None:
    """A basic index that selects `inner` from `outer`, and which axis of `inner` each axis of that selection is."""
    is_inside, corner = outer.locate(inner.offset) if outer.is_nested() else (False, [])
    if not is_inside:
        return None
    index, axes = list(corner), {}
    for _, axis in inner.long_axes():
        is_inside, neighbour = outer.locate(inner.offset + inner.strides[axis])
        moved = [place for place in range(len(corner)) if neighbour[place] != corner[place]]
        if not is_inside or len(moved) != 1 or moved[0] in axes:
            return None
        start = corner[moved[0]]
        step = neighbour[moved[0]] - start
        stop = start + step * inner.shape[axis]
        if not 0 <= stop - step < outer.shape[moved[0]]:
            return None
        index[moved[0]], axes[moved[0]] = slice(start, stop if stop >= 0 else None, step), axis
    return (*index, Ellipsis), [axes[place] for place in sorted(axes)]


def find_among(geometry: Geometry, offsets: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The elements of `geometry` that are among the sorted `offsets`: their positions, and their places in it."""
    if math.prod(geometry.shape) > len(offsets) and geometry.is_nested():
        is_inside, positions = geometry.locate(offsets)
        return [position[is_inside] for position in positions], np.flatnonzero(is_inside)
    own = geometry.offsets()
    places = np.minimum(np.searchsorted(offsets, own), len(offsets) - 1)
    is_found = offsets[places] == own
    return list(np.nonzero(is_found)) if own.ndim else [], places[is_found]


def may_have_relatives(x: Tensor) -> bool:
    """A quick answer, for the usual write to an array of which no view is alive."""
    return x._base is not None or len(x._views or ()) > _MOST_SCANNED or len(members_of(x)) > 1


def relatives_near(x: Tensor, written: Geometry) -> list[Tensor]:
    """The other members of the family of `x` that may show an element of `written`."""
    base = base_of(x)
    if len(base._views or ()) <= _MOST_SCANNED:
        views = members_of(base)[1:]
    else:
        index = base._view_index = base._view_index or _ViewIndex()
        views = index.views_near(base, written)
    views = [view for view in views if view is not x and view.size and _may_meet(geometry_of(view, base), written)]
    return views if x is base else [base, *views]


def _periods(geometry: Geometry) -> Iterator[int]:
    """A column lies in a narrow range of offsets modulo the length of a row. These are the moduli worth trying."""
    yield _NO_PERIOD
    period = 0
    for step, _ in reversed(geometry.long_axes()):
        if period := math.gcd(period, step):
            yield period


def _may_meet(geometry: Geometry, other: Geometry) -> bool:
    for period in _periods(geometry):
        (first, last), (other_first, other_last) = geometry.bounds(period), other.bounds(period)
        if (other_last - first) % period > last - first + other_last - other_first:
            return False
    return True


class _ViewIndex:
    """The views of a base, in buckets by where they start, so that a write need not look at them all.

    Each view is filed under the period in which it is narrowest, among the views of about its width.
    """

    def __init__(self) -> None:
        self.filed_count = 0
        self.grids: dict[tuple[int, int], dict[int, list[Any]]] = {}  # by period and width, then by bucket

    def views_near(self, base: Tensor, written: Geometry) -> list[Tensor]:
        self._file_new_views(base)
        views = []
        for (period, width), buckets in list(self.grids.items()):
            first, last = written.bounds(period)
            start = (first - width) % period
            stop = start + width + last - first
            if (stop - start) // width >= len(buckets) or stop - start >= period:
                numbers = set(buckets)
            else:  # the range may wrap round
                numbers = {*range(start // width, min(stop, period) // width + 1), *range((stop - period) // width + 1)}
            for number in numbers & buckets.keys():
                living = [(each, view) for each in buckets[number] if (view := each()) is not None]
                buckets[number] = [reference for reference, _ in living]
                views += [view for _, view in living]
        return views

    def _file_new_views(self, base: Tensor) -> None:
        new_references = base._views[self.filed_count :]
        self.filed_count += len(new_references)
        lowest, highest = geometry_of(base, base).bounds()
        for reference in new_references:
            view = reference()
            if view is None or not view.size:
                continue
            geometry = geometry_of(view, base)
            choices = []
            for period in _periods(geometry):
                first, last = geometry.bounds(period)
                choices.append(((last - first + 1) / min(period, highest - lowest + 1), period, first, last))
            _, period, first, last = min(choices)
            width = 1 << (last - first).bit_length()
            self.grids.setdefault((period, width), {}).setdefault(first % period // width, []).append(reference)
