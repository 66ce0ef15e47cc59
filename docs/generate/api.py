"""The tables of docs/api.md, from each public name's signature and the first sentence of its docstring."""

import ast
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from docs.generate.markdown import table
from tensor.core.dtypes import DType

_PACKAGES = ("tensor", "autodiff", "interop")
_LONGEST_DEFAULT = 30
# What has no docstring of ours.
_DESCRIPTIONS = {
    "__array_api_version__": "The version of the standard, as a string.",
    "e": "Euler's number.",
    "inf": "Positive infinity.",
    "nan": "Not a number.",
    "newaxis": "`None`, which adds an axis in an index.",
    "pi": "The circle's constant.",
    "LinAlgError": "NumPy's error for a singular or indefinite matrix.",
    "FAULTS": "The names of the faults that `illegal_descriptors` can make.",
    "FRAMEWORKS": "The names of the frameworks whose arrays the kit builds.",
    "IS_COPIED": "DLPack's flag for memory that was copied for the consumer.",
    "IS_SUBBYTE_TYPE_PADDED": "DLPack's flag for sub-byte elements that each take a byte.",
    "LAYOUTS": "The names of the memory layouts that a `Recipe` can have.",
    "READ_ONLY": "DLPack's flag for memory that must not be written.",
    "RULES": "The conformance rules, for producers and for consumers.",
    "STANDARD_DTYPES": "The names of the array API standard's dtypes.",
}


def section(module_name: str) -> str:
    """A table of the public names of a module, with the members of its classes."""
    module = importlib.import_module(module_name)
    public = {name: getattr(module, name) for name in module.__all__}
    dtypes = [name for name, value in public.items() if isinstance(value, DType)]
    rows = [
        row
        for name, value in public.items()
        if name not in dtypes and not inspect.ismodule(value)
        for row in _rows(name, value)
    ]
    if dtypes:
        rows.append((", ".join(f"`{name}`" for name in dtypes), "The [dtypes](dtypes.md) that are attributes."))
    return table(("Name", "What it is"), rows)


def _rows(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if name in _DESCRIPTIONS:
        yield f"`{name}`", _DESCRIPTIONS[name]
    elif not callable(value):
        raise ValueError(f"{name} is a constant: describe it in {__file__}")
    elif not inspect.isclass(value):
        yield f"`{name}{_parameters(inspect.signature(value))}`", _first_sentence(name, value)
    else:
        yield f"`{name}{_constructor(value)}`", _first_sentence(name, value)
        yield from _members(name, value)


def _members(class_name: str, kind: type) -> Iterator[tuple[str, str]]:
    """The methods and properties that have a docstring. The others serve the implementation."""
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] in _PACKAGES]
    for name in sorted({name for base in ours for name in vars(base) if not name.startswith("_")}):
        member, path = getattr(kind, name), f"{class_name}.{name}"
        if member.__doc__ and inspect.isdatadescriptor(member):
            yield f"`{path}`", _first_sentence(path, member)
        elif member.__doc__ and callable(member):
            yield f"`{path}{_parameters(inspect.signature(member))}`", _first_sentence(path, member)


def _constructor(kind: type) -> str:
    """Its parameters, or nothing for a class that users are only handed."""
    if issubclass(kind, Exception):
        return ""
    if inspect.isfunction(kind.__init__):
        return _parameters(inspect.signature(kind.__init__))
    # A compiled class keeps no signature, but its source lies beside it.
    compiled = Path(inspect.getfile(kind))
    source = ast.parse(compiled.with_name(compiled.name.partition(".")[0] + ".py").read_text(encoding="utf-8"))
    (definition,) = (node for node in source.body if getattr(node, "name", None) == kind.__name__)
    for method in definition.body:
        if getattr(method, "name", None) == "__init__" and not isinstance(method.body[-1], ast.Raise):
            for node in ast.walk(method.args):
                if isinstance(node, ast.arg):
                    node.annotation = None
            return f"({ast.unparse(method.args).removeprefix('self').removeprefix(', ')})"
    return ""


def _parameters(signature: inspect.Signature) -> str:
    """Without annotations, which are mostly `Any`, and without `self`."""
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = str(inspect.Signature(bare))
    for parameter in bare:
        if parameter.default is not parameter.empty and len(repr(parameter.default)) > _LONGEST_DEFAULT:
            text = text.replace(repr(parameter.default), "...")
    return text


def _first_sentence(name: str, value: Any) -> str:
    if not value.__doc__:
        raise ValueError(f"{name} is public, and has no docstring")
    paragraph = " ".join(inspect.cleandoc(value.__doc__).partition("\n\n")[0].split())
    return re.split(r"(?<=[^.]\.) ", paragraph)[0]
