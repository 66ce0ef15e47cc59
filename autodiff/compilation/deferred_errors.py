"""The errors that an eager op raises for its operands' values, for a trace, which knows no values.

XLA would clamp an index, drop a write or return NaN. So each such op also computes whether it has failed, the first
failure leaves the program as one more output, and the call raises the eager op's error.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from numpy.linalg import LinAlgError

from tensor.engine.axes import join_index
from tensor.engine.backends import ValueCheck


def _in_bounds(indices: Any, axis: int, size: int) -> Iterator[ValueCheck]:
    if indices.size:
        indices = indices.astype(jnp.int64).ravel()
        is_outside = (indices < -size) | (indices >= size)
        first = jnp.where(is_outside, jnp.arange(indices.size), indices.size).min()  # far quicker than argmax
        message = f"index {{}} is out of bounds for axis {axis} with size {size}"
        yield ValueCheck(first < indices.size, IndexError, message, (indices[first],))


def _index_in_bounds(shape: tuple[int, ...], arrays: Sequence[Any], index: Any) -> Iterator[ValueCheck]:
    parts = [part for part in join_index(arrays, index) if part is not None]
    spans = [part.ndim if getattr(part, "dtype", None) == jnp.bool else 1 for part in parts]
    if any(not array.size for array in arrays):  # nothing is selected
        return
    axis = 0
    for part, span in zip(parts, spans, strict=True):
        if getattr(part, "dtype", None) == jnp.bool:
            if part.shape != shape[axis : axis + span]:  # a masked write would broadcast it
                raise IndexError(f"a boolean index of shape {part.shape} does not fit axis {axis} of shape {shape}")
        elif hasattr(part, "dtype"):
            yield from _in_bounds(part, axis, shape[axis])
        axis += len(shape) - sum(spans) + 1 if part is Ellipsis else span


def _labels_in_range(_: Any, scores: Any, labels: Any) -> Iterator[ValueCheck]:
    if labels.size:
        lowest, highest = labels.min().astype(jnp.int64), labels.max().astype(jnp.int64)
        message = f"labels must be in range({scores.shape[-1]}), but span {{}} to {{}}"
        yield ValueCheck((lowest < 0) | (highest >= scores.shape[-1]), IndexError, message, (lowest, highest))


def _whole_power(result: Any, _: Any, exponent: Any) -> Iterator[ValueCheck]:
    if jnp.issubdtype(result.dtype, jnp.signedinteger) and result.size:
        yield ValueCheck(jnp.any(exponent < 0), ValueError, "Integers to negative integer powers are not allowed.")


def python_integer_fits(cast: Any, number: Any) -> Iterator[ValueCheck]:
    """For the cast of a traced Python number to the dtype of the array that it meets."""
    if jnp.issubdtype(cast.dtype, jnp.integer) and number.dtype == jnp.int64 and not number.ndim:
        failed = (cast.astype(jnp.int64) != number) | ((cast < 0) != (number < 0))
        yield ValueCheck(failed, OverflowError, f"Python integer {{}} out of bounds for {cast.dtype}", (number,))


def python_arithmetic_fits(name: str, result: Any, first: Any, second: Any) -> Iterator[ValueCheck]:
    """For an op on traced Python integers, which have no bound eagerly, but 64 bits here."""
    unbounded = GROWING[name](*[jnp.asarray(operand, jnp.float64) for operand in (first, second)])
    failed = abs(unbounded - result.astype(jnp.float64)) > 2.0**62
    yield ValueCheck(failed, OverflowError, "arithmetic on a traced Python integer overflows 64 bits; make it static")


def _regular(_: Any, matrices: Any, *others: Any) -> Iterator[ValueCheck]:
    factors = jax.lax.linalg.lu(matrices)[0]  # which XLA merges with the solver's own
    yield ValueCheck(jnp.any(jnp.diagonal(factors, axis1=-2, axis2=-1) == 0), LinAlgError, "Singular matrix")


def _positive_definite(factors: Any, matrices: Any) -> Iterator[ValueCheck]:
    failed = jnp.isnan(factors).any((-2, -1)) & ~jnp.isnan(jnp.tril(matrices)).any((-2, -1))
    yield ValueCheck(failed.any(), LinAlgError, "Matrix is not positive definite")


def _finite(_: Any, matrices: Any) -> Iterator[ValueCheck]:
    yield ValueCheck(~jnp.isfinite(matrices).all(), LinAlgError, "Array must not contain infs or NaNs")


def _eigenvalues_converge(_: Any, matrices: Any) -> Iterator[ValueCheck]:
    if matrices.shape[-1] > 2:  # LAPACK solves smaller ones without iterating
        yield ValueCheck(jnp.isnan(jnp.tril(matrices)).any(), LinAlgError, "Eigenvalues did not converge")


def _svd_converges(_: Any, matrices: Any, *others: Any) -> Iterator[ValueCheck]:
    yield ValueCheck(jnp.isnan(matrices).any(), LinAlgError, "SVD did not converge")


# By the name of a primitive: a function of its result, or the first of them, and its arguments.
CHECKS: dict[str, Callable[..., Iterator[ValueCheck]]] = {
    "gather": lambda _, x, *rest: _index_in_bounds(x.shape, rest[:-1], rest[-1]),
    "scatter": lambda _, x, values, *rest: _index_in_bounds(x.shape, rest[:-1], rest[-1]),
    "take": lambda _, x, indices, axis: _in_bounds(indices, axis, x.shape[axis]),
    "take_along_axis": lambda _, x, indices, axis: _in_bounds(indices, axis, x.shape[axis]),
    "pick": _labels_in_range,
    "pow": _whole_power,
    "inv": _regular,
    "solve": _regular,
    "cholesky": _positive_definite,
    **dict.fromkeys(["eig", "eigvals"], _finite),
    **dict.fromkeys(["eigh", "eigvalsh"], _eigenvalues_converge),
    **dict.fromkeys(["svd", "svdvals", "pinv"], _svd_converges),
}
GROWING: dict[str, Callable[[Any, Any], Any]] = {
    "add": jnp.add,
    "subtract": jnp.subtract,
    "multiply": jnp.multiply,
    "pow": jnp.power,
    "bitwise_left_shift": lambda number, places: number * jnp.exp2(places),
}
MOST_DETAILS = 2


def status_of(checks: Sequence[ValueCheck]) -> Any:
    """A traced vector: the number of the first check that has failed, counted from one, or zero; then its details."""
    status = jnp.zeros(1 + MOST_DETAILS, jnp.int64)
    for number, check in reversed(list(enumerate(checks, 1))):
        padding = [0] * (MOST_DETAILS - len(check.details))
        status = jnp.where(check.failed, jnp.array([number, *check.details, *padding], jnp.int64), status)
    return status


def raise_for(status: Sequence[int], errors: Sequence[tuple[type[Exception], str]]) -> None:
    """Raises the error that the values of `status_of` stand for, if any."""
    number, *details = status
    if number:
        error, message = errors[number - 1]
        raise error(message.format(*details))
