"""The manual's examples run, its links lead somewhere, and its generated parts are current."""

import ast
import doctest
import importlib
import re

import pytest

from docs import generate
from tests.isolation import ROOT, run_python

PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
EXAMPLES = {
    page: "\n".join(blocks)
    for page, text in PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
}


def docstrings_with_examples():
    """From the source, since doctest's own finder misses parts of a compiled module."""
    for file in sorted(
        file for package in ("tensor", "autodiff", "interop") for file in ROOT.glob(f"{package}/**/*.py")
    ):
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        source = file.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)) if ">>>" in source else ():
            can_have_one = isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef))
            if can_have_one and ">>>" in (docstring := ast.get_docstring(node) or ""):
                yield pytest.param(module, docstring, id=f"{module}:{getattr(node, 'name', '')}")


def prose(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)


def links(text):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(text)))


def anchors(text):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.base_only  # each page imports the frameworks anew, for features that have their own tests
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_of_a_page_run(page):
    """Its blocks run in order, in a process of their own."""
    finished = run_python("-c", EXAMPLES[page])
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(("module", "docstring"), list(docstrings_with_examples()))
def test_the_examples_of_a_docstring_run(module, docstring):
    namespace = dict(vars(importlib.import_module(module)))
    examples = doctest.DocTestParser().get_doctest(docstring, namespace, module, None, None)
    complaints = []
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples, out=complaints.append)
    assert attempted and not failed, "".join(complaints)


@pytest.mark.parametrize("page", PAGES)
def test_no_link_is_dead(page):
    for link in links(PAGES[page]):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target.read_text(encoding="utf-8")), link


def test_the_readme_lists_every_page():
    assert {page for page in PAGES if page.startswith("docs/")} <= set(links(PAGES["README.md"]))


@pytest.mark.parametrize("file", generate.FILES, ids=lambda file: file.name)
def test_a_generated_part_is_current(file):
    assert file.read_text(encoding="utf-8") == generate.current_text(file), "run `make docs`"
