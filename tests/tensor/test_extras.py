import sys
import tomllib

import pytest

from tensor.core import extras
from tests.isolation import ROOT


def test_the_requirements_are_those_of_the_project():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert declared == {
        extra: [name + versions for name, versions in packages.items()]
        for extra, packages in extras.REQUIREMENTS.items()
    }


def test_a_missing_package_names_its_extra_and_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "psutil", None)
    with pytest.raises(ModuleNotFoundError, match=r'psutil is not .* "testing" extra .* pip install "hypothesis>='):
        extras.require("testing")


def test_a_broken_package_keeps_its_own_error(monkeypatch, tmp_path):
    (tmp_path / "psutil.py").write_text("import its_lost_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "psutil", raising=False)
    with pytest.raises(ModuleNotFoundError, match="No module named 'its_lost_dependency'"):
        extras.require("testing")
