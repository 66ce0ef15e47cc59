"""Values as colour: a table of numbers for a small matrix, and an image for a large one.

Colour is blue below zero and orange above, and fades to the page's own at zero, which suits any theme.
"""

import math
import struct
import zlib
from collections.abc import Sequence

import numpy as np

from tensor.display import markup
from tensor.display.distribution import number
from tensor.display.markup import BLUE, GREEN, GREY, MONOSPACE, ORANGE, PURPLE, RED, Markup, element, rgba

GAP = -1  # among indices: some are left out here
_STEPS = 32  # on each side of zero
_NAN, _INFINITY, _OUTLIER = range(2 * _STEPS + 1, 2 * _STEPS + 4)
_PALETTE = [(BLUE if step < 0 else ORANGE, abs(step) / _STEPS) for step in range(-_STEPS, _STEPS + 1)]
_PALETTE += [(PURPLE, 1.0), (GREEN, 1.0), (RED, 1.0)]
_OUTLYING = 8  # times as far from the median as nine in ten values are
_FEWEST_WITH_OUTLIERS = 12
_MOST_RINGS = 24
_BEHIND_TEXT = 0.62  # the strongest fill on which both black and white text can be read
_LABEL_WIDTH = 7  # of one character


def _magnitudes(values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # a signalling NaN, or a modulus that overflows
        return np.abs(values.astype(np.complex128)) if "complex" in values.dtype.name else values.astype(np.float64)


def _without_outliers(finite: np.ndarray) -> np.ndarray:
    """Those that are not many times as far from the median as most are."""
    if finite.size < _FEWEST_WITH_OUTLIERS:
        return finite
    middle = np.partition(finite, finite.size // 2)[finite.size // 2]
    distances = np.abs(finite / 2 - middle / 2)
    others = distances[distances > 0]
    usual = _ninth_decile(distances) or abs(middle) / 2 or (_ninth_decile(others) if others.size else 0)
    return finite[distances / _OUTLYING <= usual]


def _ninth_decile(values: np.ndarray) -> float:
    place = (values.size - 1) * 9 // 10
    return np.partition(values, place)[place]


class Scale:
    """The colours of some values, of which outliers get one of their own, so that they do not blank the rest.

    It starts from zero, unless all the values lie far to one side of it.
    """

    def __init__(self, values: np.ndarray, is_about_zero: bool = False, is_integer: bool = False) -> None:
        reals = _magnitudes(values)
        finite = reals[np.isfinite(reals)]
        with np.errstate(under="ignore"):
            usual = _without_outliers(finite)
        self.is_modulus = "complex" in values.dtype.name
        self.is_integer = is_integer or "int" in values.dtype.name
        self.has_nan, self.has_infinity = bool(np.isnan(reals).any()), bool(np.isinf(reals).any())
        self.has_outliers = usual.size < finite.size
        self.range = (float(usual.min()), float(usual.max())) if usual.size else None
        low, high = self.range or (0.0, 0.0)
        nearest = 0.0 if is_about_zero else low if low > 0 else high if high < 0 else 0.0
        farthest = max(abs(low), abs(high))
        self.origin = nearest if farthest / 2 < abs(nearest) < farthest else 0.0
        self.reach = (farthest - abs(self.origin) or 1.0) * (2 if low == high and farthest < 1e300 else 1)
        # Values that are close together get the digits that tell them apart.
        self.digits = 4 + (math.ceil(math.log10(farthest / self.reach)) - 1 if self.origin else 0)

    def colours(self, values: np.ndarray) -> np.ndarray:
        """Each value's place in the palette."""
        reals = _magnitudes(values)
        low, high = self.range or (0.0, 0.0)
        is_usual = (low <= reals) & (reals <= high)
        with np.errstate(under="ignore"):
            steps = np.rint((np.where(is_usual, reals, self.origin) - self.origin) / self.reach * _STEPS)
        places = np.where(is_usual, steps + _STEPS, _OUTLIER).astype(np.uint8)
        places[np.isnan(reals)], places[np.isinf(reals)] = _NAN, _INFINITY
        return places

    def legend(self, has_numbers: bool) -> list[str]:
        strength = _BEHIND_TEXT if has_numbers else 1.0
        entries: list[str] = []
        if self.range is not None:
            low, high = (f"{end:.15g}" if self.is_integer else number(end, self.digits) for end in self.range)
            first, last = self.colours(np.array(self.range)).tolist()
            stops = [_fill(round(first + (last - first) * tenth / 10), strength) for tenth in range(11)]
            cells = [element("span", style=f"display:inline-block;width:9px;height:10px;{stop}") for stop in stops]
            ramp = (*cells[:1], " ", low) if low == high else (low, " ", *cells, " ", high)
            entries.append(element("span", "modulus " if self.is_modulus else "", *ramp, style="white-space:nowrap"))
        entries += [markup.swatch(RED, "outlier", strength)] if self.has_outliers else []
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

    digits = 4 if scale.is_modulus else scale.digits  # moduli that are nearly equal say nothing of the parts
    corner = [] if rows is None else [index_cell(None)]
    lines = [markup.plain_row([*corner, *map(index_cell, columns)])]
    for row, (values, places) in enumerate(zip(matrix.tolist(), scale.colours(matrix).tolist(), strict=True)):
        cells = [
            index_cell(GAP)
            if column == GAP
            else cell("td", number(value, digits), f"font-size:12px;{_fill(place, _BEHIND_TEXT)}")
            for column, value, place in zip(columns, values, places, strict=True)
        ]
        lines.append(markup.plain_row(cells if rows is None else [index_cell(rows[row]), *cells]))
    return element("div", markup.plain_table(lines), style=MONOSPACE)


def image(matrix: np.ndarray, scale: Scale, rows: int, columns: int, room: int) -> Markup:
    """A pixel for each cell of a matrix that stands for `rows` by `columns`, enlarged to about `room` across."""
    side = min(24, room / columns, 0.72 * room / rows)
    side = math.floor(side) if side >= 2 else side
    width, height = max(round(side * columns), 56), max(round(side * rows), min(24 * rows, 56))
    last_row, last_column, places = str(rows - 1), str(columns - 1), scale.colours(matrix)
    left, top = _LABEL_WIDTH * len(last_row) + 6, 16
    width = max(width, _LABEL_WIDTH * (len(last_column) + 2))
    area = {"x": left, "y": top, "width": width, "height": height}
    pixels = markup.data_url("image/png", _png(places))
    shapes = [
        element("image", href=pixels, preserveAspectRatio="none", style="image-rendering:pixelated", **area),
        element("rect", fill="none", stroke=rgba(GREY, 0.5), **area),
        element("text", "0", x=left, y=top - 5),
        element("text", last_column if columns > 1 else "", x=left + width, y=top - 5, text_anchor="end"),
        element("text", "0", x=left - 5, y=top + 9, text_anchor="end"),
        element("text", last_row if rows > 1 else "", x=left - 5, y=top + height - 1, text_anchor="end"),
    ]
    cell_width, cell_height = width / places.shape[1], height / places.shape[0]
    for place in (_OUTLIER, _INFINITY, _NAN) if min(cell_width, cell_height) < 6 else ():
        cells = np.argwhere(places == place)  # a few small cells would be overlooked
        for row, column in cells.tolist() if len(cells) <= _MOST_RINGS else ():
            x, y = round(left + (column + 0.5) * cell_width - 6), round(top + (row + 0.5) * cell_height - 6)
            ring = {"fill": "none", "stroke": rgba(_PALETTE[place][0]), "stroke_width": 2}
            shapes.append(element("rect", x=x, y=y, width=12, height=12, rx=6, **ring))
    return markup.drawing(left + width + 7, top + height + 7, "heat map", *shapes)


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
