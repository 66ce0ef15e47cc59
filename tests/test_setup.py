"""The guards of setup.py, which runs here with a compiler that does nothing."""

import re
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from tests.isolation import ROOT

pytestmark = pytest.mark.base_only

BUILD = """
import runpy, sys, setuptools.command.build_ext as command
command.build_ext.build_extension = lambda self, extension: print(f"{extension.name} {extension.extra_compile_args}")
command.build_ext.copy_extensions_to_source = lambda self: None
sys.argv[0] = "setup.py"
runpy.run_path("setup.py", run_name="__main__")
"""
WITHOUT_CYTHON = """
import Cython.Build
def cythonize(extensions, **options):
    for extension in extensions:
        extension.sources, extension.extra_compile_args = [], ["-fits-own"]
    return extensions
Cython.Build.cythonize = cythonize
"""


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "tensor").mkdir()
    for name in ("setup.py", "tensor/built.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ("__init__.py", "compiled.py", "compiled.pxd", "plain.py"):
        (tmp_path / "tensor" / name).touch()
    return tmp_path


def build(checkout, *options, prelude="", cython=WITHOUT_CYTHON):
    command = [sys.executable, "-c", prelude + cython + BUILD, "build_ext", *options]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True)


@pytest.mark.parametrize(("option", "folder"), [("--inplace", "tensor"), ("--build-lib=lib", "lib/tensor")])
def test_the_extension_of_a_module_that_is_no_longer_compiled_is_removed(checkout, option, folder):
    (checkout / folder).mkdir(parents=True, exist_ok=True)
    wanted, orphan = [checkout / folder / (name + EXTENSION_SUFFIXES[0]) for name in ("compiled", "plain")]
    wanted.touch()
    orphan.touch()
    finished = build(checkout, option)
    assert finished.returncode == 0, finished.stderr
    assert wanted.exists() and not orphan.exists()


def test_the_build_stops_if_the_patch_no_longer_applies(checkout):
    prelude = "from Cython.Compiler.Code import UtilityCode\n"
    prelude += "UtilityCode.load_cached('ListCompAppendAndDecref', 'Optimize.c').impl = ''"
    assert "update or delete patch_cython" in build(checkout, prelude=prelude).stderr


def test_the_patch_holds_where_cython_s_workers_are_not_forked(checkout):
    (checkout / "tensor/compiled.py").write_text("def negated(items): return [-item for item in items]")
    finished = build(checkout, cython="import multiprocessing; multiprocessing.set_start_method('spawn')")
    assert finished.returncode == 0, finished.stderr
    (generated,) = checkout.glob("build/*/tensor/compiled.c")
    assert generated.read_text().count("PyList_Append(list, x);\n    if (!result) Py_DECREF(x);") == 2


def test_only_gcc_and_clang_get_our_flags(checkout):
    assert re.search(r"tensor.compiled \['-O2', .*'-fits-own'\]", build(checkout, "--compiler=unix").stdout)
    assert "tensor.compiled []" in build(checkout, "--compiler=msvc").stdout


def test_a_32_bit_python_is_refused(checkout):
    assert "needs a 64-bit Python" in build(checkout, prelude="import sys, numpy; sys.maxsize = 2**31 - 1").stderr
