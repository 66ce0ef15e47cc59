"""The statistics of an array as text and as a histogram."""

import math
from collections.abc import Sequence
from typing import Any

from tensor.display import markup
from tensor.display.markup import BLUE, GREEN, GREY, ORANGE, PURPLE, Markup, badge, element, fact, rgba
from tensor.host.statistics import Statistics

_BARS = "▁▂▃▄▅▆▇█"


def number(value: Any, digits: int = 4) -> str:
    if isinstance(value, complex):
        return f"{value.real:.{digits}g}{value.imag:+.{digits}g}j"
    return "" if value is None else f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def told_apart(first: Any, second: Any) -> tuple[str, str]:
    """With as many digits as show that they differ."""
    texts = ((number(first, digits), number(second, digits)) for digits in range(4, 18))
    return next((pair for pair in texts if pair[0] != pair[1]), (number(first), number(second)))


def value_range(low: Any, high: Any) -> str:
    return "" if low is None else f"all {number(low)}" if low == high else " to ".join(told_apart(low, high))


def position(index: Sequence[int]) -> str:
    shown = list(map(str, index))
    return f"[{', '.join(shown if len(shown) <= 8 else [*shown[:4], '...', *shown[-4:]])}]"


def _heights(counts: Sequence[int]) -> list[float]:
    """Square roots, so that a tail shows beside the peak."""
    return [math.sqrt(count / max(counts)) for count in counts]


def sparkline(counts: Sequence[int]) -> str:
    """Only an empty bin is blank."""
    bars = [_BARS[math.ceil(height * len(_BARS)) - 1] if height else " " for height in _heights(counts)]
    return "".join(bars) if len(counts) > 1 else ""


def histogram(counts: Sequence[int], low: Any, high: Any, bar_width: int, height: int, has_axis: bool) -> Markup:
    """Blue below zero and orange above, as in a heat map. Only an empty bin has no bar."""
    if len(counts) < 2:
        return Markup()
    paths, width = {BLUE: "", ORANGE: ""}, bar_width * len(counts)
    for at, share in enumerate(_heights(counts)):
        middle = (at + 0.5) / len(counts)
        if share:
            bar = f"M{at * bar_width} {height}v-{max(round(share * height), 2)}h{bar_width - 1}V{height}z"
            paths[BLUE if low * (1 - middle) + high * middle < 0 else ORANGE] += bar
    shapes = [element("path", d=path, fill=rgba(colour, 0.85)) for colour, path in paths.items() if path]
    shapes.append(element("rect", y=height, width=width, height=1, fill=rgba(GREY, 0.5)))
    if has_axis:
        first, last = told_apart(low, high)
        shapes += [
            element("text", first, y=height + 13),
            element("text", last, x=width, y=height + 13, text_anchor="end"),
        ]
    return markup.drawing(width, height + (16 if has_axis else 1), "histogram", *shapes)


def faults(nans: int, infinities: int, positions: dict[str, Any] | None = None) -> list[Markup]:
    """A badge for each kind of value that is not finite."""
    found = []
    for count, name, key, colour in ((nans, "NaN", "nan", PURPLE), (infinities, "infinite", "infinity", GREEN)):
        where = f"{', one' if count > 1 else ''} at {position(at)}" if (at := (positions or {}).get(key)) else ""
        found += [badge(f"{count:,} {name}{where}", colour)] if count else []
    return found


def facts(statistics: Statistics, size: int) -> Markup:
    low, high, positions = statistics.min, statistics.max, statistics.positions
    shown = []
    if low != high:
        for name, key, text in zip(("min", "max"), ("low", "high"), told_apart(low, high), strict=True):
            shown.append(fact(name, f"{text} at {position(positions[key])}"))
        shown += [fact("mean", number(statistics.mean)), fact("std", number(statistics.std))]
        shown += [fact("zeros", _share(statistics.zeros, size))] if statistics.zeros else []
    elif low is not None:
        shown.append(
            fact("finite values" if statistics.nans or statistics.infinities else "values", f"all {number(low)}")
        )
    return markup.flow(*faults(statistics.nans, statistics.infinities, positions), *shown)


def _share(count: int, size: int) -> str:
    if count > 0.99 * size:
        return f"all but {size - count:,}"
    return f"{count:,}" if count < 0.01 * size else f"{count / size:.0%}"
