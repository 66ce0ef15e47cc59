"""Follows a function's reads through the objects that they reach now, and into the functions that it calls."""

import importlib.util
import inspect
import os
import sys
import warnings
from collections import defaultdict
from typing import Any

from autodiff.guards import lookup
from autodiff.guards.builder import Guarded, is_plain
from autodiff.guards.bytecode import BUILT, CallSite, Path, reads_of
from autodiff.guards.checks import MISSING, read_attribute, read_cell, read_entry, read_global
from autodiff.guards.fingerprints import METADATA, is_mutable_array
from autodiff.guards.generators import makes_generators
from autodiff.guards.library import package_of
from autodiff.guards.lookup import Method
from autodiff.guards.walk import Value, Values, Walk, identity

_DEEPEST_GETTER = 4  # a property may read another without end, or itself
_ABSTRACT_FORWARD = "_forward_unimplemented"  # torch's, which only raises
_MOST_FORWARDED = 8  # a recursion may lengthen `*args` without end
_REPORTING_PACKAGES = frozenset({"logging", "loguru", "absl", "rich", "tqdm", "wandb"})
_REPORTING_FUNCTIONS = frozenset(
    {"debug", "info", "warning", "error", "exception", "critical", "log", "print", "write"}
    | {"set_description", "set_postfix"}
)


