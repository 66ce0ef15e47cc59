"""Makes the parts of the manual that must not drift. `make docs` writes them, and tests/test_docs.py compares them.

In a page, such a part stands between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from docs.generate import api, chart, dtypes, headlines
from docs.generate.markdown import DOCS

_PART = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
# Each page, with the function that makes one of its parts from the part's name.
_PAGES = {
    DOCS.parent / "README.md": lambda _: headlines.summary(),
    DOCS / "api.md": api.section,
    DOCS / "dtypes.md": lambda _: dtypes.by_framework(),
}
_CHART = DOCS / "speed.svg"
FILES = (*_PAGES, _CHART)


def current_text(file: Path) -> str:
    """What one of `FILES` should hold."""
    if file == _CHART:
        return chart.draw(headlines.read())
    make = _PAGES[file]
    return _PART.sub(lambda part: f"{part[1]}\n{make(part[2])}\n\n{part[3]}", file.read_text(encoding="utf-8"))
