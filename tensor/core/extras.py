"""The optional dependencies, and the one error for their absence."""

import importlib.util

# As in pyproject.toml. The cure names these and not `tensorferry[...]`, which pip might look for on an index.
REQUIREMENTS = {
    "torch": {"torch": ">=2.13,<2.15"},
    "jax": {"jax": ">=0.10.2,<0.13"},
    "testing": {"hypothesis": ">=6.179,<7", "psutil": ">=7.2,<8"},
}


def is_installed(extra: str) -> bool:
    return all(importlib.util.find_spec(name) for name in REQUIREMENTS[extra])


def cure(extra: str) -> str:
    """What to do about a missing extra, as the second half of a message."""
    requirements = " ".join(f'"{name}{versions}"' for name, versions in REQUIREMENTS[extra].items())
    return f'add tensorferry\'s "{extra}" extra with: pip install {requirements}'


def require(extra: str) -> None:
    """Imports the packages of an extra, or raises a ModuleNotFoundError that says how to install them."""
    for name in REQUIREMENTS[extra]:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name != name:  # it is installed, and broken
                raise
            raise ModuleNotFoundError(f"{name} is not installed; {cure(extra)}", name=name) from None
