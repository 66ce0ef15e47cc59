"""A tape as text, and as a drawing of its graph.

The drawing lasts after `gradient`, but keeps no array. An outer tape shows the inner one's backward pass too.
"""

import statistics
from collections import Counter
from typing import NamedTuple

from autodiff.tape.graph import Node
from tensor.core.formatting import abridged, aligned, counted
from tensor.display import markup
from tensor.display.markup import BLUE, GREEN, GREY, badge, element, note, rgba

_MAX_COUNTED_OPS = 8
_SHOWN_OF_A_LONG_TAPE = 16
_MAX_LABEL = 24
_USED = "It has given its one gradient and freed what it kept; only this outline is left."
_EMPTY = "Nothing is watched yet: call watch() inside its with block."
_FILLS = {"source": "#2563c9", "op": "#4b5566", "result": "#646f82", "earlier": "#6b6f78", "end": "#c4501b"}
_NODE_HEIGHT, _WIRE_HEIGHT, _ROW_GAP, _COLUMN_GAP, _MARGIN = 34, 0, 10, 22, 3


class Step(NamedTuple):
    """A "source", an "op", a "result" of an op that has several, or all the "earlier" steps, which are left out."""

    kind: str
    number: int
    label: str
    dtype: str  # like `shape`, empty for what is not one array of floats
    shape: str
    parents: tuple[int, ...]

    @property
    def title(self) -> str:
        if self.kind == "earlier":
            return f"{self.number + 1:,} earlier"
        return abridged(self.label or self.kind, _MAX_LABEL)


class Summary(NamedTuple):
    state: str  # "recording", "stopped" or "used"
    is_persistent: bool
    length: int
    steps: list[Step]
    commonest_ops: list[tuple[str, int]]

    @property
    def is_abridged(self) -> bool:
        return len(self.steps) < self.length


def summarise(nodes: list[Node], state: str, is_persistent: bool, most_shown: int) -> Summary:
    """`nodes` are all of a tape's, or the last ones of a tape that is used up, whose ops are then not counted."""
    length = nodes[-1].index + 1 if nodes else 0
    shown = nodes if length <= most_shown else nodes[-_SHOWN_OF_A_LONG_TAPE:]
    earlier = length - len(shown) - 1  # the number of the step that stands for those that are left out
    steps = [Step("earlier", earlier, "", "", "", ())] if earlier >= 0 else []
    latest_op = earlier
    for node in shown:
        kind = "source" if node.is_source else "result" if node.label is None else "op"
        latest_op = node.index if kind == "op" else latest_op
        parents = {latest_op} if kind == "result" else {max(parent, earlier) for parent in _parents_of(node)}
        label, dtype, shape = ("" if field is None else str(field) for field in (node.label, node.dtype, node.shape))
        steps.append(Step(kind, node.index, label, dtype, shape, tuple(sorted(parents))))
    counts = Counter(node.label for node in nodes if node.edges is not None and state != "used")
    commonest = [(abridged(name, _MAX_LABEL), count) for name, count in counts.most_common(_MAX_COUNTED_OPS)]
    return Summary(state, is_persistent, length, steps, commonest)


def _parents_of(node: Node) -> list[int]:
    parents: list[int] = []
    edge = node.edges
    while edge is not None:
        parents += edge.parents or [edge.parent]
        edge = edge.sibling
    return [parent for parent in parents if parent >= 0]


def format_tape(tape: Summary) -> str:
    lines = [f"GradientTape: {counted(tape.length, 'step')}, {tape.state}{', persistent' * tape.is_persistent}"]
    first = tape.steps[0].number if tape.is_abridged else -1
    if tape.is_abridged:
        lines.append(f"  ... {tape.steps[0].title} steps")
    table = []
    for step in tape.steps[tape.is_abridged :]:
        parents = ", ".join("earlier" if parent == first else f"%{parent}" for parent in step.parents)
        origin = "watched" if step.kind == "source" else f"from {parents}"
        table.append((f"%{step.number}", step.title, abridged(f"{step.dtype} {step.shape}", 60), origin))
    return "\n".join(lines + aligned(table))


def tape_html(tape: Summary) -> str:
    badges = [
        markup.code(counted(tape.length, "step")),
        badge(tape.state, GREEN if tape.state == "recording" else GREY),
        badge("persistent", BLUE) if tape.is_persistent else "",
    ]
    sections = [markup.scrolling(_Drawing(tape.steps).image())] if tape.steps else []
    if tape.is_abridged:
        sections.append(note(f"The last {len(tape.steps) - 1} steps are drawn."))
        counts = [markup.fact(name, f"{count:,}") for name, count in tape.commonest_ops]
        sections += [markup.flow(*counts)] if counts else []
    if tape.state == "used" or not tape.steps:
        sections.append(note(_USED if tape.state == "used" else _EMPTY))
    return markup.card("GradientTape", badges, *sections)


