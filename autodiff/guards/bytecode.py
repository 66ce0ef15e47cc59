"""Finds in a function's bytecode the paths that it reads, such as `self.layers[0].rate`, and what it does with each.

The instructions run on a stack of paths. One that is not known here makes everything on the stack escape, so a new
version of Python can make guards wider but not narrower.
"""

from __future__ import annotations

import dis
import re
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, TypeGuard


class Path(NamedTuple):
    """A variable, or one step from the path `base`. None in a path's place is a value that the function computed.

    The kinds without a base are "local", "free", "global", "import" and "constant". Those with one are "attribute",
    "super", "item", "any item" (indexed by a variable), "own item" (by the module's name), "element" (of a loop),
    "unpacked" (by `*`), "truth" and "membership" (searched by `in`). A "text" or a "sequence" is built by the
    function, from the paths in its key.
    """

    kind: str
    key: Any = None
    base: Path | None = None
    is_overwritten: bool = False  # the function has always assigned to it before this read

    def prefixes(self) -> Iterator[Path]:
        """This path, its base, and so on down to the variable."""
        path: Path | None = self
        while path is not None:
            yield path
            path = path.base


class CallSite(NamedTuple):
    callee: Path
    arguments: list[Path | None]
    keywords: dict[str, Path | None]


@dataclass
class Reads:
    """What a function and the code nested in it do. The key of a local is its name and the number of its scope."""

    escapes: list[Path] = field(default_factory=list)  # used in a way that may read any part of them
    compared: list[Path] = field(default_factory=list)  # with each other, by `is`
    tested: list[Path] = field(default_factory=list)  # for being None or another constant, or by `if` or `in`
    returns: list[Path | None] = field(default_factory=list)  # by the function itself
    calls: list[CallSite] = field(default_factory=list)
    assignments: list[tuple[Any, Path | None]] = field(default_factory=list)  # to locals
    names_read: set[str] = field(default_factory=set)  # attributes of any object, and strings that could name one
    names_written: set[str] = field(default_factory=set)

    def paths(self) -> list[Path]:
        found = [*self.escapes, *self.compared, *self.tested, *self.returns, *[path for _, path in self.assignments]]
        for call in self.calls:
            found += [call.callee, *call.arguments, *call.keywords.values()]
        return [path for path in found if path is not None]


# Methods of containers that return nothing of what the container holds.
WRITING_METHODS = frozenset({"append", "appendleft", "extend", "insert", "add", "update", "clear", "discard"})

