"""What Linux can check of other platforms."""

import os
import sysconfig

import pytest

import interop
from interop.testing import check_producer
from tests.isolation import run_isolated, run_python


def test_large_ops_and_gradients_need_nothing_that_windows_lacks():
    program = """
        import mmap, os, random, sys, threading  # the standard library decides by the real platform
        import concurrent.futures.thread, logging, numpy as np, subprocess, threadpoolctl
        for module, prefixes in [(os, ("fork", "register_at_fork", "sched_")), (mmap, ("MADV_", "PROT_", "MAP_"))]:
            for name in [name for name in vars(module) if name.startswith(prefixes)]:
                delattr(module, name)
        sys.modules.update(resource=None, fcntl=None)
        import autodiff, interop, tensor as xp
        x = interop.to_tensor(np.ones((800, 800)))
        print(float(autodiff.grad(lambda x: xp.sum(x @ x))(x)[0, 0]))
    """
    assert run_isolated(program) == "1600.0"


def test_without_fork_the_kit_says_how_to_run(monkeypatch):
    monkeypatch.delattr(os, "fork", raising=False)
    with pytest.raises(NotImplementedError, match="pass isolate=False"):
        check_producer(interop.to_tensor, only="values")


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free-threaded Python")
def test_free_threaded_python_keeps_the_gil_or_is_refused():
    assert run_isolated("import sys, tensor; print(sys._is_gil_enabled())") == "True"
    assert "needs the GIL" in run_python("-X", "gil=0", "-c", "import tensor").stderr
