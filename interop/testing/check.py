"""Runs the rules on a library: the plainest inputs first, then random ones, which are shrunk if they fail."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from interop.testing import consumer_rules, producer_rules
from interop.testing.abi import STANDARD_DTYPES
from interop.testing.recipe import Recipe
from interop.testing.result import Result, Row
from interop.testing.rules import Outcome, Rule, Subject

RULES = {"producer": producer_rules.RULES, "consumer": consumer_rules.RULES}
_SUBJECT_NAMES = {"producer": "make", "consumer": "from_dlpack"}
_SHRINK_SECONDS = 2.0
Attempt = Callable[[Rule, Recipe], Outcome]


class Options(TypedDict, total=False):
    only: str | Sequence[str] | None
    example: Recipe | None
    max_examples: int
    isolate: bool
    timeout: float


def check_producer(make: Callable[[np.ndarray], Any], **options: Unpack[Options]) -> Result:
    """Checks the arrays that `make` builds from ndarrays against each rule for a DLPack producer.

    An ndarray that `make` refuses, or gives another dtype or shape, is skipped. The options are:

    - `only`: the name of a rule, or several names, to run alone;
    - `example`: one `Recipe` to try in place of all the usual inputs;
    - `max_examples`: the number of random inputs for each rule whose inputs vary (20);
    - `isolate`: False runs the library in this process, for a debugger, where a crash is fatal;
    - `timeout`: the seconds after which one input counts as a hang (5).

    >>> check_producer(lambda array: array, only="lifetime").passed
    True
    """
    return _check("producer", make, **options)


def check_consumer(from_dlpack: Callable[..., Any], **options: Unpack[Options]) -> Result:
    """Checks `from_dlpack` against each rule for a DLPack consumer. The options are those of `check_producer`."""
    return _check("consumer", from_dlpack, **options)


def producer_tests(make: Callable[[np.ndarray], Any], **options: Unpack[Options]) -> Callable[[str], None]:
    """A pytest test for each rule of `check_producer`. Write `test_producer = producer_tests(make)`."""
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
    isolate: bool = True,
    timeout: float = 5.0,
) -> Result:
    if not callable(subject):
        raise TypeError(f"{_SUBJECT_NAMES[role]} must be a function, not an instance of {type(subject).__name__}")
    rules = _chosen_rules(role, only)
    with _attempts(subject, isolate, timeout) as attempt:
        if example is not None:
            return Result(role, tuple(_row(role, rule, {example: attempt(rule, example)}) for rule in rules))
        dtype = _first_usable_dtype(role, attempt)
        return Result(role, tuple(_row(role, rule, _search(rule, attempt, dtype, max_examples)) for rule in rules))


def _first_usable_dtype(role: str, attempt: Attempt) -> str:
    for dtype in STANDARD_DTYPES:
        if attempt(RULES[role]["values"], Recipe(dtype)).status != "not supported":
            return dtype
    return STANDARD_DTYPES[0]


def _search(rule: Rule, attempt: Attempt, usable_dtype: str, max_examples: int) -> dict[Recipe, Outcome]:
    """The outcome of each input tried. If any failed, the last is the smallest that did."""
    dtypes = rule.dtypes or [usable_dtype]
    layout_dtype = usable_dtype if usable_dtype in dtypes else dtypes[0]
    plainest = [Recipe.smallest(layout_dtype, layout) for layout in rule.layouts]
    # Each dtype at rank 1 and 0, as a lone element can take another path through a library.
    plain_layouts = [layout for layout in rule.layouts if layout in ("contiguous", "0-d")] or rule.layouts[:1]
    plainest += [Recipe.smallest(dtype, layout) for layout in plain_layouts for dtype in dtypes]
    outcomes: dict[Recipe, Outcome] = {}
    for recipe in dict.fromkeys(plainest):
        outcomes[recipe] = attempt(rule, recipe)
        if outcomes[recipe].status == "failed":
            return outcomes
    if len(outcomes) > 1 and max_examples and any(outcome.status == "passed" for outcome in outcomes.values()):
        _search_at_random(rule, attempt, dtypes, max_examples, outcomes)
    return outcomes


def _search_at_random(
    rule: Rule, attempt: Attempt, dtypes: Sequence[str], max_examples: int, outcomes: dict[Recipe, Outcome]
) -> None:
    """Adds to `outcomes`."""
    import hypothesis

    from interop.testing.strategies import recipes

    deadline = float("inf")

    def fails(recipe: Recipe) -> bool:
        nonlocal deadline
        if recipe not in outcomes:
            if time.monotonic() > deadline:
                return False
            outcomes[recipe] = attempt(rule, recipe)
            if outcomes[recipe].status == "failed":
                deadline = min(deadline, time.monotonic() + _SHRINK_SECONDS)
        return outcomes[recipe].status == "failed"

    settings = hypothesis.settings(
        max_examples=max_examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    with contextlib.suppress(hypothesis.errors.NoSuchExample):
        smallest = hypothesis.find(recipes(dtype=dtypes, layout=rule.layouts), fails, settings=settings)
        outcomes[smallest] = outcomes.pop(smallest)


def _row(role: str, rule: Rule, outcomes: dict[Recipe, Outcome]) -> Row:
    statuses = [outcome.status for outcome in outcomes.values()]
    row = functools.partial(
        Row, rule.name, rule.requirement, inputs=len(statuses), skipped=statuses.count("not supported")
    )
    if "failed" in statuses:
        example, (_, detail) = list(outcomes.items())[-1]
    elif "passed" in statuses:
        return row("passed")
    else:
        example, (_, detail) = next(iter(outcomes.items()))
        if rule.name != "values":
            return row("not supported", detail)
        detail = f"no array could be exchanged: {detail}"  # or a library that does nothing would pass
    call = f"check_{role}({_SUBJECT_NAMES[role]}, only={rule.name!r}, example={example!r})"
    return row("failed", detail, example, call)
