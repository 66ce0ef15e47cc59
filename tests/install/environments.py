"""Python environments outside the checkout, and what a user would try in one."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import autodiff
import interop
import tensor
from tensor.core.extras import REQUIREMENTS

HERE = Path(__file__).parent


class Environment:
    """An empty virtual environment, which sees nothing of this process's."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.python = folder / "bin" / "python"
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}

    def run(self, *command):
        finished = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    def install(self, *requirements):
        self.run(sys.executable, "-m", "pip", "--python", self.python, "install", "--no-compile", *requirements)

    def borrow_packages(self, extras):
        """Brings in this process's packages, but for the other extras. It takes no time, where installing would."""
        left_out = tuple(name for extra in REQUIREMENTS.keys() - extras for name in REQUIREMENTS[extra])
        site_packages = Path(sysconfig.get_path("purelib", vars={"base": self.folder}))
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if not entry.name.startswith((*left_out, "__editable__")):
                (site_packages / entry.name).symlink_to(entry)
        for package in (tensor, autodiff, interop):  # mypy would follow a link, and take them for the user's own code
            shutil.copytree(Path(package.__file__).parent, site_packages / package.__name__)

    def run_user_program(self, extras):
        self.run(self.python, HERE / "user_program.py", *extras)

    def check_command(self, extras, *command):
        """The command makes the hops that it can, with a checkpoint and without, and names the extras of the rest."""
        dtypes = (np.float64, np.int64, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn)
        save_file({dtype.__name__: np.ones((2, 3), dtype) for dtype in dtypes}, self.folder / "model.safetensors")
        for arguments in (["model.safetensors"], []):
            output = self.run(*(command or [self.folder / "bin" / "tensorferry"]), *arguments)
            assert "NumPy → Tensor" in output and "Every tensor came back" in output
            for extra, hop in (("torch", "torch → NumPy"), ("jax", "Tensor → JAX")):
                assert (hop in output) == (extra in extras)
                assert (f'"{extra}" extra' in output) != (extra in extras)

    def check_types(self, *names):
        # Copies, since mypy would find the source beside a script in the checkout.
        scripts = [shutil.copy(HERE / "typed" / f"with_{name}.py", self.folder) for name in ("numpy", *names)]
        self.run(sys.executable, "-m", "mypy", "--strict", "--python-executable", self.python, *scripts)
