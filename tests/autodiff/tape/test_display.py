"""What a tape shows of itself."""

import itertools
import re
import weakref

import numpy as np
import pytest

import autodiff
import tensor as xp
from tests.displays import chain, drawings, mlp_tape, tangle, text_of, wide_tape


def steps(tape):
    return [" ".join(line.split()) for line in repr(tape).splitlines()[1:]]


def test_the_text():
    weights = {"layer": {"w": xp.ones((3, 2))}}
    with autodiff.GradientTape(persistent=True) as tape:
        tape.watch(weights)
        q, _ = xp.linalg.qr(weights["layer"]["w"])
        xp.concat([q, xp.ones((1, 2)), weights["layer"]["w"]])
        assert repr(tape).startswith("GradientTape: 5 steps, recording, persistent")
    assert steps(tape) == [
        "%0 w float64 (3, 2) watched",
        "%1 qr from %0",
        "%2 result float64 (3, 2) from %1",
        "%3 result float64 (2, 2) from %1",
        "%4 concat float64 (7, 2) from %0, %2",
    ]


@pytest.mark.parametrize("derivative", ["gradient", "jacobian"])
def test_a_used_tape_shows_the_same_graph_until_it_is_reset(derivative):
    tape, loss, weights = mlp_tape()
    before = steps(tape), drawings(tape._repr_html_())
    getattr(tape, derivative)(loss, weights)
    assert (steps(tape), drawings(tape._repr_html_())) == before
    assert "has given its one gradient" in text_of(tape)
    tape.reset()
    assert "Nothing is watched" in text_of(tape)


def test_the_outline_of_a_used_tape_keeps_no_array_alive():
    x = xp.ones(3)
    with autodiff.GradientTape() as tape:
        tape.watch({"x": x})
        target, aside = x * x, xp.sin(xp.exp(x) * x)
    tape.gradient(target, x)
    references = [weakref.ref(value) for value in (x, target, aside)]
    del x, target, aside
    assert [reference() for reference in references] == [None] * 3
    assert len(steps(tape)) == 5


def test_an_outer_tape_shows_the_inner_backward_pass():
    x = xp.ones(3)
    with autodiff.GradientTape() as outer:
        outer.watch(x)
        with autodiff.GradientTape() as inner:
            inner.watch(x)
            y = xp.sin(x)
        slope = inner.gradient(y, x)
        assert "cos" in repr(outer) and "cos" not in repr(inner)
    np.testing.assert_allclose(outer.gradient(slope, x).tolist(), [-np.sin(1)] * 3)


def test_a_custom_gradient_has_its_functions_name():
    @autodiff.custom_gradient
    def reverse(x):
        return x, lambda gradient: -gradient

    x = xp.ones(1)
    with autodiff.GradientTape() as tape:
        tape.watch(x)
        reverse(x)
    assert steps(tape)[1] == "%1 reverse from %0"


def test_a_long_tape_shows_its_end_and_counts_its_ops():
    tape = chain(2000)
    assert steps(tape)[0] == "... 1,985 earlier steps"
    assert steps(tape)[-1] == "%2000 add float64 (3,) from earlier, %1999"
    assert "The last 16 steps are drawn. sin 1,000 add 1,000" in text_of(tape)


@pytest.mark.parametrize("make", [lambda: mlp_tape()[0], lambda: wide_tape(5), tangle])
def test_each_step_has_a_box_of_its_own_inside_the_drawing(make):
    tape = make()
    (svg,) = drawings(tape._repr_html_())
    right, bottom = map(int, re.search(r'viewBox="0 0 (\d+) (\d+)"', svg).groups())
    found = re.findall(r'x="(\d+)" y="(\d+)" width="(\d+)" height="(\d+)"', svg)
    boxes = [(x, y, x + width, y + height) for x, y, width, height in (map(int, numbers) for numbers in found)]
    assert len(boxes) == len(steps(tape))
    assert all(box[2] <= right and box[3] <= bottom for box in boxes)
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
