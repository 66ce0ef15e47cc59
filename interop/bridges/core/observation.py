"""Follows one run of a function, to learn what it does or to undo it."""

import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from autodiff.guards.generators import numpy_and_python_generators
from interop.bridges.core.snapshot import Snapshot
from interop.bridges.core.state import StateRef, array_ref, buffer_ref, generator_ref, is_number
from interop.bridges.core.torch_attributes import buffers_of
from tensor.exchange.frameworks.registry import framework_named, framework_of

Result = TypeVar("Result")
SMALL_STATE_BYTES = 16 << 10  # an array of this size is cheap to save at every call


class WeakIdentitySet:
    """For arrays, whose `==` compares elements."""

    def __init__(self) -> None:
        self._items: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def add(self, item: Any) -> None:
        self._items[id(item)] = item

    def __contains__(self, item: Any) -> bool:
        return self._items.get(id(item)) is item

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._items.values()))


class _Current(threading.local):
    observation: "Observation | None" = None


current = _Current()
_running = 0  # on all threads


def _report_conversions() -> None:
    """Has the exchange tell us of the arrays that it reads, for as long as any observation runs."""
    for name in ("tensor", "torch") if "torch" in sys.modules else ("tensor",):
        framework_named(name).on_read = partial(_saw_conversion, name) if _running else None


def _saw_conversion(framework: str, array: Any) -> None:
    observation = current.observation
    if observation is not None and observation.is_in_function:
        observation.converted.append(array)
        observation.leaves_torch |= framework == "torch"


