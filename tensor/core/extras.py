"""The optional dependencies, and the errors for one that is absent or lacks something."""

import contextlib
import importlib.util
from collections.abc import Iterator
from types import ModuleType

# As in pyproject.toml. The cure names these and not `tensorferry[...]`, which pip might look for on an index.
REQUIREMENTS = {
    "torch": {"torch": ">=2.10"},
    "jax": {"jax": ">=0.8"},
    "testing": {"hypothesis": ">=6.130", "psutil": ">=5.9.8"},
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


@contextlib.contextmanager
def private_names_for(feature: str, library: ModuleType) -> Iterator[None]:
    """Surrounds the lookups of private names that have no public counterpart, which any release may remove."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        name, version = library.__name__, library.__version__
        raise ImportError(
            f"{feature} needs a private name that {name} {version} lacks ({error}); "
            f"upgrade tensorferry, or install a version of {name} that its docs/install.md lists"
        ) from error
