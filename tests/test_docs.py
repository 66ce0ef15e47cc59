"""The Python examples of the manual run. A page's blocks run in order, in a process of their own."""

import re

import pytest

from tests.isolation import ROOT, run_python

EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page):
    finished = run_python("-c", EXAMPLES[page])
    assert finished.returncode == 0, finished.stderr
