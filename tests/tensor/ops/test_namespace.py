"""The namespace has all of the standard, with its signatures, and the catalogue of recipes has all of the namespace."""

import inspect
import operator

import array_api_strict
import pytest

import tensor
from tests.tensor.ops.catalogue import RECIPES

NOT_IN_THE_STANDARD = {"Device", "ArrayAPIStrictFlags", "__version__"}
STANDARD = [
    *(name for name in array_api_strict.__all__ if name not in NOT_IN_THE_STANDARD and "strict_flags" not in name),
    *(f"linalg.{name}" for name in (*array_api_strict.linalg.__all__, "eig", "eigvals")),
    *(f"fft.{name}" for name in array_api_strict.fft.__all__),
]
FUNCTIONS = [name for name in STANDARD if inspect.isfunction(operator.attrgetter(name)(array_api_strict))]
TESTED_WITHOUT_A_RECIPE = {
    *("arange", "empty", "empty_like", "eye", "from_dlpack", "full", "linspace", "ones", "zeros", "broadcast_shapes"),
    *(
        "can_cast",
        "finfo",
        "iinfo",
        "isdtype",
        "result_type",
        "__array_namespace_info__",
        "fft.fftfreq",
        "fft.rfftfreq",
    ),
}


def parameters(function):
    """array-api-strict has a sentinel where the standard says None."""
    return [
        (name, parameter.kind, None if "UNDEF" in repr(parameter.default) else parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def test_every_name_of_the_standard_is_exported():
    exported = {
        *tensor.__all__,
        *(f"{part}.{name}" for part in ("linalg", "fft") for name in getattr(tensor, part).__all__),
    }
    assert set(STANDARD) <= exported
    assert tensor.__array_api_version__ == array_api_strict.__array_api_version__ == "2025.12"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signature(name):
    ours, theirs = (operator.attrgetter(name)(namespace) for namespace in (tensor, array_api_strict))
    assert parameters(ours) == parameters(theirs)
    assert ours.__doc__


def test_the_array_has_every_attribute_of_the_standard():
    model = type(array_api_strict.asarray(0))
    names = {name for name in vars(model) if not name.startswith("_") or name.endswith("__")}
    of_python = {"__annotations__", "__slots__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__"}
    of_python |= {"__module__", "__buffer__", "__release_buffer__"}
    assert {name for name in names - of_python if not hasattr(tensor.asarray([[0]]), name)} == set()


def test_every_op_has_a_recipe():
    covered = {operator.attrgetter(name)(tensor) for name in RECIPES if name in FUNCTIONS}
    assert {name for name in FUNCTIONS if operator.attrgetter(name)(tensor) not in covered} == TESTED_WITHOUT_A_RECIPE
    ours = {f"{part}.{name}" for part in ("nn", "special", "random") for name in getattr(tensor, part).__all__}
    assert ours - RECIPES.keys() == {"random.key"}
