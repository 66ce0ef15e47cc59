"""The process stays as we found it, and we work in it as it is."""

import importlib.util

import numpy as np
import pytest
import torch
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import interop
import tensor as xp
from tensor.host.workers import thread_count
from tests.isolation import run_isolated


def test_workers_compute_in_the_callers_floating_point_mode():
    tiny = np.full(1 << 22, 1e-40, np.float32)
    for flushes in (True, False, True, False):  # the workers started in one of these, and must follow the other too
        torch.set_flush_denormal(flushes)
        try:
            results = [interop.to_numpy(tiny, dtype="float64") for _ in range(3)]
        finally:
            torch.set_flush_denormal(False)
        assert {np.count_nonzero(result) for result in results} == {0 if flushes else tiny.size}


@pytest.mark.skipif(not importlib.util.find_spec("gevent"), reason="needs gevent")
def test_workers_run_under_gevent():
    program = """
        import gevent.monkey, signal
        gevent.monkey.patch_all()
        signal.alarm(60)
        import tensor as xp
        square = xp.ones((700, 700))
        jobs = [gevent.spawn(lambda: float(xp.sum(square @ (square + 1)))) for _ in range(2)]
        print([job.get() == 2 * 700**3 for job in jobs])
    """
    assert run_isolated(program, OMP_NUM_THREADS="2") == "[True, True]"


@pytest.mark.skipif(thread_count() < 2, reason="with one thread BLAS is left alone")
@pytest.mark.parametrize("count", [1, 2], ids=["taking over", "handing back"])
@pytest.mark.parametrize("is_late", [False, True], ids=["before", "after"])
def test_an_interruption_leaves_blas_its_threads(monkeypatch, count, is_late):
    square = xp.ones((300, 300))
    set_num_threads, pending = OpenBLASController.set_num_threads, [KeyboardInterrupt]

    def interrupted(library, asked):
        if is_late or asked != count or not pending:
            set_num_threads(library, asked)
        if asked == count and pending:
            raise pending.pop()

    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        monkeypatch.setattr(OpenBLASController, "set_num_threads", interrupted)
        with pytest.raises(KeyboardInterrupt):
            square @ square
        assert threadpool_info() == before


def test_a_self_check_that_raises_leaves_the_public_calls():
    program = """
        import jax, jaxlib._jax, numpy, torch, interop
        from tensor.exchange.frameworks.registry import framework_named
        from unittest import mock

        with mock.patch.object(torch._C, "_dispatch_keys", side_effect=ZeroDivisionError):
            assert not framework_named("torch").uses_internals
        with mock.patch.object(jaxlib._jax, "dlpack_managed_tensor_to_buffer", side_effect=ZeroDivisionError):
            assert not framework_named("jax").uses_internals
        print(interop.to_torch(interop.to_jax(torch.arange(3.0))).tolist())
    """
    assert run_isolated(program) == "[0.0, 1.0, 2.0]"
