"""What the schemas of ATen's ops say: their arguments by name, what they write to, and their forms that do not."""

import functools
from typing import Any

import torch

from interop.bridges.torch.private import schema_of

aten = torch.ops.aten

# Its schema does not say that it updates the running statistics.
_WRITES_UNDECLARED = {aten.native_batch_norm.default: aten._native_batch_norm_legit.default}


def by_name(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call, with the defaults, in the schema's order."""
    given = dict(zip([argument.name for argument in schema_of(op).arguments], args, strict=False)) | kwargs
    return {argument.name: given.get(argument.name, argument.default_value) for argument in schema_of(op).arguments}


def as_call(op: Any, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The inverse of `by_name`. It leaves out those that the op does not take."""
    schema = [argument for argument in schema_of(op).arguments if argument.name in arguments]
    keywords = {argument.name: arguments[argument.name] for argument in schema if argument.kwarg_only}
    return [arguments[argument.name] for argument in schema if not argument.kwarg_only], keywords


def with_declared_writes(op: Any, args: Any) -> Any:
    is_updating = op in _WRITES_UNDECLARED and args[3] is not None and args[5]
    return _WRITES_UNDECLARED[op] if is_updating else op


@functools.cache
def written_names(op: Any) -> list[str]:
    return [each.name for each in schema_of(op).arguments if each.alias_info is not None and each.alias_info.is_write]


@functools.cache
def functional_form(op: Any) -> Any:
    """The op that returns what this one writes: `add` for `add_` and `add.out`. None if torch has none.

    One that both returns new tensors and writes to others has a form that returns the new ones and then the others.
    """
    name = op.overloadpacket.__name__
    plain = "__" + name[3:] if name.startswith("__i") else name.removesuffix("_")
    namespace = getattr(torch.ops, op.namespace)
    wanted = _arguments_of(op)
    for packet in filter(None, [getattr(namespace, each, None) for each in (plain + "_functional", plain)]):
        for overload in [getattr(packet, each) for each in packet.overloads()]:
            if not schema_of(overload).is_mutable and _arguments_of(overload) == wanted:
                return overload
    return None


def _arguments_of(op: Any) -> list[tuple[str, str]]:
    """Apart from `out=`, and the options of a factory, for which its `out=` stands."""
    options = ("dtype", "layout", "device", "pin_memory") if _is_factory(op.overloadpacket) else ()
    return [
        (each.name, str(each.type)) for each in schema_of(op).arguments if not each.is_out and each.name not in options
    ]


def _is_factory(packet: Any) -> bool:
    schemas = [schema_of(getattr(packet, name)) for name in packet.overloads()]
    return any(argument.name == "pin_memory" for schema in schemas for argument in schema.arguments)
