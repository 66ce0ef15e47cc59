"""What a tape records, and the backward pass over it.

Nodes lie in a list in the order of their ops, and edges name their parents by index, so nothing here recurses.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.autodiff.tape.edges import fit, has_shape, select
from cython.cimports.autodiff.tape.keys import is_missed, key_of, mark_if_followed, mark_if_missed
from cython.cimports.tensor.core.capi import PyObject_GC_UnTrack
from cython.cimports.tensor.engine.kinds import COMPLEX, REAL, kind_of
from cython.cimports.tensor.engine.recording import current_trace, tell_other_threads, thread_state

from autodiff.rules.table import ADDERS, OVERWRITERS, RULES, Form, rule_for
from autodiff.tape.edges import Edge
from tensor.core.dtypes import DType
from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive
from tensor.engine.operators import all_primitives
from tensor.engine.recording import Recorder

_RULES = cython.declare(dict, RULES)
_ELEMENTWISE = cython.declare(object, Form.ELEMENTWISE)
_ADDERS = cython.declare(dict, ADDERS)
_OVERWRITERS = cython.declare(dict, OVERWRITERS)
_ADD = cython.declare(Primitive, all_primitives()["add"])
_SHORT_TAPE = cython.declare(cython.Py_ssize_t, 100)  # nodes that are too few to set off a collection

# What the backward pass knows of a node.
_DEPENDENT = cython.declare(cython.uchar, 1)
_SOURCE = cython.declare(cython.uchar, 2)
_OWNED = cython.declare(cython.uchar, 4)  # nothing else refers to its gradient, so more can be added in place


@cython.freelist(64)
@cython.cclass
class Node:
    """A value that depends on a watched one. An op with several results has a node of its own, just before theirs."""

    if TYPE_CHECKING:
        index: int
        shape: tuple
        dtype: DType
        edges: Any
        result_count: int
        is_source: bool
        label: Any  # for display: the op's name, or the key that a source had in its nest


@cython.cclass
class Graph(Recorder):
    if TYPE_CHECKING:
        nodes: list
        nodes_by_key: dict
        snapshots: dict
        token: object  # marks the values that this recording has missed; None until there can be any
        is_persistent: bool
        has_operations: bool  # some gradients come from outside the table of rules

    def __init__(self, is_persistent: bool) -> None:
        self.is_persistent = is_persistent
        self.clear()

    @cython.ccall
    def clear(self) -> Any:
        self.nodes = []
        self.nodes_by_key = {}
        self.snapshots = {}
        self.token = None
        self.has_operations = False

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def tracks(self, key: object) -> cython.bint:
        return key in self.nodes_by_key or is_missed(key, self.token)

    @cython.ccall
    def node_of(self, value: Any) -> Node | None:
        if type(value) is not Tensor or cython.cast(Tensor, value)._key is None:
            return None
        return self.nodes_by_key.get(cython.cast(Tensor, value)._key)

    @cython.ccall
    def follow(self, value: Tensor) -> Node:
        """The node of a value, which is made if there is none."""
        node = self.node_of(value)
        if node is None:
            node = self.add_node(value)
            node.is_source = True
        return node

    def is_source(self, key: object) -> bool:
        return key in self.nodes_by_key and cython.cast(Node, self.nodes_by_key[key]).is_source

    @cython.cfunc
    def add_node(self, value: Tensor | None) -> Node:
        node: Node = Node.__new__(Node)
        node.index = len(self.nodes)
        if value is not None and kind_of(value.element_type) >= REAL:
            previous_shape: tuple = cython.cast(Node, self.nodes[-1]).shape if self.nodes else ()
            node.shape = previous_shape if previous_shape and has_shape(value, previous_shape) else value.extents()
            node.dtype = value.element_type
            self.nodes_by_key[key_of(value)] = node
        self.nodes.append(node)
        return node

    @cython.ccall
    def miss(self, primitive: Any, arguments: tuple, result: Any) -> Any:
        if self.token is None:
            self.token = object()
        mark_if_followed(self, self.token, primitive, arguments, result)

    @cython.ccall
    def record(self, primitive: Any, arguments: tuple, result: Any) -> Any:
        edges: Edge | None
        place: cython.Py_ssize_t
        if self.token is not None and mark_if_missed(self.token, primitive, arguments, result):
            return
        if type(primitive) is Primitive:
            if type(result) is Tensor and kind_of(cython.cast(Tensor, result).element_type) < REAL:
                return
            edges = self.edges_of(primitive, arguments, result)
        else:  # an `autodiff.tape.operations.Operation`
            needed = [self.node_of(operand) is not None for operand in arguments]
            kept = arguments if primitive.keeps_inputs else None
            edges = self.joint_edge(primitive.pull_back, [None, kept, needed], arguments)
            self.has_operations |= edges is not None
        if edges is None:
            return
        node: Node = self.add_node(None if type(result) is tuple else result)
        node.edges = edges
        node.label = cython.cast(Primitive, primitive).name if type(primitive) is Primitive else primitive.name
        if type(result) is tuple:
            node.result_count = len(result)
            for part in result:
                self.add_node(part)
        if node.index > _SHORT_TAPE and type(primitive) is Primitive:
            edges.hide_from_collector()
            for place in range(node.index, len(self.nodes)):
                PyObject_GC_UnTrack(cython.cast(cython.p_void, self.nodes[place]))

    @cython.cfunc
    def edges_of(self, primitive: Primitive, arguments: tuple, result: Any) -> Edge | None:
        """An edge for each operand that is followed and has a derivative, linked as siblings."""
        count: cython.Py_ssize_t = len(arguments) - len(primitive.parameter_names)
        edges: Edge | None = None
        edge: Edge | None
        position: cython.Py_ssize_t
        for position in range(count):
            parent: Node | None = self.node_of(arguments[position])
            if parent is None:
                continue
            rule = _RULES.get(primitive) or rule_for(primitive)
            if rule is None:
                return None
            partials: tuple = cython.cast(tuple, rule)[0]
            is_variadic: cython.bint = primitive.is_variadic and position >= len(partials) - 1
            partial = partials[min(position, len(partials) - 1)]
            if partial is None:
                continue
            kept: list = select(cython.cast(tuple, partial)[1], primitive, arguments, result)
            if is_variadic:
                edge = cython.cast(
                    Edge, self.joint_edge(cython.cast(tuple, partial)[0], kept, arguments[len(partials) - 1 : count])
                )
                edge.sibling = edges
                return edge
            edge = cython.cast(Edge, Edge.__new__(Edge))
            edge.function = cython.cast(tuple, partial)[0]
            edge.arguments = kept
            edge.conjugates = kind_of(parent.dtype) == COMPLEX and rule.form is _ELEMENTWISE
            edge.parent = parent.index
            edge.protect(self.snapshots)
            edge.sibling = edges
            edges = edge
        return edges

    @cython.cfunc
    def joint_edge(self, function: Any, arguments: list, operands: tuple) -> Edge | None:
        """One edge for a function that returns the gradients of all these operands."""
        nodes = [self.node_of(operand) for operand in operands]
        if not any(nodes):
            return None
        edge: Edge = Edge.__new__(Edge)
        edge.function = function
        edge.arguments = arguments
        edge.parents = [-1 if node is None else cython.cast(Node, node).index for node in nodes]
        edge.protect(self.snapshots)
        return edge

    @cython.ccall
    def backward(self, targets: list, seeds: list, sources: list, keep: cython.bint) -> list:
        """The gradient at each source node, or None. Unless `keep` is set, each edge is freed once it has run."""
        node: Node
        first: cython.Py_ssize_t = len(self.nodes)
        end: cython.Py_ssize_t = 0
        for node in sources:
            first = first if node is None else min(first, node.index)
        for node in targets:
            end = end if node is None else max(end, node.index + 1)
        if end <= first:
            return [None] * len(sources)
        if not keep:
            self.snapshots = {}
        totals: Totals = Totals.__new__(Totals)
        totals.nodes, totals.first = self.nodes, first
        totals.marks = self.dependents(sources, first, end)
        totals.gradients = [None] * (end - first)
        totals.may_overwrite = not thread_state().recorders and current_trace() is None
        place: cython.Py_ssize_t
        for place in range(len(targets)):
            node = targets[place]
            if node is not None and node.index >= first and totals.marks[node.index - first]:
                totals.add(node.index, seeds[place])

        index: cython.Py_ssize_t
        parent: cython.Py_ssize_t
        for index in range(end - 1, first - 1, -1):
            node = self.nodes[index]
            edge: Edge | None = node.edges
            if edge is None:
                continue
            if not keep:
                node.edges = None
            gradient = totals.take(index, node.result_count)
            while edge is not None and gradient is not None:
                if edge.parents is None:
                    if edge.parent >= first and totals.marks[edge.parent - first]:
                        totals.add_along(edge, gradient, totals.marks[index - first])
                elif _any_marked(edge.parents, totals.marks, first):
                    for parent, pulled in zip(edge.parents, edge.pull(gradient), strict=True):
                        if parent >= first and totals.marks[parent - first]:
                            totals.add(parent, pulled)
                edge = edge.sibling
        return [None if node is None or node.index >= end else totals.gradients[node.index - first] for node in sources]

    @cython.cfunc
    def dependents(self, sources: list, first: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bytearray:
        """For each node from `first` to `end`: _SOURCE, _DEPENDENT if a source leads to it, and otherwise zero."""
        marks: bytearray = bytearray(end - first)
        node: Node
        for node in sources:
            if node is not None and node.index < end:
                marks[node.index - first] = _SOURCE
        index: cython.Py_ssize_t
        result: cython.Py_ssize_t
        for index in range(first, end):
            node = self.nodes[index]
            edge: Edge | None = node.edges
            while edge is not None and not (
                edge.parent >= first and marks[edge.parent - first]
                if edge.parents is None
                else _any_marked(edge.parents, marks, first)
            ):
                edge = edge.sibling
            if edge is not None:
                for result in range(index, min(index + 1 + node.result_count, end)):
                    marks[result - first] = marks[result - first] or _DEPENDENT
        return marks


@cython.cclass
class Totals:
    """The gradients of one backward pass so far, for the nodes from `first` on."""

    if TYPE_CHECKING:
        nodes: list
        first: int
        marks: bytearray
        gradients: list
        may_overwrite: bool  # nobody records or traces this pass

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add(self, index: cython.Py_ssize_t, gradient: Any) -> cython.int:
        if gradient is None:
            return 0
        node: Node = self.nodes[index]
        place: cython.Py_ssize_t = index - self.first
        gradient = fit(gradient, node.shape, node.dtype)
        total = self.gradients[place]
        if total is None:
            self.gradients[place] = gradient
        elif not (self.marks[place] & _OWNED and _ADD.update(total, gradient)):
            self.gradients[place] = _ADD.apply((total, gradient))
            self.marks[place] |= _OWNED if self.may_overwrite else 0
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_along(self, edge: Edge, gradient: Any, marks: cython.uchar) -> cython.int:
        """Adds what an edge makes of the gradient of its op's result, whose node has `marks`."""
        place: cython.Py_ssize_t = edge.parent - self.first
        adder: Any = _ADDERS.get(edge.function) if self.may_overwrite else None
        overwriter = _OVERWRITERS.get(edge.function) if self.may_overwrite else None
        if adder is None and overwriter is None:
            return self.add(edge.parent, edge.pull(gradient))
        if overwriter is None:
            if self.marks[place] & _OWNED and adder(self.gradients[place], gradient, *edge.arguments[1:]):
                tell_other_threads(None, (gradient,), self.gradients[place])
                return 0
        elif (
            marks & (_OWNED | _SOURCE) == _OWNED and edge.sibling is None and overwriter(gradient, *edge.arguments[1:])
        ):
            self.add(edge.parent, gradient)
            self.marks[place] |= _OWNED
            return 0
        self.add(edge.parent, edge.pull(gradient))
        self.marks[place] |= _OWNED  # these rules return an array of its own
        return 0

    @cython.cfunc
    def take(self, index: cython.Py_ssize_t, result_count: cython.Py_ssize_t) -> Any:
        """The gradient of an op's result, or a tuple for its results, or None. Only those of sources stay here."""
        place: cython.Py_ssize_t = index - self.first
        if result_count:
            parts = [self.take(index + 1 + result, 0) for result in range(result_count)]
            return tuple(parts) if any([part is not None for part in parts]) else None
        if place >= len(self.gradients):
            return None
        gradient = self.gradients[place]
        if not self.marks[place] & _SOURCE:
            self.gradients[place] = None
        return gradient


@cython.cfunc
@cython.exceptval(-1, check=False)
def _any_marked(parents: list, marks: bytearray, first: cython.Py_ssize_t) -> cython.bint:
    parent: cython.Py_ssize_t
    for parent in parents:  # noqa: SIM110 (a generator would cost more than the loop)
        if parent >= first and marks[parent - first]:
            return True
    return False
