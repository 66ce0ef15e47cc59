"""Random programs over all four array types, against a model of who shares what, who may write, and what is alive."""

import dataclasses
import gc
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import interop
import tensor
from interop.testing import FRAMEWORKS, READ_ONLY, RawProducer, Recipe, address_of, assert_same_bits
from interop.testing.assertions import descriptor_of
from tensor.exchange.frameworks.torch.private import is_copy_on_write

SHAPE = (4, 16)  # a row is 64 bytes, so some slices are aligned for JAX and some are not
ITEMSIZE = 4
ORIGINS = ("numpy", "read-only numpy", "torch", "borrowing torch", "jax", "tensor", "producer", "read-only producer")
SLICES = [np.s_[1:], np.s_[:2], np.s_[::2], np.s_[:, 1:], np.s_[::-1], "transpose"]
picks = st.integers(0, 15)


@dataclasses.dataclass(eq=False)
class Block:
    """One allocation. `is_alive` is None where nothing can tell."""

    values: np.ndarray
    is_alive: Callable[[], bool] | None = None
    was_given_to_jax_read_only: bool = False


@dataclasses.dataclass(eq=False)
class Variable:
    """An array, and the position in its block of each element.

    `access` is "writable", "read-only" or "jax". A torch tensor on memory that it may not write to has a `cow_storage`,
    which is the same object for all views of its storage.
    """

    array: Any
    framework: str
    block: Block
    positions: np.ndarray
    access: str
    cow_storage: object = None

    def expected(self):
        return self.block.values[self.positions]

    def block_address(self):
        return address_of(self.array) - ITEMSIZE * int(self.positions.flat[0])

    def runs_backwards(self):
        return any((np.diff(self.positions, axis=axis) < 0).any() for axis in (0, 1))

    def is_row_major(self):
        return bool((np.diff(self.positions.ravel()) == 1).all())

    def can_be_shared_with(self, target):
        if target == self.framework:
            return True
        if target == "jax":
            return self.is_row_major() and address_of(self.array) % 64 == 0
        if target == "torch":
            return not self.runs_backwards()
        return True

    def access_when_shared_with(self, target):
        if target == "torch":
            return "writable"
        if target == "jax":
            return "read-only" if self.access == "read-only" else "jax"
        return "read-only" if (target, self.access) == ("numpy", "jax") else self.access


def on_new_block(array, framework, values, is_alive=None, access=None):
    """A variable on memory of its own, which is compact in one order or the other."""
    order = "F" if descriptor_of(array).strides[0] == 1 else "C"
    block = Block(values.ravel(order).copy(), is_alive)
    positions = np.arange(values.size).reshape(values.shape, order=order)
    return Variable(array, framework, block, positions, access or ("jax" if framework == "jax" else "writable"))


class SharingModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        gc.freeze()  # so that its collections walk neither the frameworks nor what hypothesis has gathered
        self.variables = []
        self.watched_blocks = []
        self.fresh_values = itertools.count(1000)

    def pick(self, number, *frameworks):
        candidates = [found for found in self.variables if found.framework in (frameworks or FRAMEWORKS)]
        return candidates[-1 - number % len(candidates)] if candidates else None

    def materialize(self, variable):
        """torch moves a copy-on-write storage, with all its views, to a block of its own."""
        if (cow_storage := variable.cow_storage) is not None:
            block = Block(variable.block.values.copy())
            for other in self.variables:
                if other.cow_storage is cow_storage:
                    other.block, other.cow_storage = block, None

    @initialize(origin=st.sampled_from(ORIGINS))
    def begin(self, origin):
        self.create(origin)

    @precondition(lambda self: len(self.variables) < 3)
    @rule(origin=st.sampled_from(ORIGINS))
    def create(self, origin):
        is_read_only, framework = origin.startswith("read-only"), origin.split()[-1]
        recipe = Recipe("float32", SHAPE, ("read-only",) * is_read_only)
        if framework == "producer":
            producer = RawProducer(recipe.descriptor(), flags=READ_ONLY * is_read_only)
            array, framework = tensor.from_dlpack(producer), "tensor"
            is_alive = lambda: [True, False][producer.deleter_calls]  # noqa: E731
        elif framework == "tensor":
            array, is_alive = interop.to_tensor(recipe.build(), copy=True), None
        elif framework == "numpy" or origin == "borrowing torch":
            values = recipe.build()
            array, block = values if framework == "numpy" else torch.from_numpy(values), weakref.ref(values.base)
            is_alive = lambda: block() is not None  # noqa: E731
        else:
            array, is_alive = recipe.build(framework), None
        variable = on_new_block(array, framework, recipe.build(), is_alive, "read-only" if is_read_only else None)
        self.variables.append(variable)
        if is_alive:
            self.watched_blocks.append(variable.block)

    @precondition(lambda self: self.variables)
    @rule(number=picks, target_name=st.sampled_from(FRAMEWORKS), copy=st.sampled_from([None, None, False, True]))
    def convert(self, number, target_name, copy):
        source = self.pick(number)
        is_explained_as_shared = interop.explain(source.array, to=target_name, copy=copy).zero_copy
        self.every_array_shows_its_block()
        if target_name != "torch":
            self.materialize(source)
        try:
            array = getattr(interop, f"to_{target_name}")(source.array, copy=copy)
        except tensor.CopyRequiredError:
            assert copy is False
            assert not source.can_be_shared_with(target_name) and not is_explained_as_shared
            return
        is_shared = address_of(array) == address_of(source.array)
        assert is_shared == is_explained_as_shared == (source.can_be_shared_with(target_name) and not copy)
        assert interop.shares_memory(array, source.array) == is_shared
        if not is_shared:
            self.variables.append(on_new_block(array, target_name, source.expected()))
        elif target_name == source.framework:
            assert array is source.array
        else:
            access = source.access_when_shared_with(target_name)
            source.block.was_given_to_jax_read_only |= (target_name, access) == ("jax", "read-only")
            is_protected = target_name == "torch" and is_copy_on_write(array)
            if target_name == "torch" and not (source.access == "jax" and source.block.was_given_to_jax_read_only):
                assert is_protected == (source.access == "read-only")
            cow_storage = object() if is_protected else None
            self.variables.append(Variable(array, target_name, source.block, source.positions, access, cow_storage))

    @precondition(lambda self: self.variables)
    @rule(number=picks, target_names=st.lists(st.sampled_from(FRAMEWORKS), min_size=2, max_size=4))
    def pass_along(self, number, target_names):
        for target_name in target_names:
            self.convert(number, target_name, None)
            number = 0

    @precondition(lambda self: self.variables)
    @rule(number=picks, target_name=st.sampled_from(FRAMEWORKS))
    def replace_by_conversion(self, number, target_name):
        """`x = to_target(x)`, which leaves the result alone to keep the memory."""
        source = self.pick(number)
        if target_name != source.framework:
            self.convert(number, target_name, None)
            self.variables.remove(source)

    @rule(number=picks, index=st.sampled_from(SLICES))
    def slice(self, number, index):
        source = self.pick(number, "numpy", "torch", "tensor")  # JAX's slices are copies
        if source is None or (source.framework == "torch" and index == np.s_[::-1]):
            return
        take = (lambda array: array.T) if index == "transpose" else (lambda array: array[index])
        if take(source.positions).size:
            self.variables.append(
                dataclasses.replace(source, array=take(source.array), positions=take(source.positions))
            )

    @rule(number=picks)
    def write(self, number):
        variable, value = self.pick(number, "numpy", "torch", "tensor"), float(next(self.fresh_values))
        if variable is None:
            return
        if variable.access == "writable":
            variable.array[0, ...] = value
            self.materialize(variable)
            variable.block.values[variable.positions[0]] = value
        else:
            with pytest.raises(ValueError, match="read-only"):
                variable.array[0, ...] = value

    @rule(number=picks, how=st.sampled_from(["data", "set_", "resize_"]))
    def rebind(self, number, how):
        """Points a torch tensor at other memory, which must leave the views of its old memory as they were."""
        variable = self.pick(number, "torch")
        if variable is None:
            return
        if how == "data":
            variable.array.data = torch.zeros(3)
        elif how == "set_":
            variable.array.set_(torch.zeros(3))
        else:
            try:
                variable.array.resize_(100_000)
            except RuntimeError as refusal:
                assert "not resizable" in str(refusal)
        self.variables.remove(variable)

    @precondition(lambda self: self.variables)
    @rule(number=picks, in_a_cycle=st.booleans())
    def delete(self, number, in_a_cycle):
        variable = self.pick(-1 - number)
        self.variables.remove(variable)
        if in_a_cycle:
            cycle = [variable.array]
            cycle.append(cycle)
        elif variable.framework == "jax":
            variable.array.delete()

    @rule()
    def collect(self):
        in_use = {variable.block for variable in self.variables}
        unused = [block for block in self.watched_blocks if block not in in_use]
        # A collection can hand JAX a reference that it lets go of only at the next one.
        for _ in range(8):
            gc.collect()
            if not any(block.is_alive() for block in unused):
                return
        raise AssertionError("memory outlived its last view")

    @invariant()
    def every_array_shows_its_block(self):
        addresses = {}
        for variable in self.variables:
            assert variable.block.is_alive is None or variable.block.is_alive()
            assert addresses.setdefault(variable.block, variable.block_address()) == variable.block_address()
            assert_same_bits(variable.array, variable.expected())

    def teardown(self):
        self.variables.clear()
        self.collect()


def test_random_programs_follow_the_model():
    for framework in FRAMEWORKS:
        interop.to_like(np.ones(1, np.float32), Recipe().build(framework))
    try:
        run_state_machine_as_test(SharingModel, settings=settings(max_examples=100, stateful_step_count=25))
    finally:
        gc.unfreeze()
