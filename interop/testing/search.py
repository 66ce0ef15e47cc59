"""Chooses a rule's inputs: the plainest first, then random ones, which are shrunk if they fail, then large ones.

A wrong exception does not end the search, since it would hide a wrong result or a crash on a later input.
"""

import contextlib
import math
import time
from collections.abc import Callable, Sequence

from interop.testing.abi import STANDARD_DTYPES
from interop.testing.recipe import SHAPE_LAYOUTS, Recipe
from interop.testing.rules import Outcome, Rule

Attempt = Callable[[Rule, Recipe], Outcome]

_SHRINK_SECONDS = 2.0
# Libraries keep a few extents inline, and take other paths, such as threads or mapped pages, past some size.
_HIGH_RANKS = ((2, 3, 1, 2, 2), (2, 1, 3, 1, 2, 1, 2, 1, 3), (2, *[1] * 14, 3, *[1] * 15, 2))
_MEDIUM, _LARGE = (67, 131), (521, 523)  # the second takes over a megabyte in float32


def is_worse_than_an_exception(outcome: Outcome) -> bool:
    return outcome.status == "failed" and outcome.fault != "wrong exception"


def worst_failure(outcomes: dict[Recipe, Outcome]) -> Recipe | None:
    """The input to report, among the outcomes of `search`."""
    failures = [recipe for recipe, outcome in outcomes.items() if outcome.status == "failed"]
    worse = [recipe for recipe in failures if is_worse_than_an_exception(outcomes[recipe])]
    return worse[-1] if worse else min(failures, key=lambda recipe: max(math.prod(recipe.shape), 4), default=None)


def first_usable_dtype(values_rule: Rule, attempt: Attempt) -> str:
    for dtype in STANDARD_DTYPES:
        outcome = attempt(values_rule, Recipe(dtype))
        if outcome.status == "passed" or is_worse_than_an_exception(outcome):
            return dtype
    return STANDARD_DTYPES[0]


def search(rule: Rule, attempt: Attempt, usable_dtype: str, max_examples: int) -> dict[Recipe, Outcome]:
    """The outcome of each input tried. Of those that are worse than an exception, the last is the smallest."""
    outcomes: dict[Recipe, Outcome] = {}

    def finds_failure_in(recipes: Sequence[Recipe]) -> bool:
        for recipe in recipes:
            if recipe not in outcomes:
                outcomes[recipe] = attempt(rule, recipe)
            if is_worse_than_an_exception(outcomes[recipe]):
                return True
        return False

    dtypes = rule.dtypes or [usable_dtype]
    layout_dtype = usable_dtype if usable_dtype in dtypes else dtypes[0]
    plainest = [Recipe.smallest(layout_dtype, layout) for layout in rule.layouts]
    # Each dtype at rank 1 and 0, as a lone element can take another path through a library.
    plain_layouts = [layout for layout in rule.layouts if layout in ("contiguous", "0-d")] or rule.layouts[:1]
    plainest += [Recipe.smallest(dtype, layout) for layout in plain_layouts for dtype in dtypes]
    if finds_failure_in(plainest) or not any(outcome.status == "passed" for outcome in outcomes.values()):
        return outcomes
    if len(outcomes) > 1 and max_examples:
        smallest = _search_at_random(rule, dtypes, max_examples, lambda recipe: finds_failure_in([recipe]), outcomes)
        if smallest is not None:
            outcomes[smallest] = outcomes.pop(smallest)
            return outcomes
    if rule.any_size:
        finds_failure_in(_big_inputs(layout_dtype, rule.layouts))
    return outcomes


def _big_inputs(dtype: str, layouts: Sequence[str]) -> list[Recipe]:
    """Each layout in a high rank and in a medium size. The first two also in the other ranks, and large."""
    kinds = [() if name in SHAPE_LAYOUTS else (name,) for name in layouts if name not in ("0-d", "empty")]
    shapes = [*_HIGH_RANKS, _MEDIUM, (math.prod(_MEDIUM),), _LARGE]
    return [
        Recipe(dtype, shape, kind)
        for shape in shapes
        for kind in (kinds if shape in (_HIGH_RANKS[1], _MEDIUM) else kinds[:2])
    ]


def _search_at_random(
    rule: Rule, dtypes: Sequence[str], max_examples: int, fails: Callable[[Recipe], bool], tried: dict[Recipe, Outcome]
) -> Recipe | None:
    """The smallest input found that fails. Shrinking has a time limit, since each crash costs a new process."""
    import hypothesis

    from interop.testing.strategies import recipes

    deadline = math.inf

    def fails_in_time(recipe: Recipe) -> bool:
        nonlocal deadline
        if (recipe not in tried and time.monotonic() > deadline) or not fails(recipe):
            return False
        deadline = min(deadline, time.monotonic() + _SHRINK_SECONDS)
        return True

    settings = hypothesis.settings(
        max_examples=max_examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    with contextlib.suppress(hypothesis.errors.NoSuchExample):
        inputs = recipes(dtype=dtypes, layout=rule.layouts, elements="bits")
        return hypothesis.find(inputs, fails_in_time, settings=settings)
    return None
