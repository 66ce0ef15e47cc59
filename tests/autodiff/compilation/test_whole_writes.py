"""XLA aborts the process if it has to reverse a scatter to the whole of an array, so no trace may contain one."""

from tests.isolation import run_isolated

XLA_DEFAULTS = {"XLA_FLAGS": "", "JAX_DISABLE_MOST_OPTIMIZATIONS": "0"}


def test_under_jit():
    program = """
        import numpy as np
        import interop
        import tensor as xp
        from autodiff import grad, hessian, jit

        x = np.arange(6.0).reshape(2, 3)
        for index in [np.s_[:], np.s_[...], (), np.s_[0:2, -9:9], np.s_[None, :, ..., None]]:

            def read(x):
                return xp.sum(xp.sin(xp.flip(x)[index]))

            def write(x):
                y = xp.zeros_like(x)
                y[index] = x[0, 1]
                y[index] += x[index]
                return xp.flip(y)

            np.testing.assert_allclose(jit(grad(read))(x), np.cos(x))
            np.testing.assert_allclose(jit(write)(x), np.flip(x) + 1)

        curvature = hessian(lambda a, v: np.sum(np.sin(np.convolve(a, v)) ** 2), argnums=(0, 1))
        a, v = np.linspace(-1, 2, 5), np.array([0.3, -0.8])
        print(interop.compare(jit(curvature)(a, v), curvature(a, v)).close)
    """
    assert run_isolated(program, **XLA_DEFAULTS) == "True"


def test_in_a_translation():
    program = """
        import torch
        from tests.interop.modules.translate.comparing import assert_function_agrees

        assert_function_agrees(lambda x: torch.slice_scatter(torch.zeros(5), x.sin()).flip(0), torch.arange(5.0))
    """
    run_isolated(program, **XLA_DEFAULTS)