_NULL = Path("null")  # the slot that Python keeps beside a callable
_UPDATED = Path("updated")  # the result of `+=` and its like
_SUPER = Path("global", "super")
_CONSTRUCTORS = ("__init__", "__post_init__")  # they write to a new object, not to one that is guarded
_IGNORED = frozenset({"RESUME", "NOP", "PRECALL", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS", "NOT_TAKEN"})
_PUSHES_ONE = re.compile("(BINARY|UNARY|BUILD)_.*|COMPARE_OP|MAKE_FUNCTION|SET_FUNCTION_ATTRIBUTE")
_BUILDS_TEXT = re.compile("FORMAT_.*|CONVERT_VALUE|BUILD_STRING")
_BRANCHES_ON_TRUTH = re.compile("POP_JUMP_.*IF_(TRUE|FALSE)")
BUILT = ("text", "sequence")
_VARIABLE_ACCESS = re.compile("(LOAD|STORE)_(?:FAST|DEREF)")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_known: dict[int, Reads] = {}  # by identity, since equal code objects may have different constants, as 0.0 and -0.0


def reads_of(code: CodeType) -> Reads:
    reads = _known.get(id(code))
    if reads is None:
        reads = Reads()
        _Scope(code, reads, {name: Path("free", place) for place, name in enumerate(code.co_freevars)}, []).run()
        _known[id(code)] = reads
        weakref.finalize(code, _known.pop, id(code), None)
    return reads


class _Scope:
    """One code object. Jumps are not followed: a local stands for everything that is ever assigned to it."""

    def __init__(self, code: CodeType, reads: Reads, outer: dict[str, Path], scopes: list[CodeType]) -> None:
        self.code, self.reads, self.scopes = code, reads, scopes
        number = len(scopes)
        scopes.append(code)
        self.variables = {name: Path("local", (name, number)) for name in code.co_varnames + code.co_cellvars}
        # The arguments of nested code are not known, nor is what `*args` and `**kwargs` hold.
        first_unknown = 0 if number else code.co_argcount + code.co_kwonlyargcount
        unknown = code.co_varnames[first_unknown : _parameter_count(code)]
        reads.assignments += [((name, number), None) for name in unknown]
        self.variables |= {name: outer[name] for name in code.co_freevars}
        self.stack: list[Path | None] = []
        self.instructions = list(dis.get_instructions(code))
        stored = [step.argval for step in self.instructions if "STORE" in step.opname and step.opname != "STORE_ATTR"]
        self.reassigned = {name for names in stored for name in (names if isinstance(names, tuple) else [names])}
        self.keyword_names: tuple[str, ...] = ()
        self.overwritten: set[Path] = set()
        self.overwritten_on_entry: set[Path] = set()  # before the first branch, and so whichever way the code goes
        self.has_branched = bool(code.co_exceptiontable)

    def run(self) -> None:
        instructions = self.instructions
        for instruction, following in zip(instructions, [*instructions[1:], instructions[-1]], strict=True):
            name = instruction.opname
            if name == "FOR_ITER" and _kind(self._top()) == "element":
                self._start_block()
                continue
            if instruction.is_jump_target or name == "PUSH_EXC_INFO":
                self._escape(len(self.stack))
                self._start_block()
            if name == "GET_ITER" and following.opname == "FOR_ITER":
                iterable = self._pop()
                self._escape(len(self.stack))
                self.stack.append(_step("element", None, iterable))
            elif name not in _IGNORED:
                if name == "CALL" and following.opname == "RAISE_VARARGS" and _kind(self._top()) == "text":
                    self.stack[-1] = None  # an error's message is no part of any result
                self._execute(instruction)
            self.has_branched |= instruction.opcode in _JUMPS
        for constant in self.code.co_consts:
            if isinstance(constant, CodeType):
                _Scope(constant, self.reads, self.variables, self.scopes).run()
            else:
                names = constant if isinstance(constant, tuple) else [constant]
                self.reads.names_read.update(name for name in names if isinstance(name, str))
        for path in self.reads.paths():
            self._note_names(path)

    def _start_block(self) -> None:
        self.has_branched = True
        self.overwritten = set(self.overwritten_on_entry)

    def _execute(self, instruction: dis.Instruction) -> None:
        name, value = instruction.opname, instruction.argval
        effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        if accesses := _VARIABLE_ACCESS.findall(name):  # one instruction may hold two
            for access, variable in zip(accesses, value if isinstance(value, tuple) else [value], strict=True):
                if access == "STORE":
                    self._assign(self.variables[variable])
                elif name == "LOAD_FAST_AND_CLEAR" or self._loads_cell(name, variable):
                    self.stack.append(None)  # only set aside during a comprehension, or put in a closure
                else:
                    self.stack.append(self.variables[variable])
        elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
            self.stack += [_NULL, Path("global", value)][-effect:]  # an attribute of it may be what is called
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self.stack.append(None if isinstance(value, CodeType) else Path("constant", value))
        elif name in ("PUSH_NULL", "LOAD_CLOSURE"):
            self.stack.append(_NULL)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            self.stack += [self._attribute(self._pop(), value), _NULL][: 1 + effect]
        elif name == "LOAD_SUPER_ATTR":
            self.reads.names_read.add(value)
            self.stack += [_step("super", value, self._pop_many(3)[2]), _NULL][: 3 + effect]
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
            self._index()
        elif name == "BINARY_OP" and instruction.argrepr.endswith("="):
            self._update_in_place()
        elif name in ("STORE_ATTR", "STORE_SUBSCR"):
            self._store(value if name == "STORE_ATTR" else None)
        elif name == "KW_NAMES":
            self.keyword_names = self.code.co_consts[instruction.arg or 0]
        elif name in ("CALL", "CALL_KW"):
            self._call(value, has_names=name == "CALL_KW")
        elif name == "CALL_FUNCTION_EX":
            self._call_unpacking(*self._pop_many(1 - effect))
        elif name == "DICT_MERGE":
            self._escape(1)
        elif name in ("BUILD_TUPLE", "BUILD_LIST") or _BUILDS_TEXT.fullmatch(name):
            kind = "text" if _BUILDS_TEXT.fullmatch(name) else "sequence"
            self.stack.append(Path(kind, tuple(self._pop_many(1 - effect))))
        elif name == "LIST_EXTEND" and value == 1:
            start, rest = self._pop_many(2)
            self.stack.append(Path("sequence", (*_parts(start), Path("unpacked", None, rest))))
        elif "LIST_TO_TUPLE" in name or (name == "CALL_INTRINSIC_1" and "LIST_TO_TUPLE" in instruction.argrepr):
            pass
        elif name in ("TO_BOOL", "UNARY_NOT"):
            self._test("truth")
            self.stack.append(None)
        elif _BRANCHES_ON_TRUTH.fullmatch(name):
            self._test("truth")
            self._escape(len(self.stack))
        elif name == "CONTAINS_OP":
            self._test("membership")
            self._escape(1)
            self.stack.append(None)
        elif name in ("COPY", "SWAP"):
            items = self._pop_many(value)
            self.stack += [*items, items[0]] if name == "COPY" else [items[-1], *items[1:-1], items[0]]
        elif name == "IS_OP":
            operands = self._pop_many(2)
            has_constant = any(path and path.kind == "constant" for path in operands)
            (self.reads.tested if has_constant else self.reads.compared).extend(filter(_is_variable, operands))
            self.stack.append(None)
        elif name.endswith("_NONE"):
            self.reads.tested += filter(_is_variable, [self._pop()])
            self._escape(len(self.stack))
        elif name == "RETURN_VALUE" and self.code is self.scopes[0]:
            self.reads.returns.append(self._pop())
            self._escape(len(self.stack))
        elif name == "POP_TOP":
            self._pop()
        elif name == "IMPORT_NAME":
            level, names = self._pop_many(2)
            self.stack.append(Path("import", (value, level.key if level else 0, bool(names and names.key))))
        elif name == "IMPORT_FROM":
            module = self._pop()
            self.stack += [module, self._attribute(module, value)]
        elif _PUSHES_ONE.fullmatch(name):
            self._escape(1 - effect)
            self.stack.append(None)
        else:
            if name.startswith("LOAD") and isinstance(value, str):
                self.stack.append(self.variables.get(value, Path("global", value)))
            self._escape(len(self.stack))

    def _top(self) -> Path | None:
        return self.stack[-1] if self.stack else None

    def _pop(self) -> Path | None:
        return self.stack.pop() if self.stack else None

    def _pop_many(self, count: int) -> list[Path | None]:
        return [self._pop() for _ in range(count)][::-1]

    def _escape(self, count: int) -> None:
        self.reads.escapes += filter(_is_variable, self._pop_many(count))

    def _test(self, kind: str) -> None:
        self.reads.tested += filter(_is_variable, [_step(kind, None, self._pop())])

    def _loads_cell(self, opname: str, variable: str) -> bool:
        """From Python 3.13 the cell itself is loaded like a local. The nested code says what is read from it."""
        return "FAST" in opname and variable in self.code.co_cellvars + self.code.co_freevars

    def _attribute(self, base: Path | None, name: str) -> Path | None:
        if base is not None and base.kind == "super" and base.key is None:
            return base._replace(key=name)
        path = _step("attribute", name, base)
        if path is None:
            self.reads.names_read.add(name)
        return path and path._replace(is_overwritten=path in self.overwritten)

    def _note_names(self, path: Path) -> None:
        steps = list(path.prefixes())
        if steps[-1].kind in BUILT:
            for part in filter(None, steps[-1].key):
                self._note_names(part)
        if len(steps) > 2 and steps[0].kind == steps[1].kind == "attribute" and path.key in WRITING_METHODS:
            self.reads.names_written.add(steps.pop(1).key)
        self.reads.names_read |= {
            step.key for step in steps if step.kind in ("attribute", "super") and not step.is_overwritten
        }

    def _index(self) -> None:
        container, key = self._pop_many(2)
        if key is not None and key.kind == "constant":
            self.stack.append(_step("item", key.key, container))
        elif key == Path("global", "__name__"):  # as in `sys.modules[__name__]`
            self.stack.append(_step("own item", None, container))
        else:
            self.reads.escapes += filter(_is_variable, [key])
            self.stack.append(_step("any item", None, container))

    def _update_in_place(self) -> None:
        """`self.calls += 1` puts the old value back where it was. It matters only if something else reads it."""
        self._escape(1)
        target = self._pop()
        if target is not None and target.kind == "local":
            self.reads.escapes.append(target)
        self.stack.append(_UPDATED)

    def _assign(self, variable: Path) -> None:
        self.overwritten = {path for path in self.overwritten if path.base != variable}
        if variable.kind != "local":
            self._escape(1)
            return
        value = self._pop()
        self.reads.assignments.append((variable.key, value if _is_variable(value) else None))

    def _store(self, attribute: str | None) -> None:
        if attribute is None:
            self._escape(1)
        target = self._pop()
        if attribute is not None:
            if self.code.co_name not in _CONSTRUCTORS:
                self.reads.names_written.add(attribute)
            if target is not None and target.kind == "local" and self.stack[-1:] != [_UPDATED] and self.stack:
                self.overwritten.add(Path("attribute", attribute, target))
                if not self.has_branched and target.key[0] not in self.reassigned:
                    self.overwritten_on_entry.add(Path("attribute", attribute, target))
        self._escape(1)

    def _call(self, count: int, has_names: bool) -> None:
        names, self.keyword_names = self.keyword_names, ()
        if has_names:
            names = getattr(self._pop(), "key", ())
        callee, *values = [item for item in self._pop_many(count + 2) if item is not _NULL]
        result = None
        if callee == _SUPER and not values and self.code.co_argcount:
            result = Path("super", None, self.variables[self.code.co_varnames[0]])
        elif _is_variable(callee):
            split = len(values) - len(names)
            self.reads.calls.append(CallSite(callee, values[:split], dict(zip(names, values[split:], strict=True))))
        else:
            self.reads.escapes += filter(_is_variable, values)
        self.stack.append(result)

    def _call_unpacking(self, *items: Path | None) -> None:
        """A call with `*` or `**`. What the latter passes has escaped already."""
        callee, *unknown = [item for item in items[:2] if item is not _NULL]
        if _is_variable(callee) and not unknown:
            self.reads.calls.append(CallSite(callee, list(_parts(items[2])), {}))
        else:
            unknown += [callee, items[2]]
        self.reads.escapes += filter(_is_variable, [*unknown, *items[3:]])
        self.stack.append(None)


def _kind(path: Path | None) -> str | None:
    return path and path.kind


def _parts(sequence: Path | None) -> tuple[Path | None, ...]:
    return sequence.key if sequence and sequence.kind == "sequence" else (Path("unpacked", None, sequence),)


def _parameter_count(code: CodeType) -> int:
    """With `*args` and `**kwargs`, whose flags are 4 and 8."""
    return code.co_argcount + code.co_kwonlyargcount + (code.co_flags & 12).bit_count()


def _is_variable(path: Path | None) -> TypeGuard[Path]:
    return path is not None and path.kind not in ("constant", "null", "updated")


def _step(kind: str, key: Any, base: Path | None) -> Path | None:
    return Path(kind, key, base) if _is_variable(base) else None
