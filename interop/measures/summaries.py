"""`summary`: the statistics of each array in a nest."""

from typing import Any, NamedTuple

import numpy as np

from interop.mapping import first_places
from interop.measures.leaves import array_of, leaves_by_path
from interop.rows import Rows
from tensor.host.statistics import statistics_of

BINS = 16


class Row(NamedTuple):
    """One array. `min`, `max`, `mean` and `std` are of its finite values, and None if it has none.

    A complex value counts by its modulus. `histogram` has the counts in equal bins from `min` to `max`. `tied_to` is
    the path of an earlier leaf that is the same view of the same memory. `problem` says why values could not be read.
    """

    path: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    device: str
    min: Any = None
    max: Any = None
    mean: float | None = None
    std: float | None = None
    zeros: int = 0
    nans: int = 0
    infinities: int = 0
    histogram: tuple[int, ...] = ()
    tied_to: str | None = None
    problem: str = ""


class Summary(Rows[Row]):
    """The result of `summary`: a row for each array, in the nest's order. It can be indexed and iterated."""

    _display = "summary"

    @property
    def nbytes(self) -> int:
        """The size of the arrays, with tied ones counted once."""
        return sum(row.nbytes for row in self.rows if row.tied_to is None)

    @property
    def finite(self) -> bool:
        """Whether every array could be read, and none has a NaN or an infinity."""
        return not any(row.nans or row.infinities or row.problem for row in self.rows)


def summary(nest: Any, /) -> Summary:
    """The dtype, shape, size, device, ties and statistics of an array, or of each array in a nest, of any framework.

    A Python float counts as an array, since it can be a NaN.

    >>> row = summary({"weight": np.array([1, 3, np.nan])})[0]
    >>> row.path, row.min, row.max, row.mean, row.std, row.nans
    ("['weight']", 1.0, 3.0, 2.0, 1.0, 1)
    """
    leaves = leaves_by_path(nest)
    rows: dict[int, Row] = {}
    for at, ((path, leaf), first) in enumerate(zip(leaves.items(), first_places(list(leaves.values())), strict=True)):
        if first != at and first in rows:
            rows[at] = rows[first]._replace(path=path, tied_to=rows[first].path)
        elif (array := array_of(np.asarray(leaf) if type(leaf) in (float, complex) else leaf)) is not None:
            *facts, values, problem = array
            statistics = () if values is None else statistics_of(values, BINS)[:-1]
            rows[at] = Row(path, *facts, *statistics, problem=problem)  # type: ignore[arg-type,misc]
    return Summary(list(rows.values()))
