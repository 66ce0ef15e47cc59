import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tensor

SOURCES = ["tensor/core/view.py", "tensor/core/view.pxd", "tensor/core/abi.pxd"]


def error_of_import(folder):
    program = "import sys; sys.path.insert(0, '.'); import tensor"
    return subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True).stderr


@pytest.fixture
def installed(tmp_path):
    shutil.copytree(Path(tensor.__file__).parent, tmp_path / "tensor")
    return tmp_path


@pytest.fixture
def checkout(installed):
    built = runpy.run_path(str(installed / "tensor" / "built.py"))
    Path(built["RECORD"]).write_text(built["describe_sources"](SOURCES))
    return installed


def test_a_source_tree_that_is_not_compiled_says_so(tmp_path):
    shutil.copytree(Path(tensor.__file__).parent, tmp_path / "tensor", ignore=shutil.ignore_patterns("*.so"))
    error = error_of_import(tmp_path)
    assert "has not been compiled" in error and "pip install -e ." in error


@pytest.mark.parametrize("name", SOURCES)
def test_an_edited_source_is_noticed_even_with_an_old_date(checkout, name):
    (checkout / name).write_text((checkout / name).read_text() + "\n")
    os.utime(checkout / name, (0, 0))
    assert f"are stale, since these have changed: {name};" in error_of_import(checkout)


def test_an_extension_that_should_no_longer_exist_is_noticed(checkout):
    (checkout / "tensor/core/view.pxd").unlink()
    assert "have changed: tensor/core/view.pxd;" in error_of_import(checkout)


def test_a_new_date_alone_is_no_change(checkout):
    (checkout / SOURCES[0]).touch()
    assert error_of_import(checkout) == ""


def test_an_installed_copy_is_never_stale(installed):
    (installed / SOURCES[0]).write_text("")
    assert error_of_import(installed) == ""
