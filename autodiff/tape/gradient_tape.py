"""Reverse mode, with the interface of TensorFlow's tape."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Literal

import cython
from cython.cimports.autodiff.tape.backward import backward
from cython.cimports.autodiff.tape.keys import require_seen
from cython.cimports.autodiff.tape.leaves import as_seed, flatten_tensors, leaf_keys, unshared, wants_zeros
from cython.cimports.cpython.weakref import PyWeakref_NewRef
from cython.cimports.tensor.engine.batches import require_opened_inside
from cython.cimports.tensor.engine.kinds import REAL, kind_of
from cython.cimports.tensor.engine.recording import thread_state

from autodiff.tape.edges import Edge
from autodiff.tape.graph import Graph, Node
from autodiff.tape.jacobians import BackwardPass, jacobians_by_row, jacobians_of
from autodiff.tape.leaves import matching_leaves
from tensor.engine.array import Tensor

_MOST_SHOWN_NODES = 48


@cython.cclass
class GradientTape:
    """Records the ops that this thread runs on watched Tensors, and takes gradients through them.

    >>> import autodiff, numpy, tensor
    >>> x = tensor.from_dlpack(numpy.array([1.0, 2.0]))
    >>> with autodiff.GradientTape() as tape:
    ...     tape.watch(x)
    ...     y = (x * x).sum()
    >>> tape.gradient(y, x).tolist()
    [2.0, 4.0]

    A tape gives one gradient and frees what it kept on the way, unless it is `persistent`. In a notebook it draws its
    graph, before and after.
    """

    __weakref__: object
    _graph: Graph
    _watched: dict  # by id: a weak reference to each watched Tensor, and the node that it had then
    _spent_nodes: Any  # None until it has given its one gradient; then its last nodes, for display

    def __init__(self, persistent: bool = False) -> None:
        self._graph = Graph(persistent)
        self._watched = {}
        self._spent_nodes = None

    def __enter__(self) -> GradientTape:
        self._check_unused()
        thread_state().open(self._graph, is_passive=True)
        return self

    def __exit__(self, *exception: object) -> None:
        thread_state().close(self._graph)

    def watch(self, nest: Any) -> None:
        """Follows each Tensor of a nest from now on. Its gradient is that of the values it has now."""
        self._check_unused()
        leaves: list
        leaves, structure = flatten_tensors(nest, "source", floats_only=True)
        require_opened_inside(self._graph, leaves)
        keys: list = leaf_keys(structure, None, [])
        for place in range(len(leaves)):
            leaf = leaves[place]
            if type(leaf) is Tensor:
                node: Node = self._graph.follow(leaf)
                self._watched[id(leaf)] = (PyWeakref_NewRef(leaf, None), node)
                if node.is_source and node.label is None:
                    node.label = keys[place]

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Hides the ops in its block from this tape."""
        require_opened_inside(self._graph, ())
        state = thread_state()
        if self._graph not in state.recorders:
            raise RuntimeError("this tape is not recording on this thread")
        state.stop(self._graph)
        try:
            yield
        finally:
            state.start(self._graph, is_passive=True)

    def reset(self) -> None:
        """Forgets everything that was watched and recorded."""
        self._graph.clear()
        self._watched.clear()
        self._spent_nodes = None

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Literal["none", "zero"] = "none",
    ) -> Any:
        """The gradient of the sum of `target`, weighted by `output_gradients`, as a nest like `sources`.

        A source that the target does not depend on gets None, or zeros with `unconnected_gradients="zero"`.
        """
        self._check_unused()
        zeros = wants_zeros(unconnected_gradients)
        targets, target_structure = flatten_tensors(target, "target", floats_only=False)
        leaves, structure = flatten_tensors(sources, "source", floats_only=True)
        require_opened_inside(self._graph, targets + leaves)
        if output_gradients is None:
            given = [None] * len(targets)
        else:
            given = matching_leaves(output_gradients, target_structure, "output gradient")
        seeds = [
            as_seed(1 if given[index] is None else given[index], leaf, "output gradient", target_structure, index)
            if type(leaf) is Tensor and kind_of(cython.cast(Tensor, leaf).element_type) >= REAL
            else None
            for index, leaf in enumerate(targets)
        ]
        try:
            gradients = self._backward(targets, seeds, leaves, self._graph.is_persistent)
        finally:
            self._finish()
        return structure.unflatten(unshared(gradients, leaves, zeros, [] if output_gradients is None else seeds))

    def jacobian(self, target: Any, sources: Any, unconnected_gradients: Literal["none", "zero"] = "none") -> Any:
        """For each target, a nest like `sources` of arrays of shape `target.shape + source.shape`."""
        self._check_unused()
        zeros = wants_zeros(unconnected_gradients)
        targets, target_structure = flatten_tensors(target, "target", floats_only=True)
        leaves, structure = flatten_tensors(sources, "source", floats_only=True)
        try:
            blocks = [
                structure.unflatten(jacobians_of(leaf, leaves, self._backward_pass(leaf, leaves), zeros))
                if type(leaf) is Tensor
                else None
                for leaf in targets
            ]
        finally:
            self._finish()
        return target_structure.unflatten(blocks)

    def batch_jacobian(self, target: Any, source: Any, unconnected_gradients: Literal["none", "zero"] = "none") -> Any:
        """The Jacobian of each row of `target` by the same row of `source`, which may be a nest of Tensors.

        For shapes `(rows, *a)` and `(rows, *b)` it has shape `(rows, *a, *b)`. All rows share their backward passes.
        It raises ValueError if a row of the target depends on another row of the source, which takes about
        `log2(rows) + 3` more passes to check.

        >>> import autodiff, tensor
        >>> x = tensor.asarray([[1.0, 2.0], [3.0, 4.0]])
        >>> with autodiff.GradientTape() as tape:
        ...     tape.watch(x)
        ...     y = x * x
        >>> tape.batch_jacobian(y, x)[1].tolist()
        [[6.0, 0.0], [0.0, 8.0]]
        """
        self._check_unused()
        zeros = wants_zeros(unconnected_gradients)
        if type(target) is not Tensor:
            raise TypeError(f"the target of batch_jacobian must be one Tensor, not {type(target).__name__}")
        flatten_tensors(target, "target", floats_only=True)
        leaves, structure = flatten_tensors(source, "source", floats_only=True)
        for leaf in leaves:
            if type(leaf) is Tensor and (not target.ndim or target.shape[:1] != leaf.shape[:1]):
                raise ValueError(
                    "batch_jacobian needs a target and a source with the same number of rows on their first axis, "
                    f"not shapes {target.shape} and {leaf.shape}"
                )
        try:
            return structure.unflatten(jacobians_by_row(target, leaves, self._backward_pass(target, leaves), zeros))
        finally:
            self._finish()

    def __repr__(self) -> str:
        from autodiff.tape.display import format_tape

        return format_tape(self._summary())

    def _repr_html_(self) -> str:
        from autodiff.tape.display import tape_html

        return tape_html(self._summary())

    def _summary(self) -> Any:
        from autodiff.tape.display import summarise

        if self._spent_nodes is not None:
            return summarise(self._spent_nodes, "used", False, _MOST_SHOWN_NODES)
        state = "recording" if self._graph in thread_state().recorders else "stopped"
        return summarise(self._graph.nodes, state, self._graph.is_persistent, _MOST_SHOWN_NODES)

    def _backward_pass(self, target: Tensor, sources: list[Any]) -> BackwardPass:
        def pull_back(seed: Tensor) -> list[Any]:
            return self._backward([target], [seed], sources, True)

        require_opened_inside(self._graph, [target, *sources])
        if not self._graph.is_persistent:  # so that it does not count as a tape that records the Jacobian
            thread_state().close(self._graph)
        shapes = {cython.cast(Node, node).shape or () for node in self._graph.nodes}
        return BackwardPass(pull_back, not self._graph.has_operations, max(map(math.prod, [target.shape, *shapes])))

    @cython.cfunc
    def _backward(self, targets: list, seeds: list, sources: list, keep: cython.bint) -> list:
        graph: Graph = self._graph
        if not graph.is_persistent:  # a persistent tape that is still open records its own backward pass
            thread_state().close(graph)
        for target in targets:
            require_seen(target, graph.token)
        source_nodes = []
        for source in sources:
            watched = self._watched.get(id(source))
            source_nodes.append(watched[1] if watched and watched[0]() is source else graph.node_of(source))
        return backward(graph, [graph.node_of(target) for target in targets], seeds, source_nodes, keep)

    @cython.cfunc
    def _finish(self) -> Any:
        """Unless the tape is persistent, frees all that it has kept."""
        if self._graph.is_persistent:
            return
        nodes: list = self._graph.nodes[-_MOST_SHOWN_NODES:]
        self.reset()
        self._spent_nodes = nodes
        node: Node
        for node in nodes:
            edge: Edge | None = node.edges
            while edge is not None:
                edge.release()
                edge = edge.sibling

    @cython.cfunc
    def _check_unused(self) -> Any:
        if self._spent_nodes is not None:
            raise RuntimeError(
                "this tape has given its one gradient and freed what it kept; "
                "make it with GradientTape(persistent=True), or call reset() and record again"
            )
