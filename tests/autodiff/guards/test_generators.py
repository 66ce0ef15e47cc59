"""A trace that draws from a random generator is refused, and a generator can be put back."""

import functools
import random
import threading

import numpy as np
import pytest
import torch

from autodiff.guards import Guards
from autodiff.guards.generators import set_state, state_of
from tests.autodiff.guards.support import guarded

RATE = 1.0


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (np.random.default_rng, lambda generator: generator.normal()),
        (np.random.default_rng, lambda generator: generator.spawn(1)[0].normal()),
        (np.random.RandomState, lambda generator: [generator][0].rand()),
        (random.Random, lambda generator: generator.random()),
        (random.SystemRandom, lambda generator: generator.random()),
        (torch.Generator, lambda generator: torch.rand(1, generator=generator)),
        (object, lambda _: np.random.rand()),
        (object, lambda _: random.gauss()),
        (object, lambda _: random.random()),
        (object, lambda _: torch.randn(1)),
    ],
)
def test_a_draw_is_refused(make, draw):
    with pytest.raises(TypeError, match="random generator"):
        guarded(draw, make())


def test_a_generator_that_is_not_drawn_from_is_harmless():
    generator = np.random.default_rng(0)
    holds = guarded(lambda: generator.random() if RATE < 0 else np.random.default_rng(1).random())
    generator.random()
    assert holds()


def test_a_generator_without_a_seed_is_made_at_every_call():
    def draw(seed):
        return np.random.default_rng(seed).random()

    assert not guarded(lambda: np.random.default_rng().random())()
    assert not guarded(lambda: random.Random().random())()
    assert not guarded(functools.partial(draw, None))()
    assert not guarded(draw, None)()
    assert guarded(draw, 0)()


def test_another_threads_draw_is_no_error():
    drawn, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (np.random.rand(), drawn.set(), done.wait()))
    try:
        with Guards(lambda: RATE, []):
            thread.start()
            drawn.wait()
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (random.Random, lambda generator: generator.gauss()),
        (np.random.RandomState, lambda generator: generator.normal()),
        (np.random.default_rng, lambda generator: generator.normal()),
        (np.random.Philox, lambda generator: generator.random_raw()),
        (torch.Generator, lambda generator: torch.randn(1, generator=generator).item()),
    ],
)
def test_a_generator_that_is_put_back_repeats_its_draws(make, draw):
    generator = make()
    draw(generator)  # which leaves some with a spare normal number
    state = state_of(generator)
    draws = [draw(generator) for _ in range(3)]
    assert state_of(generator) != state
    set_state(generator, state)
    assert [draw(generator) for _ in range(3)] == draws
