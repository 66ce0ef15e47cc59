"""`compare`: two nests, leaf by leaf."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from interop.measures.differences import ErrorMap, Tolerance, differences, error_map, transposition
from interop.measures.leaves import NUMBERS, Array, array_of, leaves_by_path
from interop.rows import Rows
from tensor.core.dtypes import DTYPES, DType
from tensor.core.formatting import abridged
from tensor.host.blocks import Position, element_at
from tensor.nests.walk import flatten, is_array

Status = Literal["only in a", "only in b", "unreadable", "other shape", "transposed", "different", "close", "equal"]
_URGENCY = get_args(Status)
_MAPPED_LEAVES = 3
_STEP = re.compile(r"""\[(['"]?)(.*?)\1\]""")
_ABSENT = object()
_TOLERANCES = {"float64": (1e-9, 1e-12), "float32": (1e-4, 1e-5), "float16": (2**-9, 1e-5)}  # rtol and atol
_TOLERANCES |= {"complex128": _TOLERANCES["float64"], "complex64": _TOLERANCES["float32"]}


class Row(NamedTuple):
    """One path. `dtypes`, `shapes`, `nans` and `values` are pairs, for `a` and `b`.

    The errors are the largest between finite values, and the relative one leaves out the places where `b` is 0.
    `values` are those at `worst_at`: a NaN or an infinity that has no match, or else the largest absolute error.
    `axes` is how to transpose `a` to get `b`, if the status says that it can be.
    """

    path: str
    status: Status
    dtypes: tuple[str, str] = ("", "")
    shapes: tuple[tuple[int, ...] | None, tuple[int, ...] | None] = (None, None)
    mismatches: int = 0
    absolute_error: float | None = None
    absolute_at: Position | None = None
    relative_error: float | None = None
    relative_at: Position | None = None
    nans: tuple[int, int] = (0, 0)
    worst_at: Position | None = None
    values: tuple[Any, Any] | None = None
    rtol: float | None = None
    atol: float | None = None
    axes: tuple[int, ...] | None = None
    problem: str = ""

    @property
    def close(self) -> bool:
        """Whether both nests have it, with one shape and values within the tolerance."""
        return self.status in ("close", "equal")


class Comparison(Rows[Row]):
    """The result of `compare`: a row for each path. It can be indexed and iterated, and is true if it is `close`."""

    _display = "comparison"

    def __init__(self, rows: list[Row]) -> None:
        super().__init__(rows)
        self._error_maps: dict[str, ErrorMap] = {}  # of the worst leaves, by path

    @property
    def close(self) -> bool:
        """Whether the nests have the same paths and shapes, and values within the tolerances."""
        return all(row.close for row in self.rows)

    def __bool__(self) -> bool:
        return self.close

    def worst_first(self) -> list[Row]:
        """The rows that are not close, with what is missing or has another shape first, and then by their errors."""
        return sorted(self.rows, key=_urgency)


def _urgency(row: Row) -> tuple[int, float]:
    has_no_match = row.worst_at != row.absolute_at
    return _URGENCY.index(row.status), -math.inf if has_no_match else -(row.absolute_error or 0)


def compare(
    a: Any, b: Any, /, *, rtol: float | None = None, atol: float | None = None, equal_nan: bool = True
) -> Comparison:
    """How two arrays or nests, of any frameworks, differ. `b` is the reference.

    Values are close if `abs(a - b) <= atol + rtol * abs(b)`. By default the tolerances follow the coarser of the two
    dtypes, and integers have to be equal. A NaN matches a NaN unless `equal_nan` is false.

    >>> import numpy as np, torch
    >>> weight = np.arange(6.0).reshape(2, 3)
    >>> found = compare({"w": torch.tensor(weight), "b": np.ones(2)}, {"w": weight.T, "b": np.array([1, 1.5])})
    >>> found.close, [(row.status, row.absolute_error) for row in found]
    (False, [('transposed', None), ('different', 0.5)])
    """
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise ValueError(f"{name} is a finite number that is not negative, not {tolerance!r}")
    pairs = _paired(_leaves_beside(a, b), _leaves_beside(b, a))
    comparison = Comparison([_row(path, *pair, rtol, atol, equal_nan) for path, pair in pairs.items()])
    differing = [row for row in comparison.rows if row.status == "different" and math.prod(row.shapes[0] or ()) > 1]
    for row in sorted(differing, key=_urgency)[:_MAPPED_LEAVES]:
        first, second = (getattr(array_of(leaf), "values", None) for leaf in pairs[row.path])
        comparison._error_maps[row.path] = error_map(first, second, equal_nan)  # type: ignore[arg-type]
    return comparison


def _leaves_beside(nest: Any, other: Any) -> dict[str, Any]:
    """A list of numbers is an array beside an array, and otherwise a nest."""
    if type(nest) in (list, tuple):
        leaves, structure = flatten(nest)
        if all(type(leaf) in NUMBERS for leaf in leaves):
            return {"": np.array(nest)} if is_array(other) else dict(zip(structure.paths(), leaves, strict=True))
    return leaves_by_path(nest)


def _paired(a: dict[str, Any], b: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Paths that are left over match by their dotted form, as `['fc.bias']`, `['fc']['bias']` and `.fc.bias` do."""
    for form_of in (dotted_form, _form_without_variable):
        partners = _by_form(form_of, (path for path in b if path not in a))
        for form, path in _by_form(form_of, (path for path in a if path not in b)).items():
            if form in partners:
                b[path] = b.pop(partners[form])
    return {
        path: (a.get(path, _ABSENT), b.get(path, _ABSENT))
        for path, leaf in (a | b).items()
        if (path in a and path in b) or not _is_no_state(leaf)
    }


def _is_no_state(leaf: Any) -> bool:
    """An Equinox model has leaves for its activations and for the biases that it lacks, and a `state_dict` has none."""
    return leaf is None or (callable(leaf) and array_of(leaf) is None)


def dotted_form(path: str) -> str:
    return _STEP.sub(r".\2", path)


def _form_without_variable(path: str) -> str:
    """Flax holds each array as the `value` of a variable."""
    return dotted_form(path.removesuffix(".value"))


def _by_form(form_of: Callable[[str], str], paths: Iterable[str]) -> dict[str, str]:
    """Without any form that several paths have."""
    forms = {path: form_of(path) for path in paths}
    counts = Counter(forms.values())
    return {form: path for path, form in forms.items() if counts[form] == 1}


def _row(path: str, a: Any, b: Any, rtol: float | None, atol: float | None, equal_nan: bool) -> Row:
    first, second = _as_array(a), _as_array(b)
    dtypes = _kind_of(a, first), _kind_of(b, second)
    shapes = first and first.shape, second and second.shape
    if a is _ABSENT or b is _ABSENT:
        return Row(path, "only in a" if b is _ABSENT else "only in b", dtypes, shapes)
    if first is None or second is None or (a is b and not is_array(a) and first.values is None):
        if a is b or (first is second and (np.array_equal(a, b) if is_array(a) or is_array(b) else a == b)):
            return Row(path, "equal", dtypes)
        values = (_text_of(a, first), _text_of(b, second))
        return Row(path, "different", dtypes, values=values)
    if first.values is None or second.values is None:
        return Row(path, "unreadable", dtypes, shapes, problem=first.problem or second.problem)

    default_rtol, default_atol = _default_tolerances(first.dtype, second.dtype)
    tolerance = Tolerance(default_rtol if rtol is None else rtol, default_atol if atol is None else atol, equal_nan)
    found = differences(first.values, second.values, tolerance) if first.shape == second.shape else None
    if found is None or found.mismatches:
        axes = transposition(first.values, second.values, tolerance)
        if axes is not None or found is None:
            status: Status = "other shape" if axes is None else "transposed"
            return Row(path, status, dtypes, shapes, rtol=tolerance.rtol, atol=tolerance.atol, axes=axes)

    absolute_at, relative_at = found.positions.get("absolute"), found.positions.get("relative")
    worst_at = found.positions.get("not finite", absolute_at)
    return Row(
        path,
        "different" if found.mismatches else "close" if found.absolute else "equal",
        dtypes,
        shapes,
        found.mismatches,
        found.absolute,
        absolute_at,
        found.relative,
        relative_at,
        found.nans,
        worst_at,
        None if worst_at is None else (element_at(first.values, worst_at), element_at(second.values, worst_at)),
        tolerance.rtol,
        tolerance.atol,
    )


def _as_array(leaf: Any) -> Array | None:
    """An integer of over 64 bits, as in the state of NumPy's generator, is compared as any other object is."""
    is_number = type(leaf) in NUMBERS and (type(leaf) is not int or -(2**63) <= leaf < 2**64)
    return None if leaf is _ABSENT else array_of(np.asarray(leaf) if is_number else leaf)


def _kind_of(leaf: Any, array: Array | None) -> str:
    return array.dtype if array is not None else "" if leaf is _ABSENT else type(leaf).__name__


def _text_of(leaf: Any, array: Array | None) -> str:
    return abridged(repr(leaf), 80) if array is None or not array.shape else f"an array of shape {array.shape}"


@functools.cache
def _default_tolerances(*dtypes: str) -> tuple[float, float]:
    """A few roundings of a narrow float. A wider one leaves room for sums that were taken in another order."""
    rtol = atol = 0.0
    for dtype in map(DTYPES.__getitem__, dtypes):
        if dtype.kind.endswith("floating"):
            own = _TOLERANCES.get(dtype.name) or (min(2 * _epsilon_of(dtype), 0.25), 1e-5)
            rtol, atol = max(rtol, own[0]), max(atol, own[1])
    return rtol, atol


def _epsilon_of(dtype: DType) -> float:
    import ml_dtypes  # which can take a second

    return float(ml_dtypes.finfo(dtype.numpy or DTYPES["float4_e2m1fn"].numpy).eps)
