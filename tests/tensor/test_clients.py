"""Libraries that are written against the array API give on Tensors what they give on ndarrays."""

import einops
import einops.array_api
import numpy as np
import pytest

import autodiff
import interop
import tensor as xp
from tests.isolation import run_isolated


def test_einops():
    values = np.arange(24.0).reshape(2, 3, 4)
    x = xp.asarray(values)
    for name, arguments, lengths in [
        ("rearrange", ("b h (w c) -> (b c) w h",), {"c": 2}),
        ("reduce", ("b h w -> w b", "mean"), {}),
        ("reduce", ("b h (w 2) -> b w", "max"), {}),
        ("repeat", ("b h w -> b (r h) w",), {"r": 2}),
    ]:
        result = getattr(einops.array_api, name)(x, *arguments, **lengths)
        np.testing.assert_array_equal(interop.to_numpy(result), getattr(einops, name)(values, *arguments, **lengths))
    packed, shapes = einops.array_api.pack([x, x[:, 0]], "b *")
    assert einops.array_api.unpack(packed, shapes, "b *")[1].tolist() == values[:, 0].tolist()
    gradient = autodiff.grad(lambda x: einops.array_api.reduce(x, "b h w ->", "mean"))(x)
    np.testing.assert_allclose(interop.to_numpy(gradient), 1 / 24)


# SciPy reads its switch when it is imported, so these need a process of their own.
CLIENTS = """
import numpy as np
import sklearn
from scipy import cluster, fft, integrate, signal, special, stats
from sklearn import decomposition, discriminant_analysis, linear_model, metrics, preprocessing

import autodiff, interop, tensor

sklearn.set_config(array_api_dispatch=True)
rng = np.random.default_rng(0)
samples, labels = rng.normal(size=(30, 4)), rng.integers(0, 3, 30)
calls = {
    "softmax": lambda x, y: special.softmax(x, axis=1),
    "logsumexp": lambda x, y: special.logsumexp(x, axis=0),
    "erf": lambda x, y: special.erf(x),
    "rfft": lambda x, y: fft.rfft(x, axis=0),
    "zscore": lambda x, y: stats.zscore(x),
    "skew": lambda x, y: stats.skew(x),
    "ttest_ind": lambda x, y: stats.ttest_ind(x, x * x).pvalue,
    "pearsonr": lambda x, y: stats.pearsonr(x[:, 0], x[:, 1]).statistic,
    "trapezoid": lambda x, y: integrate.trapezoid(x, axis=0),
    "fftconvolve": lambda x, y: signal.fftconvolve(x, x[:3, :2]),
    "whiten": lambda x, y: cluster.vq.whiten(x),
    "PCA": lambda x, y: decomposition.PCA(2, svd_solver="full").fit_transform(x),
    "LDA": lambda x, y: discriminant_analysis.LinearDiscriminantAnalysis().fit(x, y).predict_proba(x),
    "Ridge": lambda x, y: linear_model.Ridge(solver="svd").fit(x[:, 1:], x[:, 0]).predict(x[:, 1:]),
    "MinMaxScaler": lambda x, y: preprocessing.MinMaxScaler().fit_transform(x),
    "StandardScaler": lambda x, y: preprocessing.StandardScaler().fit_transform(x),
    "cosine_similarity": lambda x, y: metrics.pairwise.cosine_similarity(x),
    "r2_score": lambda x, y: metrics.r2_score(x, x * 0.9, multioutput="raw_values"),
}
for name, call in calls.items():
    result = call(tensor.asarray(samples), tensor.asarray(labels))
    assert isinstance(result, tensor.Tensor), name
    np.testing.assert_allclose(interop.to_numpy(result), call(samples, labels), atol=1e-9, err_msg=name)

gradient = autodiff.grad(special.logsumexp)(samples[0])
np.testing.assert_allclose(interop.to_numpy(gradient), special.softmax(samples[0]))
print("checked", len(calls))
"""


@pytest.mark.needs("scipy", "1.17")  # an older one turns some of these arguments into ndarrays
def test_scipy_and_scikit_learn():
    assert "checked 18" in run_isolated(CLIENTS, SCIPY_ARRAY_API="1")
