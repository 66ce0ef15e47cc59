"""A user's program: `python user_program.py [EXTRA ...]`, given the extras that are installed.

What stands on those must work, and all else must name its extra. It runs in fresh environments, so it needs no pytest.
"""

import importlib
import pickle
import sys

import numpy as np

import autodiff
import interop
import tensor as xp

VALUES = np.array([[1.0, 2.0], [3.0, 4.0]], np.float32)


def check_core():
    x = interop.to_tensor(VALUES)
    assert interop.shares_memory(interop.to_numpy({"x": x})["x"], VALUES)
    assert interop.explain({"x": VALUES}, to="tensor").zero_copy
    assert "shared" in str(interop.explain(x, to="numpy"))
    assert pickle.loads(pickle.dumps(xp.astype(x, "bfloat16"))).tolist() == VALUES.tolist()
    assert autodiff.grad(lambda x: xp.sum(x @ x))(x).tolist() == [[7, 11], [9, 13]]
    assert autodiff.gradcheck(lambda x: xp.nn.gelu(xp.linalg.solve(x, x.T)), x)
    assert interop.tensor_function(xp.sum)(VALUES) == 10

    # Large ops take NumPy's inner loops and BLAS to our threads, which is where another NumPy could differ.
    large = np.random.default_rng(0).random((700, 700))
    for name in ("add", "maximum", "matmul"):
        assert np.allclose(getattr(xp, name)(large, large.T), getattr(np, name)(large, large.T))
    for name in ("exp", "sum", "max", "var", "sort"):
        assert np.allclose(getattr(xp, name)(large), getattr(np, name)(large))


def uses_of_a_framework(name):
    """Every way into a framework, each of which gives back VALUES."""
    convert, bridge = getattr(interop, f"to_{name}"), getattr(interop, f"{name}_function")

    def explained():
        (row,) = interop.explain(VALUES, to=name)
        return VALUES.reshape(row.shape)

    yield explained
    yield lambda: convert(VALUES)
    yield lambda: convert({"x": VALUES})["x"]
    yield lambda: bridge(lambda x: x + 0)(VALUES)
    yield lambda: autodiff.grad(lambda x: bridge(lambda x: (x * x / 2).sum())(x))(VALUES)
    if name == "jax":
        yield lambda: autodiff.jit(lambda x: x + 0)(VALUES)


def check_the_kit():
    kit = importlib.import_module("interop.testing")
    assert kit.check_producer(interop.to_tensor, only="values", max_examples=2).passed
    return VALUES


def an_array_from_the_kit(name):
    from hypothesis import find

    kit = importlib.import_module("interop.testing")
    array = find(kit.arrays(name), lambda array: True)
    assert type(array).__module__.startswith(name)
    return VALUES


def check(use, extra, is_installed):
    try:
        result = use()
    except ModuleNotFoundError as error:
        if is_installed or f'"{extra}" extra with: pip install' not in str(error):
            raise
    else:
        assert is_installed, f"{use} ran without {extra}"
        assert interop.to_numpy(result).tolist() == VALUES.tolist()


if __name__ == "__main__":
    installed = sys.argv[1:]
    check_core()
    check(check_the_kit, "testing", "testing" in installed)
    for framework in ("torch", "jax"):
        for use in uses_of_a_framework(framework):
            check(use, framework, framework in installed)
        if "testing" in installed:
            check(lambda framework=framework: an_array_from_the_kit(framework), framework, framework in installed)
