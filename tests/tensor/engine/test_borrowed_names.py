import functools
import re

import numpy as np
import pytest

import tensor as xp
from tensor.engine.borrowed_names import _FOR_ATTRIBUTES, _RENAMED


def test_numpys_methods_give_tensors():
    values = np.arange(6.0).reshape(2, 3)
    for name in ("copy", "flatten", "ravel", "squeeze", "transpose", "std", "var", "argmax", "any", "all", "clip"):
        result = getattr(xp.asarray(values), name)()
        assert type(result) is xp.Tensor and result.tolist() == getattr(values, name)().tolist()


def test_a_write_to_a_copied_part_raises():
    z = xp.asarray([1j])
    for part in (z.real, z.imag, z.real.imag):
        with pytest.raises(ValueError, match="read-only"):
            part[0] = 2


@pytest.mark.parametrize("name", _FOR_ATTRIBUTES)
def test_a_missing_attribute_says_what_to_write(name):
    x = xp.ones(2)
    assert name not in dir(x)
    with pytest.raises(AttributeError, match=f"{name!r}; {re.escape(_FOR_ATTRIBUTES[name])}"):
        getattr(x, name)


def test_a_missing_function_says_what_to_write():
    for theirs, ours in _RENAMED.items():
        assert callable(functools.reduce(getattr, ours.split("."), xp))
        with pytest.raises(AttributeError, match=f"write tensor.{ours}"):
            getattr(xp, theirs)
    with pytest.raises(AttributeError, match=r"numpy\.kron"):
        xp.kron  # noqa: B018
