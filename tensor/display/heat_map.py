"""Values as colour: a table of numbers for a small matrix, and an image for a large one.

Colour is blue below zero and orange above, and fades to the page's own at zero, which suits any theme.
"""

import math
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensor.display import markup
from tensor.display.markup import BLUE, GREEN, GREY, MONOSPACE, ORANGE, PURPLE, Markup, element, rgba

GAP = -1  # among indices: some are left out here
_STEPS = 32  # on each side of zero
_NAN, _INFINITY = 2 * _STEPS + 1, 2 * _STEPS + 2
_PALETTE = [(BLUE if step < 0 else ORANGE, abs(step) / _STEPS) for step in range(-_STEPS, _STEPS + 1)]
_PALETTE += [(PURPLE, 1.0), (GREEN, 1.0)]
_BEHIND_TEXT = 0.62  # the strongest fill on which both black and white text can be read
_LABEL_WIDTH = 7  # of one character


def _magnitudes(values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # a signalling NaN, or a modulus that overflows
        return np.abs(values.astype(np.complex128)) if "complex" in values.dtype.name else values.astype(np.float64)


class Scale:
    """The colours of some values. It starts from zero, unless all the values lie far to one side of it."""

    def __init__(self, values: np.ndarray) -> None:
        reals = _magnitudes(values)
        finite = reals[np.isfinite(reals)]
        self.is_modulus = "complex" in values.dtype.name
        self.is_integer = "int" in values.dtype.name
        self.has_nan, self.has_infinity = bool(np.isnan(reals).any()), bool(np.isinf(reals).any())
        self.range = (float(finite.min()), float(finite.max())) if finite.size else None
        low, high = self.range or (0.0, 0.0)
        nearest = low if low > 0 else high if high < 0 else 0.0
        farthest = max(abs(low), abs(high))
        self.origin = nearest if farthest / 2 < abs(nearest) < farthest else 0.0
        self.reach = (farthest - abs(self.origin) or 1.0) * (2 if low == high and farthest < 1e300 else 1)
        # Values that are close together get the digits that tell them apart.
        self.digits = 4 + (math.ceil(math.log10(farthest / self.reach)) - 1 if self.origin else 0)

    def format(self, value: Any) -> str:
        if isinstance(value, complex):
            return f"{value.real:.{self.digits}g}{value.imag:+.{self.digits}g}j"
        return f"{value:.{self.digits}g}" if isinstance(value, float) else str(value)

    def colours(self, values: np.ndarray) -> np.ndarray:
        """Each value's place in the palette."""
        reals = _magnitudes(values)
        finite = np.where(np.isfinite(reals), reals, self.origin)
        with np.errstate(under="ignore"):
            places = (np.rint((finite - self.origin) / self.reach * _STEPS) + _STEPS).astype(np.uint8)
        places[np.isnan(reals)], places[np.isinf(reals)] = _NAN, _INFINITY
        return places

    def legend(self, has_numbers: bool) -> list[str]:
        strength = _BEHIND_TEXT if has_numbers else 1.0
        entries: list[str] = []
        if self.range is not None:
            low, high = (f"{end:.15g}" if self.is_integer else self.format(end) for end in self.range)
            first, last = self.colours(np.array(self.range)).tolist()
            stops = [_fill(round(first + (last - first) * tenth / 10), strength) for tenth in range(11)]
            cells = [element("span", style=f"display:inline-block;width:9px;height:10px;{stop}") for stop in stops]
            ramp = (f"all {low}",) if low == high else (low, " ", *cells, " ", high)
            entries.append(element("span", "modulus " if self.is_modulus else "", *ramp, style="white-space:nowrap"))
        entries += [markup.swatch(PURPLE, "NaN", strength)] if self.has_nan else []
        return entries + ([markup.swatch(GREEN, "infinite", strength)] if self.has_infinity else [])


def _fill(place: int, strength: float) -> str:
    colour, opacity = _PALETTE[place]
    return f"background-color:{rgba(colour, opacity * strength)}"


def number_table(matrix: np.ndarray, scale: Scale, rows: Sequence[int] | None, columns: Sequence[int]) -> Markup:
    """Each value on its colour, under its index. `rows` is None for a vector, which is given as one row."""

    def cell(name: str, text: str, look: str) -> Markup:
        return element(name, text, style=f"padding:3px 7px;text-align:right;white-space:nowrap;{look}")

    def index_cell(index: int | None) -> Markup:
        label = "" if index is None else "…" if index == GAP else str(index)
        return cell("th", label, "font-size:10px;font-weight:normal;opacity:0.6")

    corner = [] if rows is None else [index_cell(None)]
    lines = [markup.plain_row([*corner, *map(index_cell, columns)])]
    for row, (values, places) in enumerate(zip(matrix.tolist(), scale.colours(matrix).tolist(), strict=True)):
        cells = [
            index_cell(GAP)
            if column == GAP
            else cell("td", scale.format(value), f"font-size:12px;{_fill(place, _BEHIND_TEXT)}")
            for column, value, place in zip(columns, values, places, strict=True)
        ]
        lines.append(markup.plain_row(cells if rows is None else [index_cell(rows[row]), *cells]))
    return element("div", markup.plain_table(lines), style=MONOSPACE)


def image(matrix: np.ndarray, scale: Scale, rows: Sequence[int], columns: Sequence[int], room: int) -> Markup:
    """A pixel for each value, enlarged to about `room` across, with the last index of each axis."""
    side = min(24, room / (columns[-1] + 1), 0.72 * room / (rows[-1] + 1))
    side = math.floor(side) if side >= 2 else side
    width, height = max(round(side * (columns[-1] + 1)), 56), max(round(side * (rows[-1] + 1)), min(24 * len(rows), 56))
    last_row, last_column = str(rows[-1]), str(columns[-1])
    left, top = _LABEL_WIDTH * len(last_row) + 6, 16
    width = max(width, _LABEL_WIDTH * (len(last_column) + 2))
    area = {"x": left, "y": top, "width": width, "height": height}
    pixels = markup.data_url("image/png", _png(scale.colours(matrix)))
    shapes = [
        element("image", href=pixels, preserveAspectRatio="none", style="image-rendering:pixelated", **area),
        element("rect", fill="none", stroke=rgba(GREY, 0.5), **area),
        element("text", "0", x=left, y=top - 5),
        element("text", last_column if columns[-1] else "", x=left + width, y=top - 5, text_anchor="end"),
        element("text", "0", x=left - 5, y=top + 9, text_anchor="end"),
        element("text", last_row if rows[-1] else "", x=left - 5, y=top + height - 1, text_anchor="end"),
    ]
    return markup.drawing(left + width + 1, top + height + 1, "heat map", *shapes)


def _png(places: np.ndarray) -> bytes:
    height, width = places.shape
    scanlines = np.zeros((height, 1 + width), np.uint8)  # each starts with its filter, which is none
    scanlines[:, 1:] = places
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),  # a byte for each pixel, from a palette
        b"PLTE" + bytes(channel for colour, _ in _PALETTE for channel in colour),
        b"tRNS" + bytes(round(255 * opacity) for _, opacity in _PALETTE),
        b"IDAT" + zlib.compress(scanlines.tobytes(), 1),
        b"IEND",
    ]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
