"""A write never makes a gradient wrong, whichever alias it comes through."""

import itertools
import math
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff
import interop
import tensor as xp
from autodiff import GradientTape
from tests.autodiff.writing_programs import POINT, WRITING_PROGRAMS


@pytest.mark.parametrize("program", WRITING_PROGRAMS)
def test_programs_that_write(program):
    np.testing.assert_allclose(program(xp, xp.asarray(POINT)), program(np, POINT))
    assert autodiff.gradcheck(lambda x: program(xp, x), POINT, order=2)


VIEWS = [
    lambda y: y[1],
    lambda y: y[:, 1],
    lambda y: y[::-1],
    lambda y: y.T,
    lambda y: y[1:, :2],
    lambda y: y[2][1:],
    lambda y: y.reshape(9)[2:7],
    lambda y: y[1, 1, ...],
    lambda y: y.reshape(9)[::-2],
    lambda y: y.__array_namespace__().permute_dims(y.reshape(3, 1, 3), (2, 0, -2))[1],
]
INDICES = [Ellipsis, 0, slice(1, None), slice(None, None, -1), [-1, 0]]


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, len(VIEWS)), st.sampled_from(INDICES), st.integers(0, 4)), max_size=4))
def test_random_writes_through_living_views(steps):
    def program(lib, x):
        y = lib.sin(x)
        members = [y, *[view(y) for view in VIEWS]]
        total = 0
        for which, index, how in steps:
            member = members[which]
            index = index if member.ndim else Ellipsis
            if how == 0:
                member[index] = x[0, 1] ** 2
            elif how == 1:
                member[index] *= x[2, 0]
            elif how == 2:
                member += lib.sum(y)
            elif how == 3:
                member[index] = lib.cos(member[index])
            else:
                member[...] = lib.flip(member)
            total = total + lib.sum(members[which - 1] ** 2)
        return total + sum(lib.sum(lib.sin(member) * (1 + place)) for place, member in enumerate(members))

    point = np.arange(9.0).reshape(3, 3) / 7 - 0.5
    np.testing.assert_allclose(program(xp, xp.asarray(point)), program(np, point))
    assert autodiff.gradcheck(lambda x: program(xp, x), point)


def test_a_write_to_a_row_computes_no_copy_of_the_array():
    x = xp.ones((20, 50_000))
    with GradientTape() as tape:
        tape.watch(x)
        y = x * 1
        tracemalloc.start()
        for row in range(1, 20):
            y[row] = y[row - 1] * 0.5
            y[row] += x[row]
            y.T[1:][0, row] = x[row, 0]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        total = xp.sum(y[-1])
    assert peak < y.nbytes / 4
    assert tape.gradient(total, x)[-3:, 0].tolist() == [0.25, 0.5, 2]


def test_the_backward_pass_of_a_write_leaves_the_seed_and_other_gradients_alone():
    x, seed = xp.ones(3), xp.ones(3)
    with GradientTape() as tape:
        tape.watch(x)
        y = x * 2
        y[0] = 7
        y[1] = 7
        z = y[:2]
        total = xp.sum(z) + xp.sum(y[1:])
    by_x, by_y = tape.gradient([y, total], [x, y], [seed, 1])
    assert (by_x.tolist(), by_y.tolist(), seed.tolist()) == ([0, 0, 4], [2, 3, 2], [1, 1, 1])


def test_of_repeated_writes_only_the_last_has_a_gradient():
    def program(values):
        y = xp.zeros(2)
        y[[0, 0, 1]] = values
        return xp.sum(y)

    assert autodiff.grad(program)(np.ones(3)).tolist() == [0, 1, 1]


def test_a_watched_source_keeps_the_gradient_of_the_values_it_was_watched_with():
    x = xp.asarray([1.0, 2.0])
    with GradientTape() as tape:
        tape.watch(x)
        x *= x
        y = xp.sum(x * 3)
    assert tape.gradient(y, x).tolist() == [6, 12]


def test_a_custom_gradient_does_not_see_later_writes():
    @autodiff.custom_gradient
    def scaled_exp(x):
        y = xp.exp(x)
        return x * y, lambda gradient: gradient * y * (1 + x)

    source = np.zeros(1)
    x = xp.from_dlpack(source)
    with GradientTape() as tape:
        tape.watch(x)
        y = scaled_exp(x)
    source[0] = 9
    assert tape.gradient(y, x).tolist() == [1]


