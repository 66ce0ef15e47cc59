"""The contracts of `lint-imports` fail for each way in which one module can depend on another."""

import subprocess
import sys

import pytest

from tests.isolation import ROOT

pytestmark = pytest.mark.base_only

CONFIGURATION = """
[tool.importlinter]
root_packages = ["sample"]
contract_types = ["all_layers: tests.layers.Layers", "no_cycles: tests.layers.NoCycles"]
contracts = [
    {name = "Layers", type = "all_layers", layers = ["sample.high", "sample.low"]},
    {name = "Cycles", type = "no_cycles"},
]
"""
UPWARDS = {
    "import in a function": ("low.py", "def f():\n    from sample.high import x"),
    "cimport": ("low.py", "from cython.cimports.sample.high import x"),
    "cimport of a module": ("low.py", "from cython.cimports.sample import high"),
    "cimport in a pxd": ("low.pxd", "from sample.high cimport x"),
    "cimport of a module in a pxd": ("low.pxd", "from sample cimport (\n    x,  # (why)\n    high as h,\n)"),
    "second cimport in a pxd": ("low.pxd", "cimport cython, sample.high"),
    "relative cimport": ("low.pxd", "from .high cimport x"),
    "relative string": ("low.py", "import importlib\nimportlib.import_module('.high', __package__)"),
    "string": ("low.py", "import importlib\nimportlib.import_module('sample.high')"),
    "f-string": ("low.py", "import importlib\nname = f'sample.{x}'\nimportlib.import_module(name)"),
    "sys.modules": ("low.py", "import sys\nsys.modules['sample.high']"),
    "attribute": ("low.py", "import sample as s\ndef f():\n    return s.high.x"),
}


def lint(folder, name, text):
    (folder / "pyproject.toml").write_text(CONFIGURATION)
    (folder / "sample").mkdir()
    for file, content in {"__init__.py": "", "high.py": "from sample import low", "low.py": "", name: text}.items():
        (folder / "sample" / file).write_text(content)
    program = f"import sys; sys.path.append({str(ROOT)!r}); from importlinter import cli; cli.lint_imports_command()"
    return subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("way", UPWARDS)
def test_a_dependency_on_a_higher_layer_breaks_both_contracts(tmp_path, way):
    finished = lint(tmp_path, *UPWARDS[way])
    assert finished.returncode == 1 and "0 kept, 2 broken" in finished.stdout


def test_a_module_may_mention_a_higher_one(tmp_path):
    finished = lint(tmp_path, "low.py", "message = 'sample.high'")
    assert finished.returncode == 0 and "2 kept" in finished.stdout
