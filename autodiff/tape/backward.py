"""The backward pass: a walk over a tape's nodes in reverse, and the running totals of their gradients."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.autodiff.tape.edges import unbroadcast
from cython.cimports.tensor.engine.recording import current_trace, tell_other_threads, thread_state

from autodiff.rules.table import ADDERS, OVERWRITERS
from autodiff.tape.edges import Edge
from autodiff.tape.graph import Graph, Node
from tensor.engine.dispatch import Primitive
from tensor.engine.operators import all_primitives

_ADDERS = cython.declare(dict, ADDERS)
_OVERWRITERS = cython.declare(dict, OVERWRITERS)
_ADD = cython.declare(Primitive, all_primitives()["add"])

# The flags of a node.
_WANTED = cython.declare(cython.uchar, 1)  # it is a source, or was computed from one
_SOURCE = cython.declare(cython.uchar, 2)
_OWNED = cython.declare(cython.uchar, 4)  # nothing else refers to its total, which may thus be updated in place


@cython.ccall
def backward(graph: Graph, targets: list, seeds: list, sources: list, keep: cython.bint) -> list:
    """The gradient at each source node, or None. Unless `keep` is set, each edge frees its values once it has run."""
    node: Node | None
    edge: Edge | None
    index: cython.Py_ssize_t
    if not keep:
        graph.snapshots = {}
    totals: Totals = Totals.__new__(Totals)
    totals.start(graph.nodes, sources, targets)
    for index, node in enumerate(targets):
        if node is not None:
            totals.add(node.index, seeds[index])

    for index in range(totals.end - 1, totals.first - 1, -1):
        edge = cython.cast(Node, graph.nodes[index]).edges
        gradient = None if edge is None else totals.take(index)
        while edge is not None:
            if gradient is not None and totals.wants_from(edge):
                totals.add_along(edge, gradient, index)
            if not keep:
                edge.release()
            edge = edge.sibling
    return [None if node is None else totals.take(node.index) for node in sources]


@cython.final
@cython.cclass
class Totals:
    """The gradients so far of the nodes from the `first` source up to the last target, and who owns their memory."""

    nodes: list
    first: cython.Py_ssize_t
    end: cython.Py_ssize_t
    flags: bytearray  # like `gradients`, it starts at the node `first`
    gradients: list
    may_overwrite: cython.bint  # nobody records or traces this pass

    @cython.cfunc
    def start(self, nodes: list, sources: list, targets: list) -> Any:
        node: Node | None
        self.nodes, self.first, self.end = nodes, len(nodes), 0
        for node in sources:
            self.first = self.first if node is None else min(self.first, node.index)
        for node in targets:
            self.end = self.end if node is None else max(self.end, node.index + 1)
        self.gradients = [None] * (self.end - self.first)
        self.may_overwrite = not thread_state().recorders and current_trace() is None

        self.flags = bytearray(len(self.gradients))
        for node in sources:
            if node is not None and node.index < self.end:
                self.flags[node.index - self.first] = _WANTED | _SOURCE
        index: cython.Py_ssize_t
        result: cython.Py_ssize_t
        for index in range(self.first, self.end):
            op: Node = nodes[index]
            edge: Edge | None = op.edges
            while edge is not None and not self.wants_from(edge):
                edge = edge.sibling
            if edge is not None:
                for result in range(index, min(index + 1 + op.result_count, self.end)):
                    self.flags[result - self.first] |= _WANTED

    @cython.cfunc
    def wants(self, index: cython.Py_ssize_t) -> cython.bint:
        return index >= self.first and self.flags[index - self.first] & _WANTED

    @cython.cfunc
    def wants_from(self, edge: Edge) -> cython.bint:
        """Whether the edge leads on to a source."""
        if edge.parents is None:
            return self.wants(edge.parent)
        for parent in edge.parents:  # noqa: SIM110 (a generator would cost more than the loop)
            if self.wants(parent):
                return True
        return False

    @cython.cfunc
    def take(self, index: cython.Py_ssize_t) -> Any:
        """The total of a node, or a tuple for an op's several results, or None. Only those of sources stay here."""
        if not self.first <= index < self.end:
            return None
        result_count: cython.Py_ssize_t = cython.cast(Node, self.nodes[index]).result_count
        if result_count:
            parts = [self.take(index + 1 + result) for result in range(result_count)]
            return tuple(parts) if any([part is not None for part in parts]) else None
        place: cython.Py_ssize_t = index - self.first
        gradient = self.gradients[place]
        if not self.flags[place] & _SOURCE:
            self.gradients[place] = None
        return gradient

    @cython.cfunc
    def add(self, index: cython.Py_ssize_t, gradient: Any) -> Any:
        if gradient is None or not self.wants(index):
            return
        node: Node = self.nodes[index]
        place: cython.Py_ssize_t = index - self.first
        gradient = unbroadcast(gradient, node.shape, node.dtype)
        total = self.gradients[place]
        if total is None:
            self.gradients[place] = gradient
        elif not (self.flags[place] & _OWNED and _ADD.update(total, gradient)):
            self.gradients[place] = _ADD.apply((total, gradient))
            self.flags[place] |= _OWNED if self.may_overwrite else 0

    @cython.cfunc
    def add_along(self, edge: Edge, gradient: Any, result: cython.Py_ssize_t) -> Any:
        """Adds to the edge's parents what its rule makes of `gradient`, which is that of the node `result`."""
        if edge.parents is not None:
            for parent, pulled in zip(edge.parents, edge.pull(gradient), strict=True):
                self.add(parent, pulled)
        elif self.may_overwrite and (edge.function in _ADDERS or edge.function in _OVERWRITERS):
            if not self.update_in_place(edge, gradient, result):
                self.add(edge.parent, edge.pull(gradient))
            self.flags[edge.parent - self.first] |= _OWNED  # these rules return a new array
        else:
            self.add(edge.parent, edge.pull(gradient))

    @cython.cfunc
    def update_in_place(self, edge: Edge, gradient: Any, result: cython.Py_ssize_t) -> cython.bint:
        """For indexing and writes, whose plain rules would take the whole array's time. Returns whether it could."""
        if edge.function in _OVERWRITERS:
            is_spare = self.flags[result - self.first] & (_OWNED | _SOURCE) == _OWNED and edge.sibling is None
            if not (is_spare and _OVERWRITERS[edge.function](gradient, *edge.arguments[1:])):
                return False
            self.add(edge.parent, gradient)
            return True
        place: cython.Py_ssize_t = edge.parent - self.first
        total = self.gradients[place]
        if not (self.flags[place] & _OWNED and _ADDERS[edge.function](total, gradient, *edge.arguments[1:])):
            return False
        tell_other_threads(None, (gradient,), total)
        return True
