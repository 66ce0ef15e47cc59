"""Runs of a function that leave no trace: a rerun for a derivative, and a call that must not have effects."""

from collections.abc import Callable
from typing import Any, TypeVar

from interop.bridges.core.effects import Effects
from interop.bridges.core.observation import Observation
from interop.bridges.core.receipts import Receipt, State
from interop.bridges.core.snapshot import Snapshot

Result = TypeVar("Result")


def rerun(effects: Effects, receipt: Receipt, work: Callable[..., Result], *arguments: Any) -> Result:
    """Does `work` from the state that the receipt's pass started from, and then undoes it."""
    if receipt.is_filled:
        effects.require_weights(receipt.fingerprint)
        if receipt.numbers_hash != effects.numbers_hash():
            raise RuntimeError(
                f"{effects.name} has to run again for this derivative, but a number that it reads has changed since "
                "the forward pass; take the gradient first, or pass the number as an argument"
            )
    observation = _before_rerun(effects)
    try:
        for position, saved in receipt.state().items():
            ref = effects.state[position]
            differs = saved is not None and ref.save() != saved
            if differs or ref.kind in ("generator", "arrays"):
                observation.note(ref)
            if differs:
                ref.load(saved)
        for ref in effects.state:
            if ref.key in effects.advanced:
                observation.note(ref)
        return observation.run(work, *arguments)
    finally:
        observation.undo()


def drop_idle_generators(effects: Effects, saved: State) -> None:
    """A rerun need not rewind those that the pass did not draw from, which another thread may be using."""
    for position, ref in effects.rewound:
        if ref.kind == "generator" and position in saved and saved[position] == ref.save():
            del saved[position]


def run_if_pure(effects: Effects, work: Callable[..., Result], *arguments: Any) -> Result | None:
    """The result of `work`, or None if it drew random numbers or updated a buffer, which is then undone."""
    refs = effects.generators_and_arrays
    before = [ref.save() for ref in refs]
    result = work(*arguments)
    after = [ref.save() for ref in refs]
    if after == before:
        return result
    changed = [(ref, old) for ref, old, new in zip(refs, before, after, strict=True) if old not in (None, new)]
    if changed and result is not None and all(ref.kind == "generator" for ref, _ in changed):
        # Another thread may have drawn, such as the one that prepares the next batch. An observed run tells.
        observation = _before_rerun(effects)
        try:
            observation.run(work, *arguments)
            own = {ref.key for ref in observation.changed_refs()}
        finally:
            observation.undo()
        changed = [(ref, old) for ref, old in changed if ref.key in own]
    for ref, old in reversed(changed):
        ref.load(old)
    return None if changed else result


def _before_rerun(effects: Effects) -> Observation:
    if not effects.rerun_snapshot.is_current():  # otherwise the last one saves a search
        effects.rerun_snapshot = Snapshot()
    observation = Observation(effects, learns=False, snapshot=effects.rerun_snapshot)
    observation.expects_changes = not effects.seems_pure
    observation.cover(effects.roots)
    return observation
