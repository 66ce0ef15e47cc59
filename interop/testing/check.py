"""Runs the rules on a library, and judges the outcomes against what the caller expects."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from interop.testing import consumer_rules, producer_rules
from interop.testing.recipe import Recipe
from interop.testing.result import Result, Row
from interop.testing.rules import Outcome, Rule, Subject
from interop.testing.search import Attempt, first_usable_dtype, search, worst_failure

RULES = {"producer": producer_rules.RULES, "consumer": consumer_rules.RULES}
_SUBJECT_NAMES = {"producer": "make", "consumer": "from_dlpack"}
_EXPECTABLE = ("wrong result", "wrong exception", "crash", "hang", "not supported")
Expected = str | Sequence[str] | Mapping[str, str]


class Options(TypedDict, total=False):
    only: str | Sequence[str] | None
    example: Recipe | None
    max_examples: int
    expected_failures: Expected
    strict: bool
    isolate: bool
    timeout: float


def check_producer(make: Callable[[np.ndarray], Any], **options: Unpack[Options]) -> Result:
    """Checks the arrays that `make` builds from ndarrays against each rule for a DLPack producer.

    An ndarray that `make` refuses, or gives another dtype or shape, is skipped. The options are:

    - `only`: the name of a rule, or several names, to run alone;
    - `example`: one `Recipe` to try in place of all the usual inputs;
    - `max_examples`: the number of random inputs for each rule whose inputs vary (20);
    - `expected_failures`: rules that may fail, or a mapping from each to its fault, such as "wrong exception";
    - `strict`: True also fails a rule that is not supported, and an expected failure that passes;
    - `isolate`: False runs the library in this process, for a debugger, where a crash is fatal;
    - `timeout`: the seconds after which one input counts as a hang (5).

    >>> check_producer(lambda array: array, only="lifetime").passed
    True

    A rule tries the smallest array of each dtype and layout, and then random ones. The rules on values, copies and
    lifetime go on to ranks 5, 9 and 32, and to 270,000 elements. The first input, and any that imports a module, has 60
    seconds. `make` may be a lambda, a class from a notebook or a compiled function.

    A refusal is a BufferError, a ValueError from `from_dlpack(x, copy=False)`, or a TypeError for a keyword that the
    library is too old to know. Any other exception for a legal array fails the rule on its dtype or layout. The other
    rules skip that array, unless the exception is plainly a bug, such as a NameError. A library that exchanges no array
    at all fails `values`.

    No rule asks for 256-byte alignment, which DLPack tells consumers not to rely on, or for a null pointer in an empty
    array.
    """
    return _check("producer", make, **options)


def check_consumer(from_dlpack: Callable[..., Any], **options: Unpack[Options]) -> Result:
    """Checks `from_dlpack` against each rule for a DLPack consumer. The options are those of `check_producer`."""
    return _check("consumer", from_dlpack, **options)


def producer_tests(make: Callable[[np.ndarray], Any], **options: Unpack[Options]) -> Callable[[str], None]:
    """A pytest test for each rule of `check_producer`. Write `test_producer = producer_tests(make)`.

    The options are those of `check_producer`. A rule that is not supported is skipped, and an expected failure is an
    xfail.
    """
    return _as_pytest_tests("producer", make, options)


def consumer_tests(from_dlpack: Callable[..., Any], **options: Unpack[Options]) -> Callable[[str], None]:
    """A pytest test for each rule of `check_consumer`. Write `test_consumer = consumer_tests(from_dlpack)`."""
    return _as_pytest_tests("consumer", from_dlpack, options)


def _as_pytest_tests(role: str, subject: Subject, options: Options) -> Callable[[str], None]:
    import pytest

    result = functools.cache(lambda: _check(role, subject, **options))

    @pytest.mark.parametrize("rule", [rule.name for rule in _chosen_rules(role, options.get("only"))])
    def test(rule: str) -> None:
        row = result()[rule]
        if row.status == "failed":
            pytest.fail(row.explain(), pytrace=False)
        if row.status == "not supported":
            pytest.skip(row.explain())
        if row.status == "expected failure":
            pytest.xfail(row.explain())

    return test


def _chosen_rules(role: str, only: str | Sequence[str] | None) -> list[Rule]:
    names = list(RULES[role]) if only is None else [only] if isinstance(only, str) else only
    if not names or not set(names) <= set(RULES[role]):
        raise ValueError(f"only={only!r} must name some of the {role} rules: {', '.join(RULES[role])}")
    return [RULES[role][name] for name in names]


@contextlib.contextmanager
def _attempts(subject: Subject, isolate: bool, timeout: float) -> Iterator[Attempt]:
    if isolate:
        if not hasattr(os, "fork"):
            raise NotImplementedError("isolating a library needs fork, which this system lacks; pass isolate=False")
        from interop.testing.worker import Worker  # needs POSIX, which the rest of the kit does not

        with contextlib.closing(Worker(subject, timeout)) as worker:
            yield worker.attempt
    else:
        yield lambda rule, recipe: rule.attempt(subject, recipe)


def _check(
    role: str,
    subject: Subject,
    *,
    only: str | Sequence[str] | None = None,
    example: Recipe | None = None,
    max_examples: int = 20,
    expected_failures: Expected = (),
    strict: bool = False,
    isolate: bool = True,
    timeout: float = 5.0,
) -> Result:
    if not callable(subject):
        raise TypeError(f"{_SUBJECT_NAMES[role]} must be a function, not an instance of {type(subject).__name__}")
    if example is not None and not isinstance(example, Recipe):
        raise TypeError(f"example= takes a Recipe, not an instance of {type(example).__name__}")
    if not 0 < timeout < math.inf or max_examples < 0:
        raise ValueError(f"timeout must be positive and max_examples a count, not {timeout} and {max_examples}")
    rules, expected = _chosen_rules(role, only), _expectations(role, expected_failures)
    with _attempts(subject, isolate, timeout) as attempt:
        if example is not None:
            rows = [_row(role, rule, {example: attempt(rule, example)}) for rule in rules]
        else:
            dtype = first_usable_dtype(RULES[role]["values"], attempt)
            rows = [_row(role, rule, search(rule, attempt, dtype, max_examples)) for rule in rules]
    return Result(role, tuple(_judged(row, expected, strict) for row in rows))


def _expectations(role: str, expected: Expected) -> dict[str, str | None]:
    """The fault that each of these rules is expected to have, or None if any will do."""
    names = [expected] if isinstance(expected, str) else expected or ()
    faults: dict[str, str | None] = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names)
    for name, fault in faults.items():
        if name not in RULES[role]:
            raise ValueError(
                f"expected_failures has {name!r}, which is none of the {role} rules: {', '.join(RULES[role])}"
            )
        if fault is not None and fault not in _EXPECTABLE:
            raise ValueError(f"expected_failures maps a rule to one of {_EXPECTABLE}, not to {fault!r}")
    return faults


def _row(role: str, rule: Rule, outcomes: dict[Recipe, Outcome]) -> Row:
    skips = tuple((recipe, found.detail) for recipe, found in outcomes.items() if found.status == "not supported")
    row = functools.partial(Row, rule.name, rule.requirement, inputs=len(outcomes), skipped=len(skips), skips=skips)
    example = worst_failure(outcomes)
    if example is not None:
        _, detail, fault = outcomes[example]
    elif len(skips) < len(outcomes):
        return row("passed")
    elif rule.name != "values":
        return row("not supported", skips[0][1])
    else:  # or a library that does nothing would pass
        example, detail, fault = skips[0][0], f"no array could be exchanged: {skips[0][1]}", "not supported"
    call = f"check_{role}({_SUBJECT_NAMES[role]}, only={rule.name!r}, example={example!r})"
    return row("failed", detail, example, call, fault=fault)


def _judged(row: Row, expected: dict[str, str | None], strict: bool) -> Row:
    if strict and row.status == "not supported":
        row = dataclasses.replace(row, status="failed", fault="not supported")
    if row.rule not in expected:
        return row
    if row.status == "failed" and expected[row.rule] in (None, row.fault):
        return dataclasses.replace(row, status="expected failure")
    if strict and row.status == "passed":
        detail = "it passed; take it out of expected_failures"
        return dataclasses.replace(row, status="failed", fault="unexpected pass", detail=detail)
    return row
