"""pyproject.toml gives each dependency a floor and no cap, and the oldest version set is those floors."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from tests.isolation import ROOT


def test_the_oldest_version_set_is_the_floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    pins = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements/oldest.txt").read_text(), re.MULTILINE))
    pins["torch"] = re.search(r"OLDEST.* pytorch-cpu=(\S+)", (ROOT / "Makefile").read_text())[1]
    for requirement in map(Requirement, project["dependencies"] + extras):
        (floor,) = requirement.specifier
        assert (floor.operator, Version(floor.version)) == (">=", Version(pins[requirement.name])), requirement