@pytest.mark.parametrize(
    "alias_of", [interop.to_numpy, interop.to_torch, lambda x: xp.from_dlpack(interop.to_numpy(x))]
)
@pytest.mark.parametrize(
    "mode", [autodiff.grad, lambda f: lambda x: autodiff.jvp(f, (x,), (x,))], ids=["reverse", "forward"]
)
def test_a_computed_value_overwritten_from_outside_cannot_be_used(alias_of, mode):
    def overwrite(x):
        computed = x * 1
        tail = computed[1:]
        alias_of(computed)[2] = 0
        return xp.sum(tail)

    with pytest.raises(RuntimeError, match="overwritten"):
        mode(overwrite)(xp.ones(3))


def test_a_value_assigned_into_foreign_memory_is_guarded_too():
    outside = np.zeros(3)
    x, shared = xp.ones(3), xp.asarray(outside)
    with GradientTape() as tape:
        tape.watch(x)
        shared[:] = x
        shared[0] = 5
        y = xp.sum(shared * 2)
        outside[1] = 0
        with pytest.raises(RuntimeError, match="overwritten"):
            xp.sum(shared)
    assert tape.gradient(y, x).tolist() == [0, 2, 2]


@pytest.mark.parametrize("differentiate", [autodiff.grad, autodiff.hessian])
def test_an_overwritten_value_cannot_be_assigned(differentiate):
    def overwrite(x):
        computed, target = x * x, xp.zeros(3)
        interop.to_numpy(computed)[0] = 0
        target[:] = computed
        return xp.sum(target)

    with pytest.raises(RuntimeError, match="overwritten"):
        differentiate(overwrite)(xp.ones(3))


@pytest.mark.parametrize("first_to_go", ["value", "tape"])
def test_the_copy_of_an_exported_value_lasts_while_both_it_and_the_tape_do(first_to_go):
    x, tape = xp.ones(1_000_000), GradientTape()
    with tape:
        tape.watch(x)
        living = {"value": x + 1, "tape": tape}
        tracemalloc.start()
        interop.to_numpy(living["value"])
    try:
        assert tracemalloc.get_traced_memory()[0] >= x.nbytes
        del tape, living[first_to_go]
        assert tracemalloc.get_traced_memory()[0] < x.nbytes / 10
    finally:
        tracemalloc.stop()


def test_an_exported_value_may_be_read_and_a_source_overwritten():
    x = xp.ones(2)
    with GradientTape() as tape:
        tape.watch(x)
        interop.to_numpy(x)[:] = 3
        square = x * x
        exported = interop.to_numpy(square)
        y = xp.sum(square)
    assert (exported.tolist(), tape.gradient(y, x).tolist()) == ([9, 9], [6, 6])


def random_view(random, y):
    """Takes the same steps for an ndarray as for a Tensor."""
    lib = y.__array_namespace__()
    for _ in range(random.integers(4)):
        step = random.integers(4)
        if step == 0 and y.ndim:
            y = lib.permute_dims(y, tuple(random.permutation(y.ndim).tolist()))
        elif step == 1 and np.asarray(interop.to_numpy(y)).flags.c_contiguous:
            y = lib.reshape(y, (-1, 2) if y.size and y.size % 2 == 0 else (y.size,))
        else:
            y = y[random_index(random, y.shape)]
    return y


def random_index(random, shape):
    parts = []
    for extent in shape:
        start = int(random.integers(max(extent, 1)))
        ranges = [slice(None), slice(start, None), slice(start, None, -1), slice(None, start + 1, 2)]
        parts.append([*ranges, start][random.integers(5 if extent else 4)])
    return (*parts, Ellipsis)


@pytest.mark.parametrize("seed", range(60))
def test_random_writes_reach_every_view_among_many(seed):
    def program(lib, x):
        random = np.random.default_rng(seed)
        y = x * 1
        members = [random_view(random, y) for _ in range(45 if seed % 2 else 6)]
        read_only = [lib.broadcast_to(y[1], (2, 3, 4)), lib.linalg.diagonal(y)]
        for _ in range(5):
            target = members[random.integers(len(members))]
            index = random_index(random, target.shape)
            if target.ndim and target.size and random.random() < 0.3:
                index = random.integers(-len(target), len(target), 3)
            shape = target[index].shape
            values = lib.reshape(lib.take(lib.reshape(x, (-1,)), random.integers(48, size=math.prod(shape))), shape)
            target[index] = values + target[index] if random.random() < 0.7 else x[0, 0, 0]
            members.append(random_view(random, y))
        return lib.concat([lib.reshape(member, (-1,)) for member in (y, *members, *read_only)])

    # The program is linear, so it is its own derivative.
    point, direction = np.random.default_rng(seed).integers(9, size=(2, 4, 3, 4)).astype(float)
    expected = program(np, direction)
    assert autodiff.jvp(lambda x: program(xp, x), (point,), (direction,))[1].tolist() == expected.tolist()
    weights = np.random.default_rng(seed).normal(size=expected.shape)
    (gradient,) = autodiff.vjp(lambda x: program(xp, x), point)[1](weights)
    assert xp.sum(gradient * direction).item() == pytest.approx(weights @ expected)


