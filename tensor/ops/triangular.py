"""The primitive behind `linalg.solve_triangular`, which neither NumPy nor the array API has."""

import importlib
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tensor.engine.backends import library_of
from tensor.engine.dispatch import Primitive
from tensor.engine.operand_rules import FLOATING
from tensor.ops.checks import require

_BLOCK = 48  # rows


def _solve_triangular(xp: Any, *system: Any, upper: bool, unit_diagonal: bool) -> Any:
    matrices, right_sides = system
    library = library_of(xp)
    if not unit_diagonal:
        require(xp, xp.linalg.diagonal(matrices) != 0, LinAlgError("Singular matrix"))
    if library == "torch":
        return xp.linalg.solve_triangular(matrices, right_sides, upper=upper, unitriangular=unit_diagonal)
    stack = np.broadcast_shapes(matrices.shape[:-2], right_sides.shape[:-2])
    right_sides = xp.broadcast_to(right_sides, (*stack, *right_sides.shape[-2:]))
    if xp is np:
        solution = right_sides.copy()
        _substitute(matrices, solution, upper, unit_diagonal)
        return solution
    matrices = xp.broadcast_to(matrices, (*stack, *matrices.shape[-2:]))
    scipy_linalg = importlib.import_module("jax.scipy.linalg" if library == "jax" else "cupyx.scipy.linalg")
    return scipy_linalg.solve_triangular(matrices, right_sides, lower=not upper, unit_diagonal=unit_diagonal)


def _substitute(matrices: np.ndarray, solution: np.ndarray, upper: bool, unit_diagonal: bool) -> None:
    """Turns the right-hand sides into the solution, half at a time, so that most of the work is matrix products.

    SciPy has this, but on a second copy of BLAS, whose threads would compete with NumPy's for the cores.
    """
    size = matrices.shape[-1]
    if size <= _BLOCK:
        # LU never pivots in an upper triangle, so `solve` is back substitution. A lower triangle is one in reverse.
        order = slice(None, None, 1 if upper else -1)
        triangle = np.triu(matrices[..., order, order])
        if unit_diagonal:
            triangle[..., range(size), range(size)] = 1
        solved = np.linalg.solve(triangle, solution[..., order, :])
        if size <= 1 or np.isfinite(solved).all():  # LU would spread a NaN to the rows that do not depend on it
            solution[..., order, :] = solved
            return
    halves = slice(size // 2), slice(size // 2, None)
    first, second = reversed(halves) if upper else halves
    _substitute(matrices[..., first, first], solution[..., first, :], upper, unit_diagonal)
    solution[..., second, :] -= matrices[..., second, first] @ solution[..., first, :]
    _substitute(matrices[..., second, second], solution[..., second, :], upper, unit_diagonal)


# The system is the matrices and their right-hand sides, also matrices. As one operand they share a backward solve.
SOLVE_TRIANGULAR = Primitive("solve_triangular", _solve_triangular, FLOATING)
