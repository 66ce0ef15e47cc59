"""The README's figures, read from the tables of docs/speed.md."""

from typing import NamedTuple

from docs.generate.markdown import ratio, rows_of, table


class Figure(NamedTuple):
    """How many times as fast as the peer. It has a range if it stands for several timings."""

    label: str
    low: float
    high: float

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys(map(ratio, (self.low, self.high))))


class Group(NamedTuple):
    work: str
    peer: str
    anchor: str
    figures: list[Figure]


def read() -> list[Group]:
    frameworks = ("NumPy", "torch", "JAX")
    routes = [f"{source} to {target}" for target in frameworks for source in frameworks if source != target]
    sizes = ["up to 100 elements", "thousands of elements", "millions of elements"]
    calls = [f"{call}, {size}" for call in ("JAX in torch", "torch in `jax.jit`") for size in ("small", "large")]
    return [
        Group("Converting small arrays", "the target's from_dlpack", "conversions", list(map(_figure, routes))),
        Group(
            "A gradient on the tape", "torch eager", "gradients", [_figure(size, "seven programs, ") for size in sizes]
        ),
        Group("A call across frameworks", "a bridge made of public APIs", "bridges", list(map(_figure, calls))),
    ]


def summary() -> str:
    """The chart in words, with the links to each figure's method."""
    rows = []
    for work, peer, anchor, figures in read():
        span = Figure(work, min(figure.low for figure in figures), max(figure.high for figure in figures))
        rows.append((f"[{work}](docs/speed.md#{anchor})", peer.replace("from_dlpack", "`from_dlpack`"), str(span)))
    shortcuts = _figure("those that have a shortcut")
    rows.insert(1, ("The same", "`.numpy()`, `torch.from_numpy`, `np.asarray`", str(shortcuts)))
    return table(("Work", "Against", "Times as fast"), rows)


def _figure(label: str, prefix: str = "") -> Figure:
    for cells in rows_of("speed.md"):
        if cells["Work"] == prefix + label:
            span = cells["Times as fast"].split(";")[0].split(" to ")
            return Figure(label.replace("`", ""), float(span[0]), float(span[-1]))
    raise LookupError(f"docs/speed.md has no row {prefix + label!r}: update {__file__}")
