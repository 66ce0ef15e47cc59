"""The array API's linear algebra extension. Each function takes a stack of matrices wherever it takes one."""

from numpy.linalg import LinAlgError

from tensor.ops.contractions import tensordot, vecdot
from tensor.ops.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, matrix_rank, pinv, qr, svd, svdvals
from tensor.ops.matrices import cross, det, diagonal, inv, matrix_power, outer, slogdet, solve, trace
from tensor.ops.norms import matrix_norm, vector_norm
from tensor.ops.products import matmul
from tensor.ops.shapes import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
