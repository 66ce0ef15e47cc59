"""Each entry gives NumPy's values, dtypes and views, and the derivatives of NumPy's own function."""

import contextlib
import re
import warnings

import numpy as np
import pytest

import autodiff
import interop
import tensor as xp
from tensor.engine.recording import Recorder, thread_state
from tensor.numpy_api.calls import FUNCTIONS
from tensor.numpy_api.ufuncs import UFUNCS
from tests.tensor.numpy_api import cases
from tests.tensor.numpy_api.cases import arrays_for, as_function

TESTED_ELSEWHERE = """bitwise_and bitwise_or bitwise_xor invert left_shift right_shift copyto fill_diagonal
put_along_axis save savetxt savez savez_compressed"""


class FollowsEverything(Recorder):
    """Unlike a tape it follows integers, as a trace does."""

    def tracks(self, key):
        return True

    def record(self, primitive, arguments, result):
        for part in result if type(result) is tuple else (result,):
            part._key = object()


@contextlib.contextmanager
def followed(arrays):
    recorder, tensors = FollowsEverything(), [xp.asarray(array) for array in arrays]
    for x in tensors:
        x._key = object()
    thread_state().start(recorder, False)
    try:
        yield tensors
    finally:
        thread_state().stop(recorder)


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, (tuple, list)) else [result]


def in_numpy(case, arrays):
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        return eval(
            case.replace("like=", "like=None and "),
            {**cases.CONSTANTS, **dict(zip(cases.names_in(case), arrays, strict=True))},
        )


def assert_same(result, expected, note, tolerance=1e-12):
    assert isinstance(result, list) == isinstance(expected, list), note
    for ours, theirs in zip(leaves(result), leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), note
        digits = max(tolerance, 100 * np.finfo(ours.dtype).eps if ours.dtype.kind in "fc" else 0)
        np.testing.assert_allclose(ours, theirs, digits, digits, err_msg=note)


@pytest.mark.parametrize("case", cases.ALL)
def test_values_dtypes_and_views(case):
    for dtypes in ("float64", "float32", "float32 float64", "float32 int64", "int16", "complex128"):
        arrays = arrays_for(case, dtypes.split())
        try:
            expected = in_numpy(case, arrays)
        except (TypeError, ValueError, np.exceptions.ComplexWarning):
            assert dtypes != "float64"
            continue
        try:
            with followed(arrays) as tensors:
                result = as_function(case)(*tensors)
        except TypeError as error:
            if dtypes == "complex128" and "no order" in str(error):
                continue
            raise
        assert_same(result, expected, dtypes, 1e-5 if "32" in dtypes or "16" in dtypes else 1e-12)
        for ours, theirs in zip(leaves(result), leaves(expected), strict=True):
            if type(ours) is xp.Tensor:
                assert ours._is_scalar == (not isinstance(theirs, np.ndarray)), dtypes
            if (
                dtypes == "float64"
                and isinstance(theirs, np.ndarray)
                and "broadcast" not in case
                and theirs.flags.writeable
            ):
                assert [np.shares_memory(ours, x) for x in arrays] == [np.shares_memory(theirs, x) for x in arrays]


@pytest.mark.parametrize(
    "case", [*cases.each("la.F(s)", "det inv norm eigh svd qr"), "np.clip(v, 0.3, 0.6)", "v.clip(w)", "np.gradient(v)"]
)
def test_bfloat16_widens_where_numpy_has_no_loop_for_it(case):
    arrays = arrays_for(case, [xp.bfloat16.dtype])
    with followed(arrays) as tensors:
        result = as_function(case)(*tensors)
    assert_same(result, in_numpy(case, arrays), case, 1e-2)


def weighted_sum(result):
    """A real number that depends on each finite float in a result."""
    total = 0.0
    for leaf in leaves(result):
        if hasattr(leaf, "dtype") and np.dtype(leaf.dtype).kind in "fc":
            weights = np.cos(np.arange(1.0, leaf.size + 1)).reshape(leaf.shape)
            total = total + (leaf.real * weights + leaf.imag * weights**2).sum()
    return total


@pytest.mark.parametrize("case", cases.ALL)
def test_derivatives_in_both_modes(case):
    function = as_function(case)
    for dtype in ("float64", "complex128"):
        arrays, directions = arrays_for(case, [dtype]), arrays_for(case, [dtype], seed=1)

        def moved(step, arrays=arrays, directions=directions):
            return weighted_sum(
                in_numpy(case, [np.array(x + step * d) for x, d in zip(arrays, directions, strict=True)])
            )

        def loss(*tensors):
            return xp.asarray(weighted_sum(function(*tensors)))

        try:
            expected = (moved(1e-6) - moved(-1e-6)) / 2e-6
            gradients = autodiff.grad(loss, range(len(arrays)))(*arrays)
        except (TypeError, ValueError, np.exceptions.ComplexWarning):
            if dtype == "float64":
                raise
            continue  # the test above tells which functions must take complex numbers
        backward = sum(np.vdot(interop.to_numpy(g), d).real for g, d in zip(gradients, directions, strict=True))
        forward = autodiff.jvp(loss, arrays, directions)[1].item()
        assert (backward, forward) == pytest.approx((expected, expected), rel=1e-5, abs=1e-6), dtype


@pytest.mark.parametrize("first", range(0, len(cases.TRACEABLE), 100))
def test_under_jit(first):
    """Many cases share a trace, which is not compiled: the catalogue of ops checks XLA's values."""
    chosen = cases.TRACEABLE[first : first + 100]

    def run(tensors):
        for case in chosen:
            arrays = arrays_for(case)
            result = as_function(case)(*[tensors[name] for name in cases.names_in(case)])
            for ours, theirs in zip(leaves(result), leaves(in_numpy(case, arrays)), strict=True):
                assert np.shape(ours) == np.shape(theirs) and np.result_type(ours) == np.result_type(theirs), case
        return tensors["c"]

    autodiff.jit(run)({name: cases.array_named(name) for name in cases.SHAPES})


def test_the_cases_reach_the_whole_table():
    paths = {path for case in cases.ALL for path in re.findall(r"\b(?:np|la|fft|special)(?:\.\w+)+", case)}
    reached = {eval(path, dict(cases.CONSTANTS)) for path in paths}
    assert {function.__name__ for function in {*FUNCTIONS, *UFUNCS} - reached} == set(TESTED_ELSEWHERE.split())


@pytest.mark.parametrize("case", [case for case in cases.TRACEABLE if case not in cases.FORMS])
def test_under_vmap(case):
    rows = [arrays_for(case, seed=seed) for seed in range(2)]
    result = autodiff.vmap(as_function(case))(*map(np.stack, zip(*rows, strict=True)))
    for number, arrays in enumerate(rows):
        assert_same([leaf[number] for leaf in leaves(result)], leaves(in_numpy(case, arrays)), case)
