"""Each entry of docs/dtypes.md is true of the real framework, and of our conversion into it."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import interop
from docs.generate.markdown import rows_of
from tensor.core.dtypes import DTYPES

ENTRIES = [
    (row["Dtype"].strip("`"), framework.lower(), row[framework])
    for row in rows_of("dtypes.md")
    if "Dtype" in row
    for framework in ("NumPy", "torch", "JAX")
]


def name_of(array):
    return str(array.dtype).removeprefix("torch.")


def framework_holds(framework, name):
    """Whether it can make an array of the dtype by itself."""
    try:
        if framework == "numpy":
            return name_of(np.ones(4, getattr(np, name, None) or getattr(ml_dtypes, name))) == name
        if framework == "jax":
            return name_of(jax.device_put(np.zeros(4, getattr(jnp, name))).block_until_ready()) == name
        if name.endswith("_x2"):  # torch stores these pairs, and casts nothing to them
            return name_of(torch.ones(4, dtype=torch.uint8).view(getattr(torch, name))) == name
        return name_of(torch.ones(4).to(getattr(torch, name))) == name
    except (AttributeError, RuntimeError):
        return False


def test_the_table_is_whole():
    assert len(ENTRIES) == 3 * len(DTYPES)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "framework", "entry"), ENTRIES)
def test_an_entry(name, framework, entry):
    in_numpy = DTYPES[name].numpy
    zeros = torch.zeros(4, dtype=getattr(torch, name)) if in_numpy is None else np.zeros(4, in_numpy)
    source, convert = interop.to_tensor(zeros, copy=True), getattr(interop, f"to_{framework}")
    if entry.startswith("from "):
        entry = "yes" if torch.__version__ >= entry.removeprefix("from ") else "no"
    if framework == "jax" and name.endswith("int1") and not hasattr(jnp, name):  # see docs/install.md
        entry = "no"
    if entry == "with x64":
        assert not framework_holds(framework, name)

    with jax.enable_x64(entry == "with x64"):
        if not (framework == "jax" and name.startswith("float6")):  # the page's note on JAX 0.12
            assert framework_holds(framework, name) == (entry != "no" and not entry.startswith("as "))
        if entry == "no":
            with pytest.raises(BufferError, match="dtype=") as refusal:
                convert(source)
            cure = str(refusal.value).partition("dtype=")[2].split("'")[1]
            assert name_of(convert(source, dtype=cure)) == cure
        elif entry.startswith("as "):
            assert name_of(convert(source)) == entry.split("`")[1]
        else:
            converted = convert(source)
            assert name_of(converted) == name
            assert interop.shares_memory(converted, source) == (entry != "copied")
    if framework == "numpy":
        assert (entry == "yes") == hasattr(np, name)
