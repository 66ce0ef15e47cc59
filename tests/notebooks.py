"""Executes the notebooks. `python -m tests.notebooks [NOTEBOOK ...]` also stores their output in them."""

import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat
from traitlets.config import Config

from tests.isolation import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def execute(path):
    """The notebook with fresh output, and with nothing in its metadata that depends on the machine or the time."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as sockets:
        config = Config(KernelManager={"transport": "ipc", "ip": f"{sockets}/kernel"})  # so that no port is opened
        nbclient.execute(notebook, path.parent, config=config, timeout=300, record_timing=False, coalesce_streams=True)
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        cell.metadata = {}
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        nbformat.write(execute(path), path)
        print(f"refreshed {path.name}")
