"""What a tape records: a node for each value that it follows, with edges to the operands of its op.

Nodes lie in a list in the order of their ops, and edges name their parents by index, so nothing here recurses.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.autodiff.tape.edges import has_shape, rule_arguments
from cython.cimports.autodiff.tape.keys import is_missed, key_of, mark_if_followed, mark_if_missed
from cython.cimports.tensor.core.capi import PyObject_GC_UnTrack
from cython.cimports.tensor.engine.kinds import COMPLEX, REAL, kind_of

from autodiff.rules.table import RULES, Form, rule_for
from autodiff.tape.edges import Edge
from autodiff.tape.shared_values import SharedValues
from tensor.core.dtypes import DType
from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive
from tensor.engine.recording import Recorder

_RULES = cython.declare(dict, RULES)
_ELEMENTWISE = cython.declare(object, Form.ELEMENTWISE)
_SHORT_TAPE = cython.declare(cython.Py_ssize_t, 100)  # nodes that are too few to set off a collection


@cython.freelist(64)
@cython.cclass
class Node:
    """A value that depends on a watched one. An op with several results has a node of its own, just before theirs."""

    if TYPE_CHECKING:
        index: int
        shape: tuple
        dtype: DType
        edges: Any  # the first Edge of its op, or None for a source and for one of several results
        result_count: int  # for an op with several results, and otherwise zero
        is_source: bool
        label: Any  # for display: the op's name, or the key that a source had in its nest


@cython.cclass
class Graph(Recorder):
    """The engine calls `record` after each op of this thread that has an operand with a key."""

    def __init__(self, is_persistent: bool) -> None:
        self.is_persistent = is_persistent
        self.clear()

    @cython.ccall
    def clear(self) -> Any:
        self.nodes: list = []
        self.nodes_by_key: dict = {}
        self.snapshots: dict = {}  # by address, the latest copy of each operand that others can write to
        self.shared: Any = None  # its SharedValues; None until there can be any
        self.token: object = None  # marks the values that this recording has missed; None until there can be any
        self.has_operations = False  # whether some gradients come from outside the table of rules

    @cython.ccall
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

    def note_shared(self, x: Tensor) -> None:
        self.shared = self.shared or SharedValues()
        self.shared.add(self, x)

    def note_write(self, x: Tensor, arrays: list, index: tuple, old_key: object) -> None:
        self.shared = self.shared or SharedValues()
        self.shared.follow_write(self, x, arrays, index, old_key)

    @cython.cfunc
    def add_node(self, value: Tensor | None) -> Node:
        node: Node = Node.__new__(Node)
        node.index = len(self.nodes)
        if value is not None and kind_of(value.element_type) >= REAL:
            # Neighbours share an equal shape, which spares the making of a tuple.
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
        if self.shared:
            self.shared.require_operands_unchanged(primitive, arguments, result)
        if self.token is not None and mark_if_missed(self.token, primitive, arguments, result):
            return
        if type(primitive) is Primitive:
            if type(result) is Tensor and kind_of(cython.cast(Tensor, result).element_type) < REAL:
                return
            edges = self.edges_of(primitive, arguments, result)
        else:  # an `Operation`
            is_wanted = [self.node_of(operand) is not None for operand in arguments]
            kept = arguments if primitive.keeps_inputs else None
            edges = self.joint_edge(primitive.pull_back, [None, kept, is_wanted], arguments)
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
            partial: tuple | None = cython.cast(tuple, partials[min(position, len(partials) - 1)])
            if partial is None:
                continue
            kept: list = rule_arguments(partial[1], primitive, arguments, result)
            if is_variadic:
                edge = cython.cast(Edge, self.joint_edge(partial[0], kept, arguments[len(partials) - 1 : count]))
                edge.sibling = edges
                return edge
            edge = cython.cast(Edge, Edge.__new__(Edge))
            edge.function = partial[0]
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