class Frame:
    """One call of one of the user's functions, with what is known of its arguments."""

    def __init__(self, walk: Walk, function: Guarded, arguments: list[Values], keywords: dict[str, Values]) -> None:
        self.walk, self.builder, self.function = walk, walk.builder, function
        self.locals: defaultdict[Any, dict[Any, Value]] = defaultdict(dict)
        self.varargs: Path | None = None
        self.extra: list[Values] = []  # what `varargs` starts with. It escapes if that is used, other than passed on.
        self.builder.pin(self.builder.read(function, read_attribute, "__code__"))  # reloaders replace it
        self.reads = reads_of(function.value.__code__)
        self._bind(arguments, dict(keywords))

    def _bind(self, arguments: list[Values], keywords: dict[str, Values]) -> None:
        function, code = self.function.value, self.function.value.__code__
        given = dict(zip(code.co_varnames[: code.co_argcount], arguments, strict=False))
        defaults: dict[str, Guarded] = {}
        if function.__defaults__:
            nodes = lookup.values(self.builder, self.builder.read(self.function, read_attribute, "__defaults__"))
            defaults |= zip(reversed(code.co_varnames[: code.co_argcount]), reversed(nodes), strict=False)
        if function.__kwdefaults__:
            nodes = lookup.values(self.builder, self.builder.read(self.function, read_attribute, "__kwdefaults__"))
            defaults |= zip(function.__kwdefaults__, nodes, strict=True)
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            if name not in given:
                given[name] = keywords.pop(name) if name in keywords else [None, defaults.get(name)]
            self._assign((name, 0), given[name])
        extra = arguments[code.co_argcount :]
        if code.co_flags & inspect.CO_VARARGS and len(extra) <= _MOST_FORWARDED:
            variable = code.co_varnames[code.co_argcount + code.co_kwonlyargcount], 0
            if sum(assigned == variable for assigned, _ in self.reads.assignments) == 1:  # only by the call
                self.varargs, self.extra, extra = Path("local", variable), extra, []
        for values in (*extra, *keywords.values()):
            self.walk.escape(values)

    def _assign(self, variable: Any, values: Values) -> bool:
        known = self.locals[variable]
        count = len(known)
        known.update(zip(identity(values), values, strict=True))
        return len(known) > count

    def run(self) -> Values:
        """Guards what the call reads, and gives what it may return, which is left to the caller to guard."""
        walk, reads = self.walk, self.reads
        walk.note_names(reads.names_read, reads.names_written)
        while any([self._assign(variable, self.evaluate(path)) for variable, path in reads.assignments]):
            pass  # a loop may assign `node = node.next`
        for path in reads.escapes:
            walk.escape(self.evaluate(path))
        for path in reads.tested:
            self.evaluate(path)
        for path in reads.compared:
            for value in self.evaluate(path):
                if isinstance(value, Guarded):
                    walk.compare(value)
        for call in reads.calls:
            self._call(call)
        return [value for path in reads.returns for value in self.evaluate(path)]

    def _call(self, call: CallSite) -> None:
        callees = self.evaluate(call.callee) or [None]
        builtin = call.callee.key if call.callee.kind == "global" and callees == [None] else None
        if builtin == "print" or all(map(_only_reports, callees)):
            return
        arguments = self._arguments(call.arguments)
        keywords = {name: self.evaluate(path) for name, path in call.keywords.items()}
        constants = [path.key if path and path.kind == "constant" else MISSING for path in call.arguments]
        if builtin in ("getattr", "hasattr") and arguments and len(constants) > 1 and isinstance(constants[1], str):
            arguments[0] = [self._attribute(owner, constants[1]) for owner in arguments[0]]
        elif call.callee.kind == "global" and call.callee.key in ("getattr", "hasattr", "vars"):
            self.walk.note_any_name()
        elif builtin in ("len", "bool") and arguments:
            arguments[0] = [self._measure(owner, builtin) for owner in arguments[0]]
        elif builtin in ("isinstance", "callable", "type") and arguments and len(constants) < 3:
            nodes = [value for value in arguments[0] if isinstance(value, Guarded)]  # whose types are guarded already
            arguments[0] = [lookup.class_of(self.builder, node) for node in nodes if builtin == "type"]
        for callee in callees:
            if isinstance(callee, Guarded) and callee.value is os.getenv:
                self.walk.escape([self.builder.constant(os.environ)])
            if isinstance(callee, Guarded) and makes_generators(callee.value):
                seeds = [value for values in (*arguments, *keywords.values()) for value in values]
                self.walk.never_repeats |= None in constants or not seeds or any(map(_is_none, seeds))
            if _is_dict_get(callee) and constants and constants[0] is not MISSING:
                assert isinstance(callee, Method) and callee.owner
                self.walk.escape([self.builder.read(callee.owner, read_entry, constants[0])])
                callee = None
            self.walk.call(callee, arguments, keywords)

    def _arguments(self, paths: list[Path | None]) -> list[Values]:
        """Those whose positions are known. The others escape."""
        known = next((n for n, path in enumerate(paths) if path and path.kind == "unpacked"), len(paths))
        arguments, rest = [self.evaluate(path) for path in paths[:known]], paths[known:]
        if self.varargs and rest[:1] == [Path("unpacked", None, self.varargs)]:
            arguments, rest = arguments + self.extra, rest[1:]
        for path in rest:
            self.walk.escape(self.evaluate(path))
        return arguments

    def evaluate(self, path: Path | None) -> Values:
        if path is None or path.kind in ("constant", "updated", "null"):
            return [None]
        if path.kind == "unpacked":
            self.walk.escape(self.evaluate(path.base))
            return [None]
        if path.kind in BUILT or path == self.varargs:
            for values in map(self.evaluate, path.key) if path.kind in BUILT else self.extra:
                self.walk.escape(values)
            return [None]
        if path.kind == "local":
            return list(self.locals[path.key].values())
        if path.base is None:
            return [self._variable(path)]
        return [value for owner in self.evaluate(path.base) for value in self._step(owner, path)]

    def _variable(self, path: Path) -> Value:
        if path.kind == "import":
            return self._import(*path.key)
        node = self.builder.read(self.function, read_cell if path.kind == "free" else read_global, path.key)
        return None if node.value is MISSING else node  # a builtin

    def _import(self, name: str, level: int, has_names: bool) -> Value:
        if level:
            package = self.function.value.__globals__.get("__package__")
            name = importlib.util.resolve_name("." * level + name, package) if package else name
        modules = self.builder.constant(sys.modules)
        module = self.builder.read(modules, read_entry, name)  # if the trace imports it, the next one will follow it
        return module if has_names else self.builder.read(modules, read_entry, name.partition(".")[0])

    def _step(self, owner: Value, path: Path) -> Values:
        if isinstance(owner, Guarded) and is_plain(owner.value):
            return [None]
        if path.kind == "attribute":
            return [self._attribute(owner, path.key, path.is_overwritten)]
        if path.kind == "truth":
            return [self._measure(owner, "bool")]
        found: Any = None
        if isinstance(owner, Guarded):
            if path.kind == "super":
                found = self._inherited(owner, path.key) if path.key else None
            elif path.kind == "item":
                found = lookup.item(self.builder, owner, path.key)
            elif path.kind == "own item":
                found = lookup.item(self.builder, owner, self.function.value.__globals__.get("__name__"))
            elif path.kind == "any item":  # of a sequence it may be a slice, which is a new container
                is_table = type(owner.value) is dict and owner.value is not sys.modules
                found = self.walk.members(owner) if is_table else None
            elif path.kind == "membership":
                if type(owner.value) in lookup.DICTS:
                    self.builder.summarise(owner, list)
                    self.walk.escape(lookup.keys(self.builder, owner))
                    found = []
            elif type(owner.value) in lookup.SEQUENCES:
                found = self.walk.members(owner)
            else:
                found = lookup.submodules(self.builder, owner)
        if found is None:
            self.walk.escape([owner])
        return found or [None]

    def _measure(self, owner: Value, builtin: str) -> Value:
        """Guards `len` or `bool` of an object, such as a dataset, and nothing that it holds."""
        if not isinstance(owner, Guarded) or is_plain(owner.value):
            return None
        if builtin == "bool" and (hasattr(type(owner.value), "__array__") or is_mutable_array(owner.value)):
            self.walk.escape([owner])
        else:
            self.builder.read(owner, lookup.read_measure, builtin)
        return None

    def _inherited(self, owner: Guarded, name: str) -> Values:
        is_class = isinstance(owner.value, type)
        kind = owner if is_class else lookup.class_of(self.builder, owner)
        members = lookup.overridden(self.builder, kind.value, name)
        if any(not lookup.is_library(member.value) for member in members[1:]):
            members = [member for member in members if getattr(member.value, "__name__", "") != _ABSTRACT_FORWARD]
        bound = [lookup.bind(self.builder, member, None if is_class else owner, kind, name) for member in members]
        return [self._resolved(value) for value in bound]

    def _attribute(self, owner: Value, name: str, is_overwritten: bool = False) -> Value:
        if not isinstance(owner, Guarded) or (name not in METADATA and is_mutable_array(owner.value)):
            self.walk.escape([owner])
            if isinstance(owner, Guarded) and name == "grad":
                return self.builder.read(owner, read_attribute, name)
            return None
        if name in METADATA and hasattr(type(owner.value), "__array__") and lookup.is_library(owner.value):
            self.builder.read(owner, lookup.read_metadata, name)
            return None
        if is_overwritten and lookup.read_class_attribute(type(owner.value), name) is MISSING:
            return None
        return self._resolved(lookup.attribute(self.builder, owner, name))

    def _resolved(self, value: Value) -> Value:
        """For a property, what it gives, if that can be only one thing. Otherwise all that it may give escapes."""
        if not (isinstance(value, Method) and value.is_getter):
            return value
        walk, key = self.walk, identity([value])
        if key not in walk.getter_results:
            if walk.getters_running == _DEEPEST_GETTER or not walk.is_users_function(value.function.value):
                walk.call(value, [], {})
                return None
            walk.getters_running += 1
            results = Frame(walk, value.function, [[value.owner]], {}).run()
            walk.getters_running -= 1
            if len(results) != 1:
                walk.escape(results)
            walk.getter_results[key] = results[0] if len(results) == 1 else None
        return walk.getter_results[key]


def _only_reports(callee: Value) -> bool:
    """Whether it writes its arguments to a log, so that no result depends on them."""
    if isinstance(callee, Method):
        return package_of(callee.function.value) in _REPORTING_PACKAGES and callee.name in _REPORTING_FUNCTIONS
    if callee is None or package_of(callee.value) not in _REPORTING_PACKAGES:
        return callee is not None and callee.value is warnings.warn
    return getattr(callee.value, "__name__", None) in _REPORTING_FUNCTIONS


def _is_none(value: Value) -> bool:
    return isinstance(value, Guarded) and value.value is None


def _is_dict_get(callee: Value) -> bool:
    return isinstance(callee, Method) and callee.function.value is dict.get and callee.owner is not None
