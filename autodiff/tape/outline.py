"""What a display needs of a tape's graph.

A backward pass frees the edges as it goes, so an outline is taken before each one. It is therefore bounded in size,
takes a few nanoseconds a node, and keeps no array alive.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.autodiff.tape.outline import EARLIER, MAX_NODES, TAIL_NODES

from autodiff.tape.edges import Edge
from autodiff.tape.graph import Graph, Node
from tensor.nests.walk import Structure


@cython.freelist(4)
@cython.cclass
class Outline:
    """The `nodes` from index `first` on. `parents` has a set of bits for each, which count from `first` too."""

    if TYPE_CHECKING:
        nodes: list
        first: int
        parents: Any

    @cython.cfunc
    @cython.exceptval(check=False)
    def link(self, place: cython.Py_ssize_t, parent: cython.Py_ssize_t) -> cython.void:
        if parent >= 0:
            bit: cython.Py_ssize_t = parent - self.first if parent >= self.first else EARLIER
            self.parents[place] |= cython.cast(cython.ulonglong, 1) << bit

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def drop_edges(self) -> cython.int:
        """Lets go of the operands on the edges that the backward pass did not reach."""
        node: Node
        for node in self.nodes:
            node.edges = None
        return 0

    def summary(self, state: str, is_persistent: bool, graph: Graph | None = None) -> Any:
        """The outline as plain data. The ops of the whole tape are counted if its `graph` is still there."""
        from autodiff.tape.display import Step, Summary

        steps = [Step("earlier", self.first - 1, "", "", "", ())] if self.first else []
        node: Node
        for place, node in enumerate(self.nodes):
            bits: int = self.parents[place]
            parents = [self.first - 1] * (bits >> EARLIER) + [self.first + at for at in range(place) if bits >> at & 1]
            kind = "source" if node.is_source else "result" if node.label is None else "op"
            texts = ["" if field is None else str(field) for field in (node.label, node.dtype, node.shape)]
            steps.append(Step(kind, node.index, texts[0], texts[1], texts[2], tuple(parents)))
        counts: dict = {}
        for node in () if graph is None else graph.nodes:
            if not node.is_source and node.label is not None:
                counts[node.label] = counts.get(node.label, 0) + 1
        return Summary(state, is_persistent, self.first + len(self.nodes), steps, counts)


@cython.cfunc
def outline_of(graph: Graph) -> Outline:
    outline: Outline = Outline.__new__(Outline)
    count: cython.Py_ssize_t = len(graph.nodes)
    outline.first = 0 if count <= MAX_NODES else count - TAIL_NODES
    outline.nodes = graph.nodes[outline.first :]
    latest_op: cython.Py_ssize_t = 0
    place: cython.Py_ssize_t
    for place in range(len(outline.nodes)):
        node: Node = outline.nodes[place]
        if node.label is not None:
            latest_op = node.index
        elif not node.is_source:  # one of the several results of an op
            outline.link(place, latest_op)
        edge: Edge | None = node.edges
        while edge is not None:
            if edge.parents is None:
                outline.link(place, edge.parent)
            else:
                for parent in edge.parents:
                    outline.link(place, parent)
            edge = edge.sibling
    return outline


@cython.cfunc
def leaf_keys(structure: Structure, key: Any, keys: list) -> list:
    """Appends to `keys` the innermost key above each leaf, or None."""
    if structure.kind is None:
        keys.append(key)
        return keys
    place: cython.Py_ssize_t
    for place in range(len(structure.children)):
        leaf_keys(structure.children[place], structure.keys[place] if structure.keys else key, keys)
    return keys
