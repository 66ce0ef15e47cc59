"""Derivatives of `tensor.special`, in forms that keep their digits in the tails."""

import math

from autodiff.rules.table import define_elementwise
from tensor.engine.array import Tensor
from tensor.engine.promotion import is_complex
from tensor.ops import special
from tensor.ops.elementwise import CLIP_BETWEEN, exp
from tensor.ops.searching import WHERE
from tensor.ops.special import NORMAL_TAIL, SQRT_TAU

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at zero
_FAR = 1e18  # every curve here is flat beyond it, and float32 holds its square


def _finite(x: Tensor) -> Tensor:
    """Keeps the next derivative from multiplying an infinity by zero."""
    return x if is_complex(x.dtype) else CLIP_BETWEEN(x, -_FAR, _FAR)


def _bell(x: Tensor, rate: float) -> Tensor:
    x = _finite(x)
    return exp(x * -rate * x)


def _log_ndtr_curvature(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    """`-out * (x + out)`. On the far left that sum would cancel, so it comes from a continued fraction."""
    if is_complex(x.dtype):
        return -out * (x + out) * g
    x = _finite(x)
    is_far = x < -NORMAL_TAIL
    distance, near = WHERE(is_far, -x, NORMAL_TAIL), WHERE(is_far, 0, out)
    excess = special.hazard_excess(distance)
    return -WHERE(is_far, (distance + excess) * excess, near * (x + near)) * g


define_elementwise(special.ERF, lambda g, x: _bell(x, 1) * _ERF_SLOPE * g)
define_elementwise(special.ERFC, lambda g, x: _bell(x, 1) * -_ERF_SLOPE * g)
define_elementwise(special.ERFINV, lambda g, out: exp(out * out) / _ERF_SLOPE * g)
define_elementwise(special.NDTR, lambda g, x: _bell(x, 0.5) / SQRT_TAU * g)
define_elementwise(special.NDTRI, lambda g, out: exp(out * out * 0.5) * SQRT_TAU * g)
define_elementwise(special.LOG_NDTR, lambda g, x: special.LOG_NDTR_SLOPE(x) * g)
define_elementwise(special.LOG_NDTR_SLOPE, _log_ndtr_curvature)
define_elementwise(special.GAMMALN, lambda g, x: special.DIGAMMA(x) * g)
define_elementwise(special.DIGAMMA, lambda g, x: special.polygamma(1, x) * g)
define_elementwise(special.POLYGAMMA, None, lambda g, n, x: special.POLYGAMMA(n + 1, x) * g)
define_elementwise(special.EXPIT, lambda g, x, out: special.EXPIT(-x) * out * g)
define_elementwise(special.LOGIT, lambda g, x: g / ((1 - x) * x))
