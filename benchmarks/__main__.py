"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them, each in a fresh process.

Each prints its tables, and leaves its figures in build/benchmarks/, from which `benchmarks.page` writes docs/speed.md.
"""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import RECORD_VARIABLE, RECORDS

# Many short rows alternate with torch here, whose idle threads would otherwise spin and slow both sides.
ENVIRONMENTS = {"exchange_survey": {"OMP_WAIT_POLICY": "passive"}}

available = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
RECORDS.mkdir(parents=True, exist_ok=True)
for name in sys.argv[1:] or available:
    record = RECORDS / f"{name}.jsonl"
    record.write_text("")
    environment = os.environ | ENVIRONMENTS.get(name, {}) | {RECORD_VARIABLE: str(record)}
    subprocess.run([sys.executable, "-m", f"benchmarks.bench_{name}"], check=True, env=environment)
