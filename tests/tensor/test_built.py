import shutil
import subprocess
import sys
from pathlib import Path

import tensor


def test_a_source_tree_that_is_not_compiled_says_so(tmp_path):
    shutil.copytree(Path(tensor.__file__).parent, tmp_path / "tensor", ignore=shutil.ignore_patterns("*.so"))
    program = "import sys; sys.path.insert(0, '.'); import tensor"
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "has not been compiled" in run.stderr and "pip install -e ." in run.stderr
