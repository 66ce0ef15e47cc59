"""The one walk over nests: containers of arrays and other leaves, to any depth."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.tensor.nests.walk import FrameworkLookup

from tensor.nests import containers

MAX_DEPTH = 200

# A slot, which `tensor.exchange` fills when `tensor` is imported: only the registry there knows the classes of arrays.
_framework_lookup = cython.declare(FrameworkLookup)


@cython.cfunc
@cython.exceptval(check=False)
def set_framework_lookup(lookup: FrameworkLookup) -> cython.void:
    global _framework_lookup
    _framework_lookup = lookup


@cython.cfunc
def array_framework(value: Any) -> Any:
    """The framework of an array, or None for anything else."""
    if not _framework_lookup:
        raise ImportError("tensor.exchange.frameworks.registry must be imported before a nest is opened")
    return _framework_lookup(value)


@cython.ccall
def is_array(value: Any) -> cython.bint:
    return array_framework(value) is not None


@cython.cclass
class Structure:
    """A nest without its leaves. Structures are hashable, and equal if their containers and keys are."""

    if TYPE_CHECKING:
        kind: Any
        container_type: type
        keys: tuple[Any, ...]
        blueprint: Any
        children: tuple[Structure, ...]
        leaf_count: int

    @property
    def is_leaf(self) -> bool:
        """Whether the nest was no container at all."""
        return self is _LEAF

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """A nest of new containers around these leaves."""
        leaves = list(leaves)
        if len(leaves) != self.leaf_count:
            raise ValueError(f"this nest has {self.leaf_count} leaves, not {len(leaves)}")
        return self.fill(leaves, 0)

    @cython.cfunc
    def fill(self, leaves: list, start: cython.Py_ssize_t) -> Any:
        if self is _LEAF:
            return leaves[start]
        items = []
        child: Structure
        for child in self.children:
            items.append(child.fill(leaves, start))
            start += child.leaf_count
        if self.container_type is list:
            return items
        if self.container_type is tuple:
            return tuple(items)
        if self.container_type is dict:
            return {self.keys[position]: items[position] for position in range(len(items))}
        return self.kind.rebuild(self.container_type, self.blueprint, self.keys, items)

    def paths(self) -> list[str]:
        """Where each leaf is, as Python would index it: `['layers'][0].weight`."""
        paths: list[str] = []
        _add_paths(self, "", paths)
        return paths

    def path(self, index: int) -> str:
        """Where one leaf is. It takes as long as `paths`, so it is for error messages."""
        return self.paths()[index]

    def leaves_of(self, nest: Any) -> list[Any]:
        """The leaves of a nest with the same paths, in this structure's order.

        A list may stand for a tuple, and the keys of a dict may come in another order.

        >>> flatten({"a": (0, 0), "b": 0})[1].leaves_of({"b": 3, "a": [1, 2]})
        [1, 2, 3]
        """
        leaves, structure = flatten(nest)
        if structure == self:
            return leaves
        by_path, paths = dict(zip(structure.paths(), leaves, strict=True)), self.paths()
        unmatched = sorted(by_path.keys() ^ set(paths))
        if unmatched:
            raise ValueError(f"the nests differ: only one of them has a leaf at {unmatched[0] or 'the top'}")
        return [by_path[path] for path in paths]

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Structure):
            return self is other
        theirs: Structure = other
        if self.container_type is not theirs.container_type or self.keys != theirs.keys:
            return False
        is_static = self.kind is not None and self.kind.blueprint_is_static
        return self.children == theirs.children and (not is_static or self.blueprint == theirs.blueprint)

    def __hash__(self) -> int:
        return hash((self.container_type, self.keys, self.children))

    def __repr__(self) -> str:
        if self is _LEAF:
            return "*"
        labels = [f"{key!r}: " for key in self.keys] or [""] * len(self.children)
        items = ", ".join([f"{label}{child!r}" for label, child in zip(labels, self.children, strict=True)])
        return f"{self.container_type.__name__}({items})"


_LEAF = cython.declare(Structure, Structure())
_LEAF.leaf_count = 1
_SEQUENCE = cython.declare(object, containers.SEQUENCE)
_DICT = cython.declare(object, containers.DICT)
_PLAIN_LEAF_TYPES = cython.declare(frozenset, frozenset({type(None), bool, int, float, complex, str, bytes}))


@cython.cfunc
def _add_paths(structure: Structure, prefix: str, paths: list) -> cython.int:
    if structure is _LEAF:
        paths.append(prefix)
        return 0
    for position in range(len(structure.children)):
        step = structure.kind.step(structure.keys[position] if structure.keys else position)
        _add_paths(structure.children[position], prefix + step, paths)
    return 0


@cython.ccall
def flatten(nest: Any) -> tuple:
    """The leaves, arrays or not, in the containers' own order, and the Structure that puts them back."""
    leaves: list = []
    structure = _walk(nest, leaves, [], {})
    return leaves, structure


@cython.cfunc
def _walk(node: Any, leaves: list, ancestors: list, kinds: dict) -> Structure:
    """`kinds` lasts for one walk only, since a class can be registered as a pytree at any time."""
    node_type: type = type(node)
    keys: tuple = ()
    blueprint = None
    if node_type is list or node_type is tuple:
        kind, items = _SEQUENCE, node
    elif node_type is dict:
        kind, keys, items = _DICT, tuple(node), list(node.values())
    else:
        kind = None
        if not is_array(node) and node_type not in _PLAIN_LEAF_TYPES:
            if node_type not in kinds:
                kinds[node_type] = containers.kind_of(node)
            kind = kinds[node_type]
        if kind is None:
            leaves.append(node)
            return _LEAF
        keys, items, blueprint = kind.open(node)

    for ancestor in ancestors:
        if ancestor is node:
            raise ValueError(f"this nest has a cycle: a {node_type.__name__} contains itself")
    if len(ancestors) >= MAX_DEPTH:
        raise ValueError(f"this nest is more than {MAX_DEPTH} containers deep, which is the limit")
    ancestors.append(node)
    first_leaf: cython.Py_ssize_t = len(leaves)
    structure: Structure = Structure.__new__(Structure)
    structure.children = tuple([_walk(item, leaves, ancestors, kinds) for item in items])
    structure.leaf_count = len(leaves) - first_leaf
    structure.kind, structure.container_type, structure.keys, structure.blueprint = kind, node_type, keys, blueprint
    ancestors.pop()
    return structure
