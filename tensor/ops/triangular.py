"""The primitive behind `linalg.solve_triangular`, which neither NumPy nor the array API has."""

import importlib
import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tensor.engine.backends import library_of
from tensor.engine.dispatch import Primitive
from tensor.engine.operand_rules import FLOATING
from tensor.ops.checks import require


def _solve_triangular(xp: Any, *system: Any, upper: bool, unit_diagonal: bool) -> Any:
    matrices, right_sides = system
    library = library_of(xp)
    if not unit_diagonal:
        require(xp, xp.linalg.diagonal(matrices) != 0, LinAlgError("Singular matrix"))
    if library == "torch":
        return xp.linalg.solve_triangular(matrices, right_sides, upper=upper, unitriangular=unit_diagonal)
    stack = np.broadcast_shapes(matrices.shape[:-2], right_sides.shape[:-2])
    matrices, right_sides = (xp.broadcast_to(each, (*stack, *each.shape[-2:])) for each in system)
    if xp is np:
        return _substitute(matrices, right_sides, upper, unit_diagonal)
    scipy_linalg = importlib.import_module("jax.scipy.linalg" if library == "jax" else "cupyx.scipy.linalg")
    return scipy_linalg.solve_triangular(matrices, right_sides, lower=not upper, unit_diagonal=unit_diagonal)


def _substitute(matrices: np.ndarray, right_sides: np.ndarray, upper: bool, unit_diagonal: bool) -> np.ndarray:
    """By BLAS for each matrix, or row by row for all of them at once if that takes fewer calls."""
    solution, size = right_sides.copy(), matrices.shape[-1]
    if not solution.size:
        return solution
    if math.prod(matrices.shape[:-2]) > 4 * size:
        for row in reversed(range(size)) if upper else range(size):
            known = slice(row + 1, None) if upper else slice(row)
            solution[..., row, :] -= (matrices[..., row, None, known] @ solution[..., known, :])[..., 0, :]
            if not unit_diagonal:
                solution[..., row, :] /= matrices[..., row, row, None]
        return solution
    from scipy.linalg import get_blas_funcs

    trsm = get_blas_funcs("trsm", dtype=solution.dtype)
    for index in np.ndindex(matrices.shape[:-2]):
        # BLAS is column-major, so it solves the transposed system, which spares a copy of each operand.
        matrix = matrices[index]
        flip = not matrix.flags.f_contiguous
        keywords = {"side": 1, "lower": upper == flip, "trans_a": not flip, "diag": unit_diagonal, "overwrite_b": True}
        solution[index] = trsm(1, matrix.T if flip else matrix, solution[index].T, **keywords).T
    return solution


# The system is the matrices and their right-hand sides, also matrices. As one operand they share a backward solve.
SOLVE_TRIANGULAR = Primitive("solve_triangular", _solve_triangular, FLOATING)