class Observation:
    """A snapshot of all that the function can reach, and what the callee reports while the function runs.

    Arrays other than torch's are copied until `budget` bytes are spent. torch tells of a write before it happens.
    """

    def __init__(
        self,
        owner: object,
        budget: int = 0,
        learns: bool = True,
        is_made_up: bool = False,
        snapshot: Snapshot | None = None,
    ) -> None:
        self.owner = owner  # the Effects of the function
        self.learns = learns  # if not, only writes matter
        self.is_made_up = is_made_up
        self.expects_changes = True
        self.is_in_function = False  # as opposed to in the bridge around it, or in a bridge that it calls
        self.snapshot = snapshot or Snapshot()
        self.reach = self.snapshot.reach
        self.before: dict[Hashable, tuple[StateRef, Any]] = {}
        self.buffers: list[StateRef] = []  # the modules' small ones
        self.inner: list[Any] = []  # the Effects of the bridges that it calls
        self.inner_callees: list[Any] = []
        self._budget: float = budget
        self._is_restored = False
        self._covered = 0, 0, 0  # how many of the reach's arrays, modules and generators

        self.called_modules: list[Any] = []
        self.read = WeakIdentitySet()  # arrays from outside
        self.captured = WeakIdentitySet()  # of those, the ones that were not detached first
        self.written = WeakIdentitySet()  # and the ones whose memory it wrote to
        self.own_seeds: set[int] = set()  # of the generators made for this run, whose draws are no effect
        self.converted: list[Any] = []
        self.graph_bytes = 0
        self.reads_values = False  # Python saw an array's values, so another input may take another path
        self.leaves_torch = False  # values went to NumPy or Python, where autograd cannot follow
        self.uses_autograd = False
        self.has_short_floats = False
        self.reads_sparse = False
        self.on_cover: Callable[[list[Any]], None] | None = None  # a callee's, told of each array that is found
        self.is_own: Callable[[Any], bool] = lambda value: False  # a callee's: whether the run made this array
        self.on_undo: list[Callable[[], object]] = []

    def cover(self, roots: Iterable[Any]) -> None:
        """Adds all that the roots lead to, as it is now."""
        self.snapshot.extend(roots)
        self.outside_function(self._cover_state)

    def _cover_state(self) -> None:
        reach, (array_count, module_count, generator_count) = self.reach, self._covered
        self._covered = len(reach.arrays), len(reach.modules), len(reach.generators)
        generators = reach.generators[generator_count:]
        # Another thread may be drawing from the global ones, and its draws must not be taken for the function's.
        if reach.objects and ("random" in reach.names or (self.learns and threading.active_count() == 1)):
            generators += numpy_and_python_generators()
        if reach.objects and self.learns and "torch" in sys.modules:  # otherwise the callee tells of each draw
            generators.append(sys.modules["torch"].default_generator)
        for generator in generators:
            self.note(generator_ref(generator))
        for module in reach.modules[module_count:]:
            self.cover_buffers(module)
        self._cover_arrays(reach.arrays[array_count:])

    def cover_buffers(self, module: Any) -> None:
        for name, buffer in buffers_of(module).items():
            if _size_of(buffer) <= SMALL_STATE_BYTES:
                self.buffers.append(buffer_ref(module, name))
                self.note(self.buffers[-1])

    def _cover_arrays(self, arrays: list[Any]) -> None:
        for array in arrays:
            size = _size_of(array)
            if framework_of(array).name == "torch":  # saved too, if it is small, for writes through a NumPy alias
                if size <= SMALL_STATE_BYTES and self.learns:
                    self.note(array_ref(array))
            elif size <= max(SMALL_STATE_BYTES, self._budget):
                self._budget -= size
                self.note(array_ref(array))
        if self.on_cover is not None:
            self.on_cover(arrays)

    def include(self, inner: Any, callee: Any) -> None:
        """Takes on the Effects of a bridge that the function is about to call."""
        if inner not in self.inner:
            self.inner.append(inner)
            self.inner_callees += [] if callee in self.inner_callees else [callee]
            self.cover(inner.roots)
            for ref in inner.state:
                if self.learns or ref.key in inner.advanced:
                    self.note(ref)

    def note(self, ref: StateRef) -> None:
        """Saves state that may be about to change."""
        if ref.key not in self.before:
            self.before[ref.key] = ref, self.outside_function(ref.save)

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Does `work`, in the course of which the function runs."""
        global _running
        enclosing = current.observation
        try:
            current.observation, _running = self, _running + 1
            _report_conversions()
            return work(*arguments)
        finally:
            current.observation, _running = enclosing, _running - 1
            _report_conversions()

    def inside_function(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return self._with_flag(True, work, arguments)

    def outside_function(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return self._with_flag(False, work, arguments)

    def _with_flag(self, is_in_function: bool, work: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        previous = self.is_in_function
        try:
            self.is_in_function = is_in_function
            return work(*arguments)
        finally:
            self.is_in_function = previous

    def changed_refs(self) -> list[StateRef]:
        return [ref for ref, state in self.before.values() if ref.save() not in (state, None)]

    def has_changed_objects(self) -> bool:
        return bool(self.snapshot.changed_containers() or self.snapshot.changed_attributes(self.is_own))

    def replaced_entries(self) -> list[tuple[Any, Any, Any]]:
        return list(self.snapshot.replaced_entries(self.is_own))

    def has_advanced_a_number(self) -> bool:
        """Whether it gave another value to a counter, or any other number that it also reads."""
        entries = [(old, holder[key]) for holder, key, old in self.replaced_entries() if key in self.reach.loaded]
        return any(is_number(old) and not (is_number(new) and new == old) for old, new in entries)

    def restore_objects(self) -> None:
        """Puts back the attributes and items, once."""
        if not self._is_restored:
            self.snapshot.restore(self.is_own, self.expects_changes)
            self._is_restored = True

    def undo(self) -> None:
        self.restore_objects()
        for restore in self.on_undo:
            restore()
        for ref, state in reversed(self.before.values()):  # where two overlap, the earlier has the older state
            if state is not None and ref.save() not in (state, None):
                ref.load(state)
        self.before.clear()


def _size_of(array: Any) -> float:
    try:
        return array.size * array.dtype.itemsize if framework_of(array).name == "tensor" else array.nbytes
    except (AttributeError, RuntimeError, ValueError):  # None, sparse, or not initialised yet
        return float("inf")
