"""The README's figures, read from the tables of the pages where they were recorded."""

from typing import NamedTuple

from docs.generate.markdown import rows_of, table


class Figure(NamedTuple):
    """How many times as fast as the peer. It has a range if it stands for several rows of a table."""

    label: str
    low: float
    high: float

    def __str__(self) -> str:
        low, high = (f"{value:.2f}" if value < 1 else f"{value:.1f}" for value in (self.low, self.high))
        return low if low == high else f"{low} to {high}"


class Group(NamedTuple):
    work: str
    peer: str
    link: str
    figures: list[Figure]


def read() -> list[Group]:
    def conversion(label: str, row: str, position: int = 0) -> Figure:
        return _figure(label, "exchange.md", "Times as fast", row, position=position)

    def bridge(row: str, peer: str) -> Figure:
        return _figure(row.replace("`", ""), "bridges.md", "With backward", row, peer)

    conversions = [
        conversion("torch to NumPy", "torch to NumPy"),
        conversion("JAX to NumPy", "JAX to NumPy"),
        conversion("NumPy to torch", "NumPy to torch"),
        conversion("JAX to torch", "JAX to torch"),
        conversion("NumPy to JAX", "NumPy to JAX"),
        conversion("torch to JAX", "NumPy to JAX; torch to JAX", position=1),
        conversion("a nest of 300 arrays to JAX", "a nest of 300"),
    ]
    gradients = [
        _figure("up to 100 elements", "tape.md", "torch, up to 100 elements"),
        _figure("thousands of elements", "tape.md", "torch, thousands"),
        _figure("millions of elements", "tape.md", "torch, millions"),
    ]
    bridges = [
        bridge("JAX in torch, small", "autograd.Function"),
        bridge("JAX in torch, large", "autograd.Function"),
        bridge("torch in `jax.jit`, small", "pure_callback"),
        bridge("torch in `jax.jit`, large", "pure_callback"),
    ]
    return [
        Group("Converting small arrays", "the target's from_dlpack", "exchange.md#speed", conversions),
        Group("A gradient on the tape", "torch eager", "tape.md#speed-and-memory", gradients),
        Group("A call across frameworks, with backward", "a bridge made of public APIs", "bridges.md#speed", bridges),
    ]


def summary() -> str:
    """The chart in words, with the links to each figure's method."""
    rows = []
    for work, peer, link, figures in read():
        span = Figure(work, min(figure.low for figure in figures), max(figure.high for figure in figures))
        rows.append((f"[{work}](docs/{link})", peer.replace("from_dlpack", "`from_dlpack`"), str(span)))
    return table(("Work", "Against", "Times as fast"), rows)


def _figure(label: str, page: str, column: str, row: str = "", peer: str = "", position: int = 0) -> Figure:
    """From `column`, in the rows that start with `row` and are against `peer`. A cell may be a list: `5.8; 1.7`."""
    values = [
        float(cells[column].split(";")[position])
        for cells in rows_of(page)
        if cells.get(column) and next(iter(cells.values())).startswith(row) and peer in cells.get("Against", "")
    ]
    if not values:
        raise LookupError(f"docs/{page} has no figure under {column!r} for {row!r}: update {__file__}")
    return Figure(label, min(values), max(values))
