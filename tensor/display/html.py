"""A Tensor in a notebook."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensor.core.formatting import abridged, format_bytes
from tensor.display import distribution, heat_map, markup
from tensor.display.elements import Elements
from tensor.display.heat_map import GAP, Scale
from tensor.display.markup import AMBER, BLUE, GREEN, PURPLE, badge, fact, note
from tensor.display.text import stand_in_kind
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.host.blocks import Sliceable
from tensor.host.statistics import Statistics, histogram_of, pooled, statistics_of

_MAX_NUMBERED_SIDE = 12  # larger matrices are images
_MAX_NUMBERS = 288
_MAX_MATRICES = 6
_MAX_CHANNELS = 4
_MAX_CELLS = 160  # along an axis, and half as many when there are several matrices
_ROOM = 448  # pixels
_BINS = 48
_SAMPLE_SIZE = 4096
_CROWDED = 8  # a histogram narrows its range if most values have less than this part of it
_VECTOR_EDGE = 5


def tensor_html(tensor: Tensor) -> str:
    is_traced = storage.is_traced(tensor)
    elements = Elements(tensor) if storage.is_readable(tensor) else None
    badges = [
        markup.code(f"{tensor.dtype} {abridged(str(tensor.shape), 240)}"),
        badge("read-only", AMBER) if tensor.readonly else badge("writable", GREEN),
        badge("watched", BLUE) if storage.is_tracked(tensor) else "",
        badge(stand_in_kind(tensor), PURPLE) if is_traced else "",
    ]
    if is_traced:
        return markup.card(
            "Tensor", badges, note("It has no memory or values while its function is being transformed.")
        )
    badges.insert(1, badge("own memory" if tensor.origin == "tensor" else f"memory from {abridged(tensor.origin, 60)}"))
    facts = markup.flow(
        fact("strides", abridged(str(tensor.strides), 240)),
        fact("device", str(tensor.device)),
        fact("size", format_bytes(tensor.nbytes)),
    )
    if elements is None:
        values = [note(f"The values are on {tensor.device}, and were not read. interop.to_numpy copies them here.")]
    elif tensor.size == 0:
        values = [note("It has no elements.")]
    elif not elements.shape:
        values = [markup.element("div", str(elements.take([])[()]), style=f"{markup.MONOSPACE};font-size:16px")]
    else:
        statistics = statistics_of(elements.whole(), _BINS)
        values = [distribution.facts(statistics, math.prod(elements.shape))]
        if math.prod(elements.shape) > _MAX_NUMBERED_SIDE * (1 if len(elements.shape) == 1 else _MAX_NUMBERED_SIDE):
            values += _histogram(elements, statistics)
        values += _vector(elements) if len(elements.shape) == 1 else _matrices(elements, statistics)
        values += [note("The statistics and colours are of the modulus.")] if "complex" in tensor.dtype.name else []
        values += [note("Each element is a pair, shown as two values.")] if elements.is_paired else []
    return markup.card("Tensor", badges, facts, *values)


def _histogram(elements: Elements, statistics: Statistics) -> list[markup.Markup]:
    """Without outliers that would crowd the rest into a few bins. A sample chooses the range; all are counted."""
    counts, low, high, remark = statistics.histogram, statistics.min, statistics.max, []
    first, last = Scale(elements.sample(_SAMPLE_SIZE)).range or (0, 0)
    if first < last and last / 2 - first / 2 < (high / 2 - low / 2) / _CROWDED:
        margin = (last - first) / 2
        low, high = max(low, first - margin), min(high, last + margin)
        counts = tuple(histogram_of(elements.whole(), low, high, _BINS))
        remark = [note(f"Finite values outside this range: {sum(statistics.histogram) - sum(counts):,}.")]
    return [distribution.histogram(counts, low, high, 9, 44, True), *remark]


def _vector(elements: Elements) -> list[markup.Markup]:
    """Its values, or those at its ends under a strip of all."""
    (length,) = elements.shape
    indices: Sequence[int] = range(length)
    if length > _MAX_NUMBERED_SIDE:
        indices = [*range(_VECTOR_EDGE), GAP, *range(length - _VECTOR_EDGE, length)]
    values = elements.take([[max(index, 0) for index in indices]])[None]
    if length <= _MAX_NUMBERED_SIDE:
        return [markup.scrolling(heat_map.number_table(values, Scale(values), None, indices))]
    whole = elements.whole()
    row = Sliceable((1, length), (0, *whole.strides), whole.dtype, lambda index: whole[index[1:]][None])
    strip = pooled(row, (0, 1), _MAX_CELLS)
    scale = Scale(strip, is_integer="int" in elements.dtype.name)
    return [
        markup.block(
            heat_map.image(strip, scale, 1, length, _ROOM), _legend(scale, False, _reduction(strip, 1, length))
        ),
        markup.scrolling(heat_map.number_table(values, Scale(values), None, indices)),
    ]


def _matrix_axes(elements: Elements) -> tuple[int, int]:
    """The last two, or the two before the channels of an image that has those last."""
    shape, rank = elements.shape, len(elements.shape)
    is_image = rank > 2 and shape[-1] <= _MAX_CHANNELS and min(shape[-3:-1]) > _MAX_NUMBERED_SIDE
    return (rank - 3, rank - 2) if is_image and not elements.is_packed else (rank - 2, rank - 1)


def _chosen_matrices(shape: Sequence[int], others: Sequence[int], statistics: Statistics) -> list[tuple[int, ...]]:
    """Those with a NaN, an infinity or an extreme, and the first ones, by their indices along the other axes."""
    starts = itertools.product(*[range(min(shape[axis], _MAX_MATRICES)) for axis in others])
    notable = [tuple(position[axis] for axis in others) for position in statistics.positions.values()]
    return sorted(list(dict.fromkeys([*notable, *itertools.islice(starts, _MAX_MATRICES)]))[:_MAX_MATRICES])


def _matrices(elements: Elements, statistics: Statistics) -> list[markup.Markup]:
    """A few matrices, on one scale."""
    axes = _matrix_axes(elements)
    others = [axis for axis in range(len(elements.shape)) if axis not in axes]
    *leading, height, width = (elements.shape[axis] for axis in (*others, *axes))
    places = _chosen_matrices(elements.shape, others, statistics)
    shrink = 1 if len(places) == 1 else 2
    has_numbers = max(height, width) <= _MAX_NUMBERED_SIDE and len(places) * height * width <= _MAX_NUMBERS
    matrices = [elements.whole(place[: axes[0]]) for place in places]
    if axes[0] < len(others):
        matrices = [np.asarray(image)[..., place[-1]] for image, place in zip(matrices, places, strict=True)]
    whole, cells = (slice(0, height), slice(0, width)), _MAX_CELLS // shrink
    stack = np.stack([matrix[whole] if has_numbers else pooled(matrix, (0, 1), cells) for matrix in matrices])
    scale = Scale(stack, is_integer="int" in elements.dtype.name)

    panels = []
    for place, matrix in zip(places, stack, strict=True):
        index = ", ".join(map(str, [*place[: axes[0]], ":", ":", *place[axes[0] :]]))
        label = note(markup.code(abridged(f"[{index}]", 36))) if place else ""
        if has_numbers:
            panels.append(markup.block(label, heat_map.number_table(matrix, scale, range(height), range(width))))
        else:
            panels.append(markup.block(label, heat_map.image(matrix, scale, height, width, _ROOM // shrink)))

    remark = _reduction(stack[0], height, width)
    if len(places) < math.prod(leading):
        remark = f"{len(places)} of {math.prod(leading):,} matrices, with those that have the extremes. {remark}"
    return [markup.scrolling(markup.flow(*panels, align="flex-start")), _legend(scale, has_numbers, remark)]


def _reduction(cells: np.ndarray, height: int, width: int) -> str:
    if cells.shape == (height, width):
        return ""
    rows, columns = -(-height // cells.shape[0]), -(-width // cells.shape[1])
    return f"Each cell shows the largest magnitude, or a NaN, among up to {rows * columns:,} values."


def _legend(scale: Scale, has_numbers: bool, remark: str) -> markup.Markup:
    return markup.element("div", markup.flow(*scale.legend(has_numbers)), note(remark), style="font-size:12px")
