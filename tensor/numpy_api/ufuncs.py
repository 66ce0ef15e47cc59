"""What each ufunc computes, on Tensors that are already in the dtypes of NumPy's loop."""

import math
import sys
from typing import Any

import numpy as np

from tensor.engine.array import Tensor
from tensor.numpy_api.table import UFUNCS, Function
from tensor.ops import elementwise as ops
from tensor.ops import special
from tensor.ops.data_types import astype
from tensor.ops.linear_algebra import matmul, vecdot
from tensor.ops.operands import in_working_precision
from tensor.ops.searching import WHERE

_LN2 = math.log(2)
_SCIPYS = frozenset(special.__all__)


def _fmod(x1: Tensor, x2: Tensor) -> Tensor:
    if x1.dtype.kind != "real floating":
        left = x1 % x2
        return WHERE((left != 0) & ((x1 < 0) != (x2 < 0)), left - x2, left)
    is_negative = ops.signbit(x1)  # not `abs`, whose slope at zero is zero
    left = WHERE(is_negative, -x1, x1) % abs(x2)
    return WHERE(is_negative, -left, left)


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = ops.trunc(x)
    return WHERE(ops.isinf(x), 0, x - whole), whole


def _ldexp(x: Tensor, exponents: Tensor) -> Tensor:
    """In three steps, since the power of two alone may overflow where the product does not."""
    exponents = astype(ops.clip(exponents, -3000, 3000), "float64")
    third = ops.trunc(exponents / 3)
    return astype(x, "float64") * 2.0**third * 2.0**third * 2.0 ** (exponents - 2 * third)


def _logaddexp2(x1: Tensor, x2: Tensor) -> Tensor:
    return ops.logaddexp(in_working_precision(x1) * _LN2, in_working_precision(x2) * _LN2) / _LN2


def _cbrt(x: Tensor) -> Tensor:
    return ops.copysign(abs(astype(x, "float64")) ** (1 / 3), x)


UFUNCS.update(
    {ufunc: getattr(ops, name) for name in ops.__all__ if isinstance(ufunc := getattr(np, name, None), np.ufunc)}
)
UFUNCS.update(
    {
        np.cbrt: _cbrt,
        np.deg2rad: lambda x: x * (math.pi / 180),
        np.radians: lambda x: x * (math.pi / 180),
        np.rad2deg: lambda x: x * (180 / math.pi),
        np.degrees: lambda x: x * (180 / math.pi),
        np.divmod: lambda x1, x2: (x1 // x2, x1 % x2),
        np.exp2: lambda x: 2.0**x,
        np.fabs: ops.abs,
        np.float_power: ops.pow,
        np.fmax: lambda x1, x2: WHERE(ops.isnan(x1), x2, WHERE(ops.isnan(x2), x1, ops.maximum(x1, x2))),
        np.fmin: lambda x1, x2: WHERE(ops.isnan(x1), x2, WHERE(ops.isnan(x2), x1, ops.minimum(x1, x2))),
        np.fmod: _fmod,
        np.heaviside: lambda x1, x2: WHERE(x1 == 0, x2, (ops.sign(x1) + 1) / 2),
        np.ldexp: _ldexp,
        np.logaddexp2: _logaddexp2,
        np.matmul: matmul,
        np.modf: _modf,
        np.rint: ops.round,
        np.vecdot: vecdot,
    }
)
if hasattr(np, "matvec"):  # NumPy 2.2
    UFUNCS[np.matvec] = lambda x1, x2: matmul(x1, x2[..., None])[..., 0]
    UFUNCS[np.vecmat] = lambda x1, x2: matmul(ops.conj(x1)[..., None, :], x2)[..., 0, :]


def implementation_of(ufunc: Any) -> Function | None:
    """SciPy's ufuncs join the table when they are first met, which spares others its import."""
    name = ufunc.__name__
    if name in _SCIPYS and getattr(sys.modules.get("scipy.special._ufuncs"), name, None) is ufunc:
        UFUNCS[ufunc] = getattr(special, name)
    return UFUNCS.get(ufunc)
