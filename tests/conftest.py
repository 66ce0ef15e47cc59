import gc
import os
from importlib.metadata import version

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def release_of(package):
    return tuple(int(part) for part in version(package).split(".")[:2])


# Idle threads would spin, on the core that the other test process needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# XLA compiles three times as fast with these, which change only how it makes machine code. JAX 0.12 has dropped the
# first flag, so the newest version set tests XLA as users have it.
if release_of("jaxlib") < (0, 11):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1")
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # importing the frameworks makes a million objects, and hardly any garbage
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.fixture(scope="module", autouse=True)
def older_objects_frozen():
    """Each `gc.collect()` would otherwise walk all that the imports and the earlier tests have left, for a second."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        package, wanted = marker.args
        if release_of(package) < tuple(map(int, wanted.split("."))):
            pytest.skip(f"needs {package} {wanted}")
