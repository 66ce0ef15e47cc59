"""The notebooks run, and what is stored in them is fit to read."""

import re

import pytest

nbformat = pytest.importorskip("nbformat", reason="the notebooks run on the base version set")

from tests.notebooks import METADATA, NOTEBOOKS, execute  # noqa: E402

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def output_kinds(notebook):
    """For each cell, the streams and the media types that it shows."""
    return [
        [output.get("name") or sorted(output.data) for output in cell.get("outputs", [])] for cell in notebook.cells
    ]


@each_notebook
def test_it_runs_and_shows_what_is_stored(path):
    fresh = output_kinds(execute(path))
    stored = output_kinds(nbformat.read(path, as_version=4))
    # A first run of matplotlib may say on stderr that it is looking for fonts.
    assert [[kind for kind in kinds if kind != "stderr"] for kinds in fresh] == stored, "run `make refresh-notebooks`"


@each_notebook
def test_it_is_stored_small_and_clean(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert notebook.metadata == METADATA
    text = path.read_text(encoding="utf-8")
    assert '"image/png"' in text
    assert len(text) < 250_000
    assert not re.search(r"site-packages|[\s\"'](/\w+){2,}/\w+\.\w+", text)
