"""What a rule is, and what comes of trying one on one input."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from interop.testing import abi
from interop.testing.recipe import Recipe

Status = Literal["passed", "failed", "not supported"]
Subject = Callable[..., Any]  # the `make` or the `from_dlpack` under test
Check = Callable[[Subject, Recipe], None]

WHOLE_BYTE_DTYPES = tuple(name for name, (_, bits, _) in abi.DTYPES.items() if bits >= 8)
SUBBYTE_DTYPES = tuple(name for name in abi.DTYPES if name not in WHOLE_BYTE_DTYPES)
RARE_DEVICE = (9, 0)  # a Verilog simulator: legal, and served by no array library


class NotSupported(Exception):
    """The rule does not apply to this input, or the library has declined it as it may."""


class Outcome(NamedTuple):
    status: Status
    detail: str = ""


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def optional(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Calls a feature that a library may decline with `BufferError`, or whose keywords it may be too old to know."""
    try:
        return function(*arguments, **keywords)
    except BufferError as error:
        raise NotSupported(describe_error(error)) from error
    except TypeError as error:
        if keywords and "keyword" in str(error):
            raise NotSupported(describe_error(error)) from error
        raise


def unless_refused(function: Callable[..., Any], argument: Any) -> Any:
    """The result of a call that a library may decline with any exception."""
    try:
        return function(argument)
    except Exception as error:
        raise NotSupported(describe_error(error)) from error


def raised_by(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Exception | None:
    try:
        function(*arguments, **keywords)
    except Exception as error:
        return error.with_traceback(None)  # the frames would keep the call's capsules alive
    return None


@dataclasses.dataclass(frozen=True)
class Rule:
    """A requirement, and the inputs to try it on. Without `dtypes`, one that the library is known to have is used."""

    name: str
    requirement: str
    check: Check
    dtypes: Sequence[str]
    layouts: Sequence[str]

    def attempt(self, subject: Subject, recipe: Recipe) -> Outcome:
        try:
            self.check(subject, recipe)
        except NotSupported as reason:
            return Outcome("not supported", str(reason))
        except AssertionError as failure:
            return Outcome("failed", str(failure))
        except Exception as error:
            return Outcome("failed", f"raised {describe_error(error)}")
        return Outcome("passed")


class RuleBook(dict[str, Rule]):
    """The rules of one role, by name."""

    def add(self, *, dtypes: Sequence[str] = (), layouts: Sequence[str] = ("contiguous",)) -> Callable[[Check], Check]:
        """Makes a function a rule, with its name for the rule's and its docstring for the requirement."""

        def register(check: Check) -> Check:
            requirement = " ".join((inspect.getdoc(check) or "").split())
            self[check.__name__] = Rule(check.__name__, requirement, check, dtypes, layouts)
            return check

        return register
