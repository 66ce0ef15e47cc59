"""`make test-gpu`: builds, tests and times the GPU paths with this Python as it is, and prints a short report.

It installs nothing and needs no network. Without a CUDA device, it runs the same on the stand-in.

The tests cover conversions under a racing stream, the tape, both bridges under `jit` and `grad`, a translation and
graph capture. `benchmarks/bench_gpu.py` holds a conversion to twice the speed of `from_dlpack`.
"""

import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
OUTPUT = ROOT / "build" / "gpu"
DEADLINE = time.monotonic() + 570
STEP_SECONDS = 150  # so that one deadlock leaves time for the other steps
TOOLS = ["torch", "jax", "pytest", "hypothesis"]
# SciPy and scikit-learn each bring a whole array-api-compat, which machines made for GPUs often lack.
BUNDLED_COMPAT = {"scipy": ["_external", "_lib"], "sklearn": ["externals"]}
DESCRIBE_GPU = """
import sys, torch
from tests.gpu.machine import find_gpu
gpu = find_gpu() or sys.exit("torch has a GPU, but JAX has none; install its CUDA plugin")
print(f"GPU: {gpu.name}" + (f", CUDA {torch.version.cuda}" if gpu.is_real else ""))
"""


def version_of(name):
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def borrow_array_api_compat():
    """Copies a bundled one to where the steps will find it, and returns whether there was one."""
    for package, folders in BUNDLED_COMPAT.items():
        spec = importlib.util.find_spec(package)
        for folder in folders if spec else ():
            if (bundled := Path(spec.origin).parent / folder / "array_api_compat").is_dir():
                shutil.copytree(bundled, OUTPUT / "site" / bundled.name)
                print(f"array-api-compat is not installed; using the copy in {package}")
                return True
    return False


def unmet_requirements():
    if importlib.util.find_spec("packaging") is None:
        return ["packaging", "pytest"]
    from packaging.requirements import Requirement

    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    unmet = []
    for wanted in map(
        Requirement, [*settings["build-system"]["requires"], *settings["project"]["dependencies"], *TOOLS]
    ):
        found = version_of(wanted.name)
        if found is None and not (wanted.name == "array-api-compat" and borrow_array_api_compat()):
            unmet.append(str(wanted))
        elif found is not None and not wanted.specifier.contains(found, prereleases=True):
            print(f"{wanted.name} is {found}, and should be {wanted.specifier}; trying it all the same")
    return unmet


def run(title, *arguments, limit=STEP_SECONDS):
    """Whether the step passed, and what it printed, which also goes to the log."""
    seconds = max(1, min(limit, DEADLINE - time.monotonic()))
    command = [sys.executable, "-u", *arguments]
    try:
        finished = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=seconds)
        status, output = finished.returncode, finished.stdout
    except subprocess.TimeoutExpired as stopped:
        status, output = 1, (stopped.output or b"") + f"\nstopped after {seconds:.0f} s".encode()
    text = output.decode(errors="replace").strip() + (f"\nended by signal {-status}" if status < 0 else "")
    with open(OUTPUT / "log.txt", "a", encoding="utf-8") as log:
        log.write(f"==== {title}\n{text}\n")
    return status == 0, text


def tail(text, count):
    return "\n".join(text.splitlines()[-count:])


def choose_gpu():
    """Prints which GPU the steps will get. False if there is one, but the frameworks cannot both use it."""
    if not os.environ.get("TENSORFERRY_GPU") and not run("GPU", "-c", "import torch; torch.cuda.init()")[0]:
        print("torch finds NO CUDA DEVICE, so what follows says nothing about hardware.")
        os.environ["TENSORFERRY_GPU"] = "stand-in"
    is_usable, text = run("GPU", "-c", DESCRIBE_GPU)
    print(tail(text, 1 if is_usable else 10))
    return is_usable


def main():
    shutil.rmtree(OUTPUT, ignore_errors=True)
    (OUTPUT / "site").mkdir(parents=True)
    paths = [str(ROOT), os.environ.get("PYTHONPATH"), str(OUTPUT / "site")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX would leave torch a quarter of the memory
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ["COLUMNS"] = "200"  # the width at which pytest cuts its summary of a failure

    cupy = importlib.metadata.packages_distributions().get("cupy", [])[:1]
    versions = [f"{name} {version_of(name)}" for name in ("numpy", "torch", "jax", "Cython", *cupy)]
    print(f"Python {platform.python_version()} on {platform.platform()}\n{', '.join(versions)}")
    if unmet := unmet_requirements():
        print("Missing; install these, or put them on PYTHONPATH:", *[f"'{each}'" for each in unmet])
        return 2
    is_built, text = run("build", "setup.py", "--quiet", "build_ext", "--inplace", limit=480)
    if not is_built:
        print(f"The build failed:\n{tail(text, 15)}")
    if not is_built or not choose_gpu():
        return 2

    outcomes = []
    for file in sorted(Path(__file__).parent.glob("test_*.py")):  # a process each, since a fault may be a crash
        has_passed, text = run(file.name, "-m", "pytest", "-q", "--tb=short", "-o", "faulthandler_timeout=120", file)
        outcomes.append(has_passed)
        print(f"{file.stem.removeprefix('test_')}: {tail(text, 1)}")
        for line in re.findall(r"^(?:FAILED|ERROR) .*|^Fatal Python error.*|^Timeout \(.*", text, re.MULTILINE)[:10]:
            print("   ", line)
    has_run, text = run("benchmarks", "-m", "benchmarks.bench_gpu")
    is_untimed = has_run and os.environ.get("TENSORFERRY_GPU") == "stand-in"
    print("benchmarks: they run, but a stand-in's times mean nothing" if is_untimed else tail(text, 14))
    print(f"The whole output is in {(OUTPUT / 'log.txt').relative_to(ROOT)}.")
    return 0 if has_run and all(outcomes) else 1


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(main())
