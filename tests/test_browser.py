"""Chromium renders every display, and those stored in the notebooks, on a light and on a dark page."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.displays import DISPLAYS
from tests.isolation import ROOT

pytestmark = pytest.mark.base_only

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    *(
        ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    ),  # it refuses to start as root otherwise
]
THEMES = {"light": "color:#212121;background:#fff", "dark": "color:#eee;background:#111"}  # close to JupyterLab's
# Replaces the page with a list of what is wrong with it. Contrast is as WCAG defines it.
INSPECTOR = r"""
const channels = colour => [...colour.match(/[\d.]+/g).map(Number), 1];
const over = (top, opacity, ground) => ground.map((value, i) => top[i] * opacity + value * (1 - opacity));
const linear = value => value <= 10 ? value / 3295 : ((value / 255 + 0.055) / 1.055) ** 2.4;
const luminance = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;

function inspect(element, ground, opacity, report) {
  const style = getComputedStyle(element), fill = channels(style.backgroundColor);
  opacity *= style.opacity;
  ground = over(fill, fill[3] * opacity, ground);
  if ([...element.childNodes].some(node => node.nodeType == Node.TEXT_NODE && node.data.trim())) {
    const ratio = luminance(over(channels(style.color), opacity, ground)) / luminance(ground);
    if (Math.max(ratio, 1 / ratio) < 4) report(`faint text: ${element.textContent}`);
  }
  if (element.tagName == "IMG" && !(element.naturalWidth && element.height)) report("a broken image");
  for (const child of element.children) inspect(child, ground, opacity, report);
}

onload = () => {
  const problems = [], sections = document.querySelectorAll("body > section");
  for (const section of sections) {
    const report = problem => problems.push(`${section.title}: ${problem}`);
    inspect(section, [255, 255, 255], 1, report);
    if (section.scrollWidth > section.clientWidth) report("too wide");
    if (section.offsetHeight < 40 || section.offsetHeight > 900) report(`${section.offsetHeight} pixels high`);
  }
  const requests = performance.getEntriesByType("resource").map(entry => entry.name);
  document.body.textContent = JSON.stringify({problems, requests, sections: sections.length, title: document.title});
};
"""


def stored_displays():
    for path in sorted((ROOT / "notebooks").glob("*.ipynb")):
        for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
            for output in cell.get("outputs", []):
                if "text/html" in output.get("data", {}):
                    yield f"{path.stem}, {cell['id']}", "".join(output["data"]["text/html"])


@pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
def test_the_displays_can_be_read_in_both_themes(tmp_path):
    displays = [*stored_displays(), *((name, make()._repr_html_()) for name, make in DISPLAYS.items())]
    sections = [
        f'<section title="{name}, {theme}" style="width:720px;{colours}">{display}</section>'
        for theme, colours in THEMES.items()
        for name, display in displays
    ]
    page = tmp_path / "page.html"
    head = f"<!doctype html><meta charset=utf-8><title>untouched</title><script>{INSPECTOR}</script>"
    page.write_text(head + "<body>" + "".join(sections), encoding="utf-8")
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    rendered = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.loads(html.unescape(re.search("<body>(.*)</body>", rendered)[1]))
    assert found == {"problems": [], "requests": [], "sections": len(sections), "title": "untouched"}
