"""Runs the GPU's tests and benchmarks where there is no GPU, in a process of their own."""

from tests.isolation import run_python

PROGRAM = """
import sys, pytest
status = pytest.main(["-q", "-o", "pythonpath=", "--tb=short", "-p", "no:cacheprovider", "tests/gpu"])
from benchmarks import bench_gpu
bench_gpu.main()
sys.exit(status)
"""


def test_the_gpu_suite_passes_on_the_stand_in():
    finished = run_python("-c", PROGRAM, TENSORFERRY_GPU="stand-in")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert " passed" in finished.stdout
    assert "Exception ignored" not in finished.stderr
