"""Lets the containers of Hugging Face's `transformers` into and out of `jax.jit`, which does not know them."""

import contextlib
import sys
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from interop.bridges.core.call import Withheld

# So that a jitted function can return an output that holds one in place of its cache.
jax.tree_util.register_static(Withheld)


def register_transformers_containers() -> None:
    """Those whose classes exist by now. Importing a model defines the classes of its outputs."""
    for module, name in (("tokenization_utils_base", "BatchEncoding"), ("feature_extraction_utils", "BatchFeature")):
        if (batch_class := getattr(sys.modules.get(f"transformers.{module}"), name, None)) is not None:
            _register(batch_class, batch_class)
    base = getattr(sys.modules.get("transformers.utils.generic"), "ModelOutput", None)
    pending = [] if base is None else [base]
    while pending:
        output_class = pending.pop()
        pending += output_class.__subclasses__()
        _register(output_class, partial(_new_output, output_class))


def _new_output(output_class: Any, entries: dict[str, Any]) -> Any:
    """Past the constructor, which would iterate over an only field that it does not know to be an array."""
    output = OrderedDict.__new__(output_class)
    for name, value in entries.items():
        output[name] = value
    return output


def _register(mapping_class: type, build: Callable[[dict[str, Any]], Any]) -> None:
    def open_mapping(mapping: Any) -> tuple[list[Any], tuple[str, ...]]:
        return [(jax.tree_util.DictKey(name), value) for name, value in mapping.items()], tuple(mapping.keys())

    with contextlib.suppress(ValueError):  # it is registered already
        jax.tree_util.register_pytree_with_keys(
            mapping_class, open_mapping, lambda names, values: build(dict(zip(names, values, strict=True)))
        )
