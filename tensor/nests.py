"""The one walk over nests: containers of arrays and other leaves, to any depth."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.tensor.frameworks.registry import framework_of

from tensor import containers

MAX_DEPTH = 200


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
            return dict(zip(self.keys, items, strict=True))
        return self.kind.rebuild(self.container_type, self.blueprint, self.keys, items)

    def paths(self) -> list[str]:
        """Where each leaf is, as Python would index it: `['layers'][0].weight`."""
        if self is _LEAF:
            return [""]
        steps = [self.kind.step(key) for key in (self.keys or range(len(self.children)))]
        return [step + rest for step, child in zip(steps, self.children, strict=True) for rest in child.paths()]

    def path(self, index: int) -> str:
        """Where one leaf is. It takes as long as `paths`, so it is for error messages."""
        return self.paths()[index]

    def _identity(self) -> tuple[Any, ...]:
        blueprint = self.blueprint if self.kind is not None and self.kind.blueprint_is_static else None
        return self.container_type, self.keys, self.children, blueprint

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Structure) and self._identity() == other._identity())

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


@cython.ccall
def flatten(nest: Any) -> tuple:
    """The leaves, arrays or not, in the containers' own order, and the Structure that puts them back."""
    leaves: list = []
    structure = _walk(nest, leaves, [])
    return leaves, structure


@cython.cfunc
def _walk(node: Any, leaves: list, ancestors: list) -> Structure:
    node_type: type = type(node)
    keys: tuple = ()
    blueprint = None
    if node_type is list or node_type is tuple:
        kind, items = _SEQUENCE, node
    elif node_type is dict:
        kind, keys, items = _DICT, tuple(node), list(node.values())
    else:
        is_leaf = framework_of(node) is not None or node_type in _PLAIN_LEAF_TYPES
        kind = None if is_leaf else containers.kind_of(node)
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
    structure.children = tuple([_walk(item, leaves, ancestors) for item in items])
    structure.leaf_count = len(leaves) - first_leaf
    structure.kind, structure.container_type, structure.keys, structure.blueprint = kind, node_type, keys, blueprint
    ancestors.pop()
    return structure