class _Drawing:
    """Steps in columns, from left to right.

    A value that skips columns gets a slot in each, so that its wire passes between the boxes. A slot is known by its
    step's number and its column.
    """

    def __init__(self, steps: list[Step]) -> None:
        self.steps = {step.number: step for step in steps}
        self.users = {number: [step.number for step in steps if number in step.parents] for number in self.steps}
        self.column: dict[int, int] = {}
        for step in steps:
            self.column[step.number] = 1 + max((self.column[parent] for parent in step.parents), default=-1)
        for step in reversed(steps):  # each as late as it can be, so that a weight stands beside its op
            if self.users[step.number]:
                self.column[step.number] = min(self.column[user] for user in self.users[step.number]) - 1
        self.last_column = {
            number: max((self.column[user] - 1 for user in users), default=self.column[number])
            for number, users in self.users.items()
        }
        self.middle: dict[tuple[int, int], float] = {}
        self.left = [_MARGIN]
        for column in range(1 + max(self.column.values())):
            self._stack(column)
            widths = [_box_width(step) for step in steps if self.column[step.number] == column]
            self.left.append(self.left[-1] + max(widths, default=0) + _COLUMN_GAP)

    def _inputs(self, number: int, column: int) -> tuple[int, ...]:
        return self.steps[number].parents if self.column[number] == column else (number,)

    def _stack(self, column: int) -> None:
        """Puts each slot level with its inputs, as far as the others allow. One without inputs goes underneath."""
        slots = [number for number in self.steps if self.column[number] <= column <= self.last_column[number]]
        wanted = {
            number: statistics.fmean(self.middle[parent, column - 1] for parent in inputs)
            for number in slots
            if (inputs := self._inputs(number, column))
        }
        middles, bottom = {}, 0.0
        for number in sorted(slots, key=lambda number: wanted.get(number, float("inf"))):
            height = _NODE_HEIGHT if self.column[number] == column else _WIRE_HEIGHT
            middles[number] = bottom + height / 2
            bottom += height + _ROW_GAP
        shift = min((wanted[number] - middles[number] for number in wanted), default=0)
        for number, middle in middles.items():
            self.middle[number, column] = middle + max(shift, 0)

    def _right(self, column: int) -> int:
        return self.left[column + 1] - _COLUMN_GAP

    def image(self) -> markup.Markup:
        wires, heads, boxes = [], [], []
        for (number, column), middle in self.middle.items():
            left, y = self.left[column], round(middle) + _MARGIN
            for parent in self._inputs(number, column):
                start = round(self.middle[parent, column - 1]) + _MARGIN
                wires.append(f"M{self._right(column - 1)} {start}c11 0 6 {y - start} 17 {y - start}h5")
            if self.column[number] != column:
                wires.append(f"H{self._right(column)}")
                continue
            heads += [f"M{left} {y}l-6 -3.5v7z"] if self.steps[number].parents else []
            boxes.append(self._box(self.steps[number], left, y, self._right(column) - left))
        lines = element("path", d="".join(wires), fill="none", stroke=rgba(GREY), stroke_width=1.3)
        width = self.left[-1] - _COLUMN_GAP + _MARGIN
        height = round(max(self.middle.values())) + _NODE_HEIGHT // 2 + 2 * _MARGIN
        description = "graph: " + ", ".join(step.title for step in self.steps.values())
        return markup.drawing(width, height, description, lines, element("path", d="".join(heads)), *boxes)

    def _box(self, step: Step, left: int, middle: int, width: int) -> markup.Markup:
        is_end = step.kind == "op" and not self.users[step.number]
        outline = {"x": left, "y": middle - _NODE_HEIGHT // 2, "width": width, "height": _NODE_HEIGHT, "rx": 7}
        centre = left + width // 2
        return element(
            "g",
            element("rect", fill=_FILLS["end" if is_end else step.kind], **outline),
            element("text", step.title, x=centre, y=middle - 2, font_weight="bold"),
            element("text", _caption(step), x=centre, y=middle + 11, font_size=10, opacity=0.85),
            fill="white",
            text_anchor="middle",
        )


def _caption(step: Step) -> str:
    return "steps" if step.kind == "earlier" else abridged(step.shape.replace(" ", ""), _MAX_LABEL)


def _box_width(step: Step) -> int:
    return round(max(6.7 * len(step.title), 6.1 * len(_caption(step)), 26)) + 14
