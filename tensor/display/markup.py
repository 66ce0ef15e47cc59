"""The pieces of HTML that all displays share.

They must survive the sanitiser of an untrusted notebook, which drops `<style>` and inline `<svg>`. So styles are inline
and drawings are images. They must also suit a theme that they cannot see: text inherits its colour, and every fill
behind text is translucent.
"""

import base64
import html
from collections.abc import Iterable, Sequence

from tensor.core.formatting import printable

Colour = tuple[int, int, int]
GREY, BLUE, ORANGE = (128, 134, 144), (56, 132, 245), (240, 108, 40)
GREEN, AMBER, RED, PURPLE = (34, 168, 104), (235, 160, 20), (232, 64, 72), (176, 84, 230)
MONOSPACE = "font-family:Menlo,Consolas,monospace"
_UNBROKEN_WIDTH = 28
_RULE = "1px solid rgba(128,134,144,0.3)"


class Markup(str):
    """HTML that we wrote. Any other string is text, and is escaped on its way into an element."""


def joined(children: Iterable[str]) -> Markup:
    return Markup("".join(part if type(part) is Markup else html.escape(printable(part), False) for part in children))


def element(name: str, *children: str, **attributes: object) -> Markup:
    """An HTML or SVG element. In an attribute's name, `_` stands for `-`, and a last one is dropped."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(printable(str(value)))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>" + ("" if name == "img" else f"{joined(children)}</{name}>"))


def rgba(colour: Colour, opacity: float = 1) -> str:
    return f"rgba({colour[0]},{colour[1]},{colour[2]},{opacity:.2g})"


def code(text: str) -> Markup:
    """Short code stays on one line. A long word, such as a path, may break to leave room for its neighbours."""
    has_long_word = any(len(word) > _UNBROKEN_WIDTH for word in text.split())
    wrapping = "white-space:nowrap" if len(text) <= _UNBROKEN_WIDTH else "word-break:break-all" if has_long_word else ""
    return element("span", text, style=f"{MONOSPACE};font-size:12px;{wrapping}")


def muted(*children: str) -> Markup:
    return element("span", *children, style="opacity:0.72")


def block(*children: str) -> Markup:
    return element("div", *children)


def note(*children: str) -> Markup:
    return element("div", *children, style="font-size:12px;opacity:0.72")


def badge(text: str, colour: Colour = GREY) -> Markup:
    look = f"background-color:{rgba(colour, 0.2)};border:1px solid {rgba(colour, 0.6)};border-radius:10px"
    return element("span", text, style=f"{look};padding:1px 8px;font-size:12px;white-space:nowrap")


def swatch(colour: Colour, label: str, opacity: float = 1) -> Markup:
    """An entry of a legend."""
    look = f"display:inline-block;width:10px;height:10px;border-radius:3px;background-color:{rgba(colour, opacity)}"
    return element("span", element("span", style=look), " ", label, style="white-space:nowrap")


def flow(*children: str, gap: int = 16, align: str = "baseline") -> Markup:
    """Side by side, on as many lines as it takes. The spaces serve a viewer that drops all styles."""
    spaced = [part for child in children if child for part in (child, " ")]
    return element("div", *spaced, style=f"display:flex;flex-wrap:wrap;gap:6px {gap}px;align-items:{align}")


def fact(label: str, value: str) -> Markup:
    return element("span", muted(label), " ", code(value))


def scrolling(*children: str) -> Markup:
    return element("div", *children, style="overflow:auto;max-height:560px")


def bar(parts: Sequence[tuple[Colour, int, str]]) -> Markup:
    """A bar that is divided in proportion to the amounts, over a legend of their labels."""
    total = sum(amount for _, amount, _ in parts)
    segments = [
        element("div", style=f"width:{100 * amount / total:.2f}%;min-width:3px;background-color:{rgba(colour)}")
        for colour, amount, _ in parts
        if amount
    ]
    track = f"display:flex;height:12px;border-radius:6px;overflow:hidden;background-color:{rgba(GREY, 0.2)}"
    legend = flow(*[swatch(colour, label) for colour, _, label in parts])
    return block(element("div", *segments, style=f"{track};gap:1px;margin-bottom:6px"), legend)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[str] = ()) -> Markup:
    """The columns that are named in `numeric` align to the right."""
    common = "padding:4px 14px 4px 0;vertical-align:baseline;max-width:none;text-align:"
    styles = [common + ("right;white-space:nowrap" if heading in numeric else "left") for heading in headings]

    def line(name: str, cells: Sequence[str], border: str) -> Markup:
        children = [element(name, cell, style=style + border) for cell, style in zip(cells, styles, strict=True)]
        return plain_row(children)

    head = line("th", [muted(heading) for heading in headings], ";font-weight:normal")
    return scrolling(plain_table([head, *[line("td", cells, f";border-top:{_RULE}") for cells in rows]], "100%"))


def plain_row(cells: Iterable[str]) -> Markup:
    return element("tr", *cells, style="background-color:transparent")  # notebooks stripe their tables


def plain_table(rows: Iterable[str], width: str = "auto") -> Markup:
    reset = "margin:0;border-collapse:collapse;table-layout:auto;font-size:13px;color:inherit"
    return element("table", *rows, style=f"{reset};width:{width}")


def data_url(media_type: str, contents: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(contents).decode()}"


def drawing(width: int, height: int, description: str, *shapes: str) -> Markup:
    """An SVG image. It cannot inherit a colour, so its text must be mid-grey or have an opaque fill behind it."""
    frame = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {width} {height}", "font_size": 11}
    svg = element("svg", *shapes, font_family="Menlo,Consolas,monospace", fill=rgba(GREY), **frame)
    fit = f"max-width:100%;min-width:{width * 3 // 4}px;margin:0;display:block"  # it shrinks a little before it scrolls
    return element("img", src=data_url("image/svg+xml", svg.encode()), alt=description, width=width, style=fit)


def card(title: str, subtitles: Sequence[str], *sections: str) -> str:
    """A whole display."""
    heading = flow(element("strong", title, style="font-size:14px"), *subtitles, gap=8)
    body = [element("div", section, style="margin-top:10px") for section in sections if section]
    frame = f"display:inline-block;box-sizing:border-box;max-width:100%;border:{_RULE};border-radius:8px"
    font = "font-family:system-ui,sans-serif;font-size:13px;line-height:1.45;text-align:left"
    style = f"{frame};padding:10px 14px 12px;margin:4px 0;{font}"
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return str(element("div", heading, *body, style=style, class_="tensorferry tex2jax_ignore mathjax_ignore"))
