"""The attributes and items of all that a function can reach, as they were before it ran."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator
from types import CellType
from typing import Any

from interop.bridges.core.reach import Reach, attributes_of, fields_of

IsOwn = Callable[[Any], bool]  # whether a value is an array that the run has made
_UNSET = object()


class Snapshot:
    def __init__(self) -> None:
        self.reach = Reach()
        self._contents: list[tuple[Any, list[Any]]] = []
        self._attributes: list[tuple[Any, dict[str, Any]]] = []

    def extend(self, roots: Iterable[Any]) -> None:
        reach = self.reach
        reach.extend(roots)
        self._contents += [(each, _contents_of(each)) for each in reach.containers[len(self._contents) :]]
        self._attributes += [(each, attributes_of(each)) for each in reach.instances[len(self._attributes) :]]

    def is_current(self) -> bool:
        """Whether every attribute and item is as it was, so that a new search would find the same."""
        return not self.changed_containers() and all(_same_attributes(x, old) for x, old in self._attributes)

    def changed_containers(self) -> list[tuple[Any, list[Any]]]:
        # Most are a module's empty dicts of hooks.
        return [(x, old) for x, old in self._contents if (old or x) and not _same(_contents_of(x), old)]

    def changed_attributes(self, is_own: IsOwn) -> list[tuple[Any, str, Any]]:
        """The instance, name and old value of each that the function changed, as opposed to another thread."""
        changed = []
        for instance, old in self._attributes:
            if not _same_attributes(instance, old):
                new = attributes_of(instance)
                for name in old.keys() | new.keys():
                    was, value = old.get(name, _UNSET), new.get(name, _UNSET)
                    if was is not value and (self.reach.may_assign(instance, name) or _holds_any(value, is_own)):
                        changed.append((instance, name, was))
        return changed

    def replaced_entries(self, is_own: IsOwn) -> Iterator[tuple[Any, Any, Any]]:
        """The dict or list, the key and the old value of each entry or attribute that has been given another value."""
        for instance, name, was in self.changed_attributes(is_own):
            if name in getattr(instance, "__dict__", ()):
                yield vars(instance), name, was
        for container, old in self.changed_containers():
            if isinstance(container, dict):
                entries = zip(old[: len(old) // 2], old[len(old) // 2 :], strict=True)
                yield from ((container, key, was) for key, was in entries if dict.get(container, key, was) is not was)
            elif isinstance(container, list) and len(container) == len(old):
                yield from ((container, at, was) for at, was in enumerate(old) if container[at] is not was)

    def restore(self, is_own: IsOwn, expects_changes: bool) -> None:
        """A change to a container that is not expected is another thread's, unless it has added the run's arrays."""
        for container, old in self.changed_containers():
            if expects_changes or any(_holds_any(item, is_own) for item in _contents_of(container)):
                _refill(container, old)
        for instance, name, old in self.changed_attributes(is_own):
            _set_attribute(instance, name, old)

    def accept(self, objects: Iterable[Any]) -> None:
        """Takes these containers and instances as they are now for what to put back."""
        ids = set(map(id, objects))
        self._contents = [(x, _contents_of(x) if id(x) in ids else old) for x, old in self._contents]
        self._attributes = [(x, attributes_of(x) if id(x) in ids else old) for x, old in self._attributes]


def _holds_any(value: Any, is_own: IsOwn) -> bool:
    if type(value) not in (tuple, list, dict):
        return is_own(value)
    return any(map(is_own, value.values() if type(value) is dict else value))


def _set_attribute(instance: Any, name: str, value: Any) -> None:
    """Past any `__setattr__`."""
    field = fields_of(type(instance)).get(name)
    if field is not None:
        field.__delete__(instance) if value is _UNSET else field.__set__(instance, value)
    elif value is _UNSET:
        del vars(instance)[name]
    else:
        vars(instance)[name] = value


def _contents_of(container: Any) -> list[Any]:
    """Of a dict, its keys and then its values."""
    if isinstance(container, dict):
        return [*container.keys(), *container.values()]
    if type(container) is not CellType:
        return list(container)
    with contextlib.suppress(ValueError):
        return [container.cell_contents]
    return []


def _same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _same_attributes(instance: Any, old: dict[str, Any]) -> bool:
    new = attributes_of(instance)
    return list(new) == list(old) and all(map(operator.is_, new.values(), old.values()))


def _refill(container: Any, contents: list[Any]) -> None:
    if type(container) is CellType:
        if contents:
            container.cell_contents = contents[0]
        else:
            del container.cell_contents
        return
    container.clear()
    if isinstance(container, dict):
        half = len(contents) // 2
        for key, value in zip(contents[:half], contents[half:], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(contents)
    else:
        container.extend(contents)
