"""Draws the README's figures as an SVG bar chart."""

import math
from html import escape

from docs.generate.headlines import Group

# An image cannot know its page's theme, so each colour has a contrast of 4 or more on both white and near-black.
_INK, _FASTER, _SLOWER = "#737c87", "#2b7de0", "#c2620f"
_WIDTH, _BARS_LEFT, _BARS_WIDTH = 720, 210, 410
_LINE, _BAR_HEIGHT, _BASELINE = 22, 14, 12


def draw(groups: list[Group]) -> str:
    unit = _BARS_WIDTH / math.ceil(max(figure.high for group in groups for figure in group.figures))
    parity = _BARS_LEFT + unit
    shapes, top = [], 4
    for group in groups:
        heading = f'<tspan font-weight="bold">{escape(group.work)}</tspan>, against {escape(group.peer)}'
        shapes.append(_text(0, top, heading))
        top += _LINE
        height = _LINE * len(group.figures)
        shapes.append(f'<path d="M{parity:.1f} {top - 4}v{height}" stroke="{_INK}" stroke-dasharray="3 2"/>')
        for figure in group.figures:
            colour = _FASTER if figure.low >= 1 else _SLOWER
            shapes.append(_text(_BARS_LEFT - 10, top, escape(figure.label), "end"))
            if figure.high > figure.low:
                shapes.append(_bar(top, figure.high * unit, _FASTER if figure.high >= 1 else _SLOWER, opacity=0.35))
            shapes.append(_bar(top, figure.low * unit, colour))
            shapes.append(_text(max(_BARS_LEFT + figure.high * unit, parity) + 6, top, str(figure)))
            top += _LINE
        top += _LINE // 2
    shapes.append(
        _text(0, top, "Times as fast; the dashed line is 1. A faint bar runs from the slowest program to the fastest.")
    )
    size = f'width="{_WIDTH}" height="{top + _LINE}" viewBox="0 0 {_WIDTH} {top + _LINE}"'
    style = f'font-family="system-ui, sans-serif" font-size="13" fill="{_INK}"'
    title = "<title>How many times as fast tensorferry is as each peer</title>"
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style} role="img">', title, *shapes, "</svg>\n"]
    )


def _text(left: float, top: int, markup: str, anchor: str = "start") -> str:
    return f'<text x="{left:.1f}" y="{top + _BASELINE}" text-anchor="{anchor}">{markup}</text>'


def _bar(top: int, width: float, colour: str, opacity: float = 1) -> str:
    size = f'width="{width:.1f}" height="{_BAR_HEIGHT}"'
    return f'<rect x="{_BARS_LEFT}" y="{top}" {size} rx="2" fill="{colour}" opacity="{opacity}"/>'
