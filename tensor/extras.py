"""The optional dependencies, and the one error for their absence."""

import importlib

# As in pyproject.toml. The cure names these and not `tensorferry[...]`, which pip might look for on an index.
REQUIREMENTS = {
    "torch": {"torch": ">=2.13,<2.15"},
    "jax": {"jax": ">=0.10.2,<0.13"},
    "testing": {"hypothesis": ">=6.179,<7", "cloudpickle": ">=3.1,<4", "psutil": ">=7.2,<8"},
}


def install_command(extra: str) -> str:
    return "pip install " + " ".join(f'"{name}{versions}"' for name, versions in REQUIREMENTS[extra].items())


def require(extra: str) -> None:
    """Imports the packages of an extra, or raises a ModuleNotFoundError that says how to install them."""
    for name in REQUIREMENTS[extra]:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name != name:  # it is installed, and broken
                raise
            message = f'{name} is not installed; add tensorferry\'s "{extra}" extra with: {install_command(extra)}'
            raise ModuleNotFoundError(message, name=name) from None
