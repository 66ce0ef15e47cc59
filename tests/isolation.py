"""Runs a program in a process of its own, for tests whose failure would be a crash."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run_python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def run_isolated(program, **environment):
    """The program's output, once it has exited cleanly."""
    finished = run_python("-c", textwrap.dedent(program), **environment)
    assert finished.returncode == 0, f"exit status {finished.returncode}\n{finished.stderr}"
    return finished.stdout.strip()
