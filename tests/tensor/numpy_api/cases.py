"""NumPy expressions that between them reach every entry of the table, and the arrays that they name.

The tests compare each with NumPy's own: its values, dtypes and views on float, mixed, integer and complex operands, and
both modes of its derivative with finite differences.
"""

import itertools

import numpy as np
from scipy import special

SHAPES = {"c": (), "u": (3,), "v": (4,), "w": (4,), "m": (3, 4), "s": (3, 3), "t": (2, 3, 4)}
CONSTANTS = {
    "np": np,
    "la": np.linalg,
    "fft": np.fft,
    "special": special,
    "mask": np.array([True, False, True, True]),
    "counts": np.array([2, 0, 1, 3]),
    "gaps": np.array([[0, np.nan, 0, 0], [0, 0, 0, np.nan], [np.nan, 0, 0, 0]], np.float32),
}


def cases(text):
    return [case.strip() for line in text.splitlines() for case in line.split(";") if case.strip()]


def each(template, names):
    return [template.replace("F", name) for name in names.split()]


UFUNCS = [
    *each("np.F(v)", "abs acos asin asinh atan atanh cbrt ceil conj cos cosh deg2rad degrees exp exp2 expm1 fabs"),
    *each("np.F(v)", "floor isfinite isinf isnan log log10 log1p log2 logical_not modf negative positive rad2deg"),
    *each("np.F(v)", "radians reciprocal rint sign signbit sin sinh sqrt square tan tanh trunc"),
    *each("np.F(v, m)", "add atan2 copysign divide divmod equal float_power floor_divide fmax fmin fmod greater"),
    *each("np.F(v, m)", "greater_equal heaviside hypot less less_equal logaddexp logaddexp2 logical_and logical_or"),
    *each("np.F(v, m)", "logical_xor maximum minimum multiply not_equal pow remainder subtract vecdot"),
    *each("np.F.reduce(m)", "add multiply maximum minimum logical_and logical_or logaddexp"),
    *each("special.F(v)", "erf erfc erfinv gammaln digamma ndtr log_ndtr ndtri expit log_expit logit"),
    *each("special.F(v, m)", "xlogy xlog1py"),
    *(cases("np.matvec(m, v); np.vecmat(u, m)") if hasattr(np, "matvec") else []),
    *cases("""
    np.acosh(v + 1); np.matmul(m, v); np.ldexp(v, counts); np.vecdot(m, m, axis=0); np.fmod(-v, w); np.cbrt(-v)
    np.add(v, 2); np.multiply(2.5, v); np.add(v, np.float64(2)); np.add(v, counts); np.hypot(counts, v)
    np.add(v, [1, 2, 3, 4]); np.add(u, [c, c, 1.0]); np.add(v, 1j); np.add(v, True); np.less(v, 0.5)
    np.exp(v, dtype=np.complex128); np.fmax(np.add(m, gaps), v); np.fmin(v, np.add(m, gaps)); np.heaviside(v * 0, w)
    np.add(v, w, out=np.zeros_like(np.add(v, w))); np.divide(v, w * mask, out=np.ones_like(np.divide(v, w)), where=mask)
    np.add.reduce(t, axis=(0, 2), keepdims=True); np.add.accumulate(m); np.multiply.accumulate(m, axis=1)
    np.subtract.outer(u, m)
    """),
]
REDUCTIONS = [
    *each("np.F(t)", "sum prod max amax min amin ptp all any mean var std median average cumsum cumprod"),
    *each("np.F(t, 1)", "sum prod max min ptp all any mean var std median average cumsum cumprod argmax argmin"),
    *each("np.F(t, axis=(2, 0), keepdims=True)", "sum prod max min ptp all any mean var std median count_nonzero"),
    *each("np.F(m, 1, where=mask)", "sum prod all any mean var std"),
    *each("np.F(m, 0, np.complex128)", "sum prod mean cumsum cumprod"),
    *each("np.F(m, 1, initial=1, where=mask)", "sum prod max min"),
    *each("np.F(m + gaps, 1)", "nansum nanprod nanmean nanvar nanstd nanmax nanmin"),
    *each("np.F(c)", "sum max mean var std cumsum"),
    *cases("""
    np.std(m, 0, None, None, 1); np.var(m, correction=1); np.var(m, dtype=np.float64); np.max(m[:0], 0, initial=2)
    np.nanstd(m + gaps, ddof=1); np.average(m, 1, v); np.average(m, weights=m, returned=True)
    np.average(t, (2, 1), m.T, keepdims=True); np.average(m, 0, returned=True)
    np.cumulative_sum(m, axis=1, include_initial=True); np.cumulative_prod(v)
    np.quantile(m, 0.3); np.percentile(t, [10, 100], axis=1, keepdims=True)
    """),
]
SHAPE_CHANGES = [
    *each("np.F(t)", "ravel copy transpose flip flipud fliplr rot90 unstack matrix_transpose"),
    *each("np.F(c, v, m, t)", "atleast_1d atleast_2d atleast_3d broadcast_arrays"),
    *each("np.F([v, w])", "concatenate stack hstack vstack dstack column_stack block"),
    *each("np.F(t, [1])", "split array_split hsplit vsplit dsplit"),
    *each("np.F(m)", "zeros_like ones_like"),
    *cases("""
    np.reshape(t, (4, -1)); np.reshape(t, (4, 6), order="F"); np.reshape(m, 12, copy=True); np.ravel(m, "F")
    np.ravel(v[::2]); np.copy(m, "F"); np.transpose(t, (1, -1, 0)); np.swapaxes(t, 0, -1)
    np.moveaxis(t, [0, 1], [2, 0])
    np.rollaxis(t, 2); np.rollaxis(t, 0, 3); np.rollaxis(t, 0, -1); np.squeeze(t[:1, :1]); np.squeeze(t[:1, :1], 1)
    np.expand_dims(m, (0, -1)); np.broadcast_to(v, (2, 4)); np.meshgrid(u, v); np.meshgrid(u, v, sparse=True)
    np.flip(t, 1); np.rot90(t, -1, (2, 0)); np.rot90(m, 2); np.roll(m, 2); np.roll(m, (1, 2), (0, 1))
    np.roll(m, (1, 2), 1)
    np.repeat(m, 2); np.repeat(m, counts, 1); np.repeat(c, 2, 0); np.tile(m, 2); np.tile(v, (2, 1)); np.tile(v, 1)
    np.concatenate([m, s], 1); np.concatenate([v, counts, [1.0]]); np.concatenate([m, c], None); np.concatenate(m)
    np.concatenate([v, w], dtype=np.complex128); np.stack([c, 1.0]); np.hstack([m, s]); np.column_stack([u, m])
    np.append(m, c); np.block([[s, m], [u, v]]); np.split(v, 2); np.array_split(m, 3, axis=1); np.hsplit(v, 2)
    np.full_like(m, c); np.full_like(v, 2, np.int8, shape=(2,)); np.empty_like(m)[:0]; np.astype(v, np.complex128)
    np.linspace(c, 2, 5); np.logspace(c, 2, 3); np.logspace(0, 1, 3, base=c); np.linspace(v, w, 3, False, True, axis=1)
    np.array([c, 1.0], like=c); np.array(v, ndmin=2, like=v); np.asarray(v, like=v); np.full(2, c, like=c)
    np.zeros(2, like=c); np.ones(2, like=c); np.empty(0, like=c); np.eye(2, like=c); np.identity(2, like=c)
    np.arange(3, like=c); np.tri(2, like=c); np.asanyarray([v, w], like=v)
    """),
]
SELECTIONS = [
    *each("np.F(m)", "sort argsort diag diagonal diagflat tril triu"),
    *each("np.F(v, -1)", "diag diagflat tril triu"),
    *each("np.pad(m, (1, 5), 'F')", "constant edge reflect symmetric wrap"),
    *cases("""
    np.pad(m, [(1, 0), (0, 2)], constant_values=c)
    np.where(mask, v, m); np.where(v, 1, w); np.where(mask, v, counts); np.where(v, 1.0, 2)
    np.select([mask, ~mask], [v, 2])
    np.clip(v, 0.3, 0.6); np.clip(m, v, None); np.clip(v, max=np.float64(0.5)); np.clip(v, None, None)
    np.clip(1, v, w + 1)
    np.take(m, [5, 0, 5]); np.take(m, [[7], [-9]], 1, mode="wrap"); np.take(m, [7, -1], 0, mode="clip"); np.take(v, 1)
    np.take_along_axis(m, np.argsort(m), 1); np.compress(mask, m, 1); np.extract(mask, v); np.delete(m, [0, 2], 1)
    np.delete(m, 3); np.insert(m, 1, v, 0); np.insert(v, [0, 2], c); np.resize(u, (2, 4)); np.sort(m, None, "stable")
    np.lib.stride_tricks.sliding_window_view(m, 2, 1); np.diagonal(t, 1, 2, 0); np.searchsorted(np.sort(v), w, "right")
    np.choose(counts % 3, [v, m, 2]); np.nextafter(v, w)[:0]
    np.isin(v, v[:2]); np.isclose(v, w, atol=0.2); np.isclose(m + gaps, m + gaps, equal_nan=True)
    np.iscomplex(v); np.isreal(v); np.isposinf(v / mask); np.isneginf(-v / mask)
    """),
]
PRODUCTS = [
    *each("np.F(v, w)", "dot vdot inner outer kron linalg.outer linalg.vecdot linalg.matmul"),
    *each("la.F(s)", "det slogdet inv pinv qr svd svdvals eigh eigvalsh norm matrix_norm vector_norm matrix_rank"),
    *[
        f"np.{name}({pair}, {mode!r})"
        for name in ("convolve", "correlate")
        for pair in ("v, u", "w[:2], v")
        for mode in ("valid", "same", "full")
    ],
    *each("la.F(s)", "trace diagonal matrix_transpose"),
    *each("la.norm(m, F)", "1 -1 2 np.inf 'fro' 'nuc'"),
    *each(
        "fft.F(m)", "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn fftshift ifftshift"
    ),
    *cases("""
    np.dot(s, m); np.dot(s, t); np.dot(t, v); np.dot(v, 2.0); np.dot(counts, v); np.inner(t, m); np.inner(c, v)
    np.outer(m, u); np.kron(m, u); np.tensordot(t, m); np.tensordot(t, m, (1, 0)); la.tensordot(s, m, axes=1)
    np.cross(u, s); np.cross(m, m[::-1], axis=0); la.cross(u, s); np.trace(t); np.trace(t, 1, 1, 2)
    np.einsum("ij,j", m, v, optimize=True); np.einsum(t, [..., 0, 30], v, [30], [0, ...]); np.einsum(s, [1, 1])
    la.solve(s, u); la.solve(s, m); la.matrix_power(s, 3); la.multi_dot([u, s, m]); la.pinv(m, 1e-3); la.qr(m, "r")
    la.cholesky(s @ s.conj().T); la.eigvalsh(s, "U"); la.svd(m, False); la.svd(m.T, False); la.svd(m, compute_uv=False)
    la.cholesky(s); la.cholesky(s, upper=True); la.matrix_power(s, 1); la.matrix_power(s, -2)
    la.norm(t); la.norm(v, 3); la.norm(t, axis=1, keepdims=True); la.norm(t, 1, (2, 0), True); la.matrix_rank(m, 0.2)
    fft.fft(m, 5, 0, "ortho"); fft.fftn(t, (2, 2), (0, 2)); fft.fftshift(m, 1)
    """),
]
NUMERICS = [
    *each("np.F(m)", "real imag angle round around sinc nan_to_num diff gradient trapezoid cov corrcoef"),
    *cases("""
    np.round(v, 1); np.round(v * 100, -1); np.sinc(v / 50); np.angle(v + 1j, True); np.nan_to_num(m + gaps, nan=2)
    np.diff(m, 2, 0); np.diff(m, prepend=0, append=s); np.gradient(v, c)
    np.gradient(m, np.cumsum(v), axis=1, edge_order=2)
    np.trapezoid(m, v); np.trapezoid(m, dx=c, axis=0); np.polyval(u, m); np.polyval([1, 2], v)
    np.interp(m, np.sort(v), w); np.interp(v, [0.3, 0.6], [1, 2], -1, c); np.cov(v, w, bias=True)
    np.cov(m, rowvar=False); np.polyval([], v); np.angle(v > 0.5)
    np.apply_along_axis(lambda line: np.outer(line, line[:2]), 1, t)
    """),
]
METHODS = [
    *each(
        "m.F()", "all any argmax argmin argsort conj conjugate copy cumprod cumsum diagonal flatten prod ravel round"
    ),
    *each("m.F()", "squeeze std trace transpose var"),
    *cases("""
    m.clip(0.3, 0.6); m.clip(min=0.5); m.dot(v); m.repeat(2, 0); t.swapaxes(0, 2); m.take([1], axis=1); m.std(1, ddof=1)
    t.transpose(1, 0, 2); t.transpose((2, 0, 1)); m.flatten("F"); m.reshape(4, 3, order="F"); m.T.copy().ravel(); v.T
    c.T
    m.real; m.imag; m.sum(1, np.complex128); m.sum(initial=1); m.mean(1, where=mask); m.max(0, None, True)
    m.min(initial=0)
    """),
]
FORMS = [
    *each("np.F(s)", "shape ndim size iscomplexobj isrealobj tril_indices_from triu_indices_from diag_indices_from"),
    *cases("np.result_type(v, 1.0) == np.float32; np.can_cast(v, np.float32); np.common_type(v) is np.float32"),
]
TRACEABLE = UFUNCS + REDUCTIONS + SHAPE_CHANGES + SELECTIONS + PRODUCTS + NUMERICS + METHODS + FORMS

