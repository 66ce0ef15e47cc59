"""A Tensor in a notebook."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensor.core.formatting import abridged, format_bytes
from tensor.display import heat_map, markup
from tensor.display.elements import Elements
from tensor.display.heat_map import GAP, Scale
from tensor.display.markup import AMBER, BLUE, GREEN, PURPLE, badge, fact, note
from tensor.display.text import stand_in_kind
from tensor.engine import storage
from tensor.engine.array import Tensor

_MAX_NUMBERED_SIDE = 12  # larger matrices are images
_MAX_NUMBERS = 288
_MAX_MATRICES = 6
_MAX_SAMPLE = 160  # rows or columns, and half as many when there are several matrices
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
        values = _vector(elements) if len(elements.shape) == 1 else _matrices(elements)
        values += [note("Each element is a pair, shown as two values.")] if elements.is_paired else []
    return markup.card("Tensor", badges, facts, *values)


def _vector(elements: Elements) -> list[markup.Markup]:
    (length,) = elements.shape
    indices: Sequence[int] = range(length)
    if length > _MAX_NUMBERED_SIDE:
        indices = [*range(_VECTOR_EDGE), GAP, *range(length - _VECTOR_EDGE, length)]
    values = elements.take([[max(index, 0) for index in indices]])[None]
    return [markup.scrolling(heat_map.number_table(values, Scale(values), None, indices))]


def _spread(extent: int, limit: int) -> Sequence[int]:
    """All the indices of an axis, or `limit` of them at even intervals from the first to the last."""
    return range(extent) if extent <= limit else [step * (extent - 1) // (limit - 1) for step in range(limit)]


def _matrices(elements: Elements) -> list[markup.Markup]:
    """The first few matrices over the last two axes, on one scale."""
    *leading, height, width = elements.shape
    starts = itertools.product(*[range(min(extent, _MAX_MATRICES)) for extent in leading])
    places = list(itertools.islice(starts, _MAX_MATRICES))
    shrink = 1 if len(places) == 1 else 2
    rows, columns = _spread(height, _MAX_SAMPLE // shrink), _spread(width, _MAX_SAMPLE // shrink)
    samples = [elements.take([*[[index] for index in place], rows, columns]) for place in places]
    stack = np.stack([sample.reshape(len(rows), len(columns)) for sample in samples])
    scale = Scale(stack)
    has_numbers = max(height, width) <= _MAX_NUMBERED_SIDE and stack.size <= _MAX_NUMBERS

    panels = []
    for place, matrix in zip(places, stack, strict=True):
        label = note(markup.code(abridged(f"[{', '.join(map(str, place))}, :, :]", 36))) if place else ""
        if has_numbers:
            panels.append(markup.block(label, heat_map.number_table(matrix, scale, rows, columns)))
        else:
            panels.append(markup.block(label, heat_map.image(matrix, scale, rows, columns, 448 // shrink)))

    omissions = []
    if len(places) < math.prod(leading):
        omissions.append(f"The first {len(places)} of {math.prod(leading):,} matrices.")
    sampled = [
        f"{len(chosen)} of {extent:,} {name}"
        for chosen, extent, name in ((rows, height, "rows"), (columns, width, "columns"))
        if len(chosen) < extent
    ]
    if sampled:
        omissions.append(f"Sampled evenly: {' and '.join(sampled)}.")
    if omissions:
        omissions.append("The scale covers only what is shown.")
    legend = markup.flow(*scale.legend(has_numbers))
    return [
        markup.scrolling(markup.flow(*panels, align="flex-start")),
        markup.element("div", legend, note(" ".join(omissions)), style="font-size:12px"),
    ]
