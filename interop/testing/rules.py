"""What a rule is, and what comes of trying one on one input."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple

from interop.testing import abi
from interop.testing.recipe import Recipe

Status = Literal["passed", "failed", "not supported", "expected failure"]
Fault = Literal["wrong result", "wrong exception", "crash", "hang", "not supported", "unexpected pass"]
Subject = Callable[..., Any]  # the `make` or the `from_dlpack` under test
Check = Callable[[Subject, Recipe], None]

WHOLE_BYTE_DTYPES = tuple(name for name, (_, bits, _) in abi.DTYPES.items() if bits >= 8)
SUBBYTE_DTYPES = tuple(name for name in abi.DTYPES if name not in WHOLE_BYTE_DTYPES)
RARE_DEVICE = (9, 0)  # a Verilog simulator: legal, and served by no array library
_DELIBERATE_BUILTINS = (BufferError, TypeError, ValueError, RuntimeError, KeyError, OverflowError)
# How Python, Cython and C functions name a keyword that they do not know.
_UNKNOWN_KEYWORD = re.compile(r"unexpected keyword argument '(\w+)'|'(\w+)' is an invalid keyword")
# pybind11 and nanobind list the whole call instead.
_NO_KEYWORD_FITS = re.compile(r"takes no keyword arguments|incompatible function arguments.*kwargs", re.DOTALL)


class NotSupported(Exception):
    """The rule does not apply to this input, or the library has declined it as it may."""


class WrongException(Exception):
    """The library raised what the specification does not allow at that point."""


class Outcome(NamedTuple):
    status: Status
    detail: str = ""
    fault: Fault | None = None


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def rejects_keyword(error: BaseException | None, keywords: Collection[str]) -> bool:
    """Whether the error says that one of these keywords is unknown, and not one that the library has misspelt."""
    if not isinstance(error, TypeError) or not keywords:
        return False
    named = _UNKNOWN_KEYWORD.search(str(error))
    return (named[1] or named[2]) in keywords if named else bool(_NO_KEYWORD_FITS.search(str(error)))


def is_deliberate(error: BaseException) -> bool:
    """Whether a library would raise it on purpose, unlike a NameError, an AttributeError or an IndexError."""
    if isinstance(error, TypeError) and _UNKNOWN_KEYWORD.search(str(error)):
        return False
    return isinstance(error, _DELIBERATE_BUILTINS) or type(error).__module__ != "builtins"


def required(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Calls a feature that a library may not decline."""
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        raise WrongException(f"raised {describe_error(error)}") from error


def optional(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Calls a feature that a library may decline with `BufferError`, or whose keywords it may be too old to know."""
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        if isinstance(error, BufferError) or rejects_keyword(error, keywords):
            raise NotSupported(describe_error(error)) from error
        raise WrongException(f"raised {describe_error(error)}") from error


def prerequisite(function: Callable[..., Any], argument: Any) -> Any:
    """The plain exchange that a rule builds on. A refusal of the wrong type fails the rules on values, and not each."""
    try:
        return function(argument)
    except Exception as error:
        if is_deliberate(error):
            raise NotSupported(describe_error(error)) from error
        raise WrongException(f"raised {describe_error(error)}") from error


def raised_by(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Exception | None:
    try:
        function(*arguments, **keywords)
    except Exception as error:
        return error.with_traceback(None)  # the frames would keep the call's capsules alive
    return None


def require_refusal(error: Exception | None, otherwise: str) -> None:
    """For illegal input, for which the specification names no exception."""
    if error is None:
        raise AssertionError(otherwise)
    if not is_deliberate(error):
        raise WrongException(f"raised {describe_error(error)}")


@dataclasses.dataclass(frozen=True)
class Rule:
    """A requirement, and the inputs to try it on. Without `dtypes`, one that the library is known to have is used.

    With `any_size`, it is also tried on large arrays and on high ranks.
    """

    name: str
    requirement: str
    check: Check
    dtypes: Sequence[str]
    layouts: Sequence[str]
    any_size: bool = False

    def attempt(self, subject: Subject, recipe: Recipe) -> Outcome:
        try:
            self.check(subject, recipe)
        except NotSupported as reason:
            return Outcome("not supported", str(reason))
        except WrongException as failure:
            return Outcome("failed", str(failure), "wrong exception")
        except AssertionError as failure:
            return Outcome("failed", str(failure), "wrong result")
        except Exception as error:  # what the library returned could not be read
            return Outcome("failed", f"reading its result raised {describe_error(error)}", "wrong result")
        return Outcome("passed")


class RuleBook(dict[str, Rule]):
    """The rules of one role, by name."""

    def add(
        self, *, dtypes: Sequence[str] = (), layouts: Sequence[str] = ("contiguous",), any_size: bool = False
    ) -> Callable[[Check], Check]:
        """Makes a function a rule, with its name for the rule's and its docstring for the requirement."""

        def register(check: Check) -> Check:
            requirement = " ".join((inspect.getdoc(check) or "").split())
            self[check.__name__] = Rule(check.__name__, requirement, check, dtypes, layouts, any_size)
            return check

        return register