NEED_VALUES = [
    *each("np.F(m)", "where nonzero flatnonzero argwhere nanargmax nanargmin lexsort real_if_close unique"),
    *each("len(np.F(v))", "array2string array_repr array_str"),
    *each("np.F(v, w)", "allclose array_equal array_equiv"),
    *each("np.F(np.sort(v))[:1]", "unique_counts unique_inverse unique_all"),
    *cases("""
    np.sort(np.unique_values(v)); np.unique(m, True, True, True, 1); np.partition(m, 1); np.argpartition(v, 1)
    m.nonzero()
    np.ravel_multi_index([np.argsort(u), np.argsort(u)], s.shape)
    np.digitize(v, [0.3, 0.6]); np.unravel_index(np.argmax(m), m.shape)
    la.eig(s); la.eigvals(s); la.eig(s + s.T); la.lstsq(m.T, v); la.lstsq(m, s)
    la.eigh(s, "U")
    """),
]
ALL = TRACEABLE + NEED_VALUES


def names_in(case):
    return [name for name in SHAPES if name in compile(case, "<case>", "eval").co_names]


def as_function(case):
    """A function of the arrays that `names_in` lists."""
    return eval(f"lambda {', '.join(names_in(case))}: {case}", dict(CONSTANTS))


def array_named(name, dtype="float64", seed=0):
    """Floats between 0.1 and 0.9, or small positive integers. The square matrix has a heavy diagonal."""
    rng, dtype = np.random.default_rng([seed, ord(name)]), np.dtype(dtype)
    values = rng.uniform(0.1, 0.9, SHAPES[name]) + (2 * np.eye(3) if name == "s" else 0)
    if dtype.kind == "c":
        values = values + 1j * rng.uniform(0.1, 0.9, SHAPES[name])
    return np.array(values * 10 if dtype.kind == "i" else values, dtype)


def arrays_for(case, dtypes=("float64",), seed=0):
    """The arguments of `as_function(case)`, which take the dtypes in turn."""
    return [array_named(name, dtype, seed) for name, dtype in zip(names_in(case), itertools.cycle(dtypes))]