def double_each(parts):
    for part in list(parts):
        part *= 2


def double_rows_beside_whole_views(y):
    views = [y.T, y.reshape(-1)]
    double_each(y)
    return views


def double_rows_by_index(y):
    for row, view in enumerate(list(y)):
        y[[row]] = view * 2


def double_rows_while_exported(y):
    exported = interop.to_numpy(y)
    for row in range(len(y)):
        y[row] = y[row] + y[[row]][0] + 0 * y[row, 0]
    return exported


LOOPS = {
    "rows": double_each,
    "columns": lambda y: double_each(y.reshape(3, -1).T),
    "rows beside whole views": double_rows_beside_whole_views,
    "rows by index": double_rows_by_index,
    "rows while exported": double_rows_while_exported,
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_a_loop_over_living_views_makes_a_linear_number_of_calls(loop):
    def doubled(x):
        y = x * 1
        loop(y)
        return xp.sum(y)

    def count_calls(rows):
        counter = itertools.count()
        sys.setprofile(lambda *_: next(counter))
        try:
            gradient = autodiff.grad(doubled)(xp.ones((rows, 3)))
        finally:
            sys.setprofile(None)
        assert xp.all(gradient == 2)
        return next(counter)

    assert count_calls(400) < 5 * count_calls(100)


@pytest.mark.parametrize(
    "read", [lambda y, i: y[i], lambda y, i: y[i, 0], lambda y, i: y[[i]], lambda y, i: xp.take(y, [i], axis=0)]
)
def test_an_op_checks_just_the_exported_elements_that_it_reads(read):
    x = xp.ones((3, 2), dtype=xp.complex128)
    with GradientTape() as tape:
        tape.watch(x)
        y = x * 1
        exported = interop.to_numpy(y)
        exported[2] = 5
        y[0] = y[1] * 2
        assert xp.sum(read(y, 0)).item() != 0
        with pytest.raises(RuntimeError, match="overwritten"):
            xp.sum(read(y, 2))


def test_a_view_holds_its_base_and_no_other_view():
    base = xp.ones((2, 2))
    first = base.T
    last, first = first[::-1].reshape(2, 1, 2), weakref.ref(first)
    assert first() is None
    last[0] = 5
    assert base.tolist() == [[1, 5], [1, 5]]


@pytest.mark.parametrize("wrap", [autodiff.jit, lambda f: autodiff.custom_gradient(lambda x: (f(x), xp.ones_like))])
def test_an_overwritten_value_cannot_enter_a_function_with_its_own_gradient(wrap):
    def overwrite(x):
        computed = x * 1
        interop.to_numpy(computed)[0] = 0
        return wrap(xp.sum)(computed)

    with pytest.raises(RuntimeError, match="overwritten"):
        autodiff.grad(overwrite)(xp.ones(3))


def test_forward_mode_copies_a_tangent_for_the_first_write_only():
    x = xp.ones((20, 50_000))
    with autodiff.ForwardAccumulator(x, x) as accumulator:
        y = x * 1
        y[0] = 0
        tracemalloc.start()
        for row in range(1, 20):
            y[row] = y[row - 1] + x[row]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < y.nbytes / 4
    assert accumulator.jvp(y)[:, 0].tolist() == list(range(20))


def test_a_kept_value_has_the_tangent_that_it_had_before_later_writes():
    x, weights = xp.asarray([1.0, 2.0]), xp.ones(2)
    accumulator = autodiff.ForwardAccumulator(x, xp.ones(2))
    with accumulator:
        y = x * 1
        y[0], y[1] = x[1] * 3, x[0] * 5
        shifted = y[:1] + 1
    with GradientTape() as tape:
        tape.watch(weights)
        total = xp.sum(weights * y)
    with accumulator:
        y[0], y[[1]], y[0] = 0, 0, x[0]
        gradient = tape.gradient(total, weights)
    assert [part.tolist() for part in accumulator.jvp([gradient, shifted, y])] == [[3, 5], [3], [1, 0]]
