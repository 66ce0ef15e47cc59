"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them, each in a fresh process."""

import subprocess
import sys
from pathlib import Path

available = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
for name in sys.argv[1:] or available:
    subprocess.run([sys.executable, "-m", f"benchmarks.bench_{name}"], check=True)
