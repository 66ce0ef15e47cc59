"""Traces one call of the torch code, and makes a compiled JAX function of it."""

import dataclasses
import functools
import gc
import sys
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import torch

from autodiff.guards.fingerprints import fingerprint
from interop.bridges.core import snapshot as undoing
from interop.bridges.core.call import Withheld
from interop.bridges.core.signature import jax_narrows
from interop.modules.translate import private
from interop.modules.translate.backward import (
    Trace,
    check_hidden_writes,
    have_same_derivative,
    is_customised,
    trace_of_hooks,
)
from interop.modules.translate.checks import Check
from interop.modules.translate.draws import Draws
from interop.modules.translate.enforcing import checked, errors_of
from interop.modules.translate.errors import refusal, users_line
from interop.modules.translate.graph import NO_DERIVATIVE, Value, are_same, computed
from interop.modules.translate.interception import Interception
from interop.modules.translate.interpreter import (
    has_linear_backward,
    is_wide,
    run,
    with_torchs_backward,
    without_any_derivative,
)
from interop.modules.translate.private import is_traced
from interop.modules.translate.recorder import Recorder
from interop.modules.translate.sharding import with_automatic_axes
from interop.modules.translate.snapshot import Snapshot, module_of
from tensor.nests.reachable import reachable
from tensor.nests.specs import Spec
from tensor.nests.splitting import Layout, Positions, selected, split

# In torch the write would show in both arguments, and in JAX in neither.
_PASSED_TWICE = "it writes to an array that is passed twice; pass a copy for one of them"
_READS_WHAT_IT_CHANGES = "its result depends on an attribute or a variable that it changes; keep such state in a buffer"
_KEEPS_CHANGING = "each call counts or collects something that it reads; keep such state in a buffer, or return it"
_BACKWARD_HAS_STATE = "the backward pass changes an attribute or a variable that the next pass reads"


class TracedCall:
    """`compiled(key, *state, *arrays)` gives the result's arrays, the `updated` buffers, and how any checks went.

    `state` has every weight and buffer, and `differentiable` names those that may get a gradient. `errors` has
    what each check raises. `firsts` has, for each array among the arguments, the first place of that same array.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        state: dict[str, Spec],
        differentiable: set[str],
        specs: list[Spec],
        firsts: Positions,
        arguments: Layout,
    ) -> None:
        self._snapshot, self._firsts, self._arguments = snapshot, firsts, arguments
        self._state = {name: self._input(spec, name in differentiable) for name, spec in state.items()}
        self._arrays = [self._input(spec, True) for spec in specs]
        copies_arguments = False
        while True:
            module_count = len(sys.modules)
            try:
                self._trace(copies_arguments)
                break
            except RuntimeError as error:
                # An argument starts as a leaf, for code that sets its `requires_grad`, but a leaf takes no write.
                if not copies_arguments and "leaf Variable that requires grad" in str(error):
                    copies_arguments = True
                elif "generator" not in str(error) or len(sys.modules) == module_count:  # an import may have drawn
                    raise
        del self._arguments

    def _trace(self, copies_arguments: bool) -> None:
        snapshot, recorder = self._snapshot, Recorder()
        self._recorder, self._interception = recorder, Interception(recorder)
        self._leaves: dict[Value, torch.Tensor] = {}
        with recorder.recording():
            state = {name: self._state_tensor(name) for name in self._state}
        fn, before = snapshot.function_on(state), undoing.Snapshot()
        before.extend([fn, *self._arguments.others()])
        call_again = functools.partial(self._call_again, fn, state, copies_arguments)
        try:
            with snapshot.as_it_was():
                at_start = self._surroundings(fn)
                trace = self._call(fn, state, copies_arguments)
                after_call = self._surroundings(fn)
                has_changes = bool(before.changed_containers() or before.changed_attributes(is_traced))
                if has_changes or after_call != at_start or self._with_traced_grad():  # a cache or a log is harmless
                    first, trace = trace, call_again()
                    if not are_same((first.inputs, first.outputs), (trace.inputs, trace.outputs)):
                        raise refusal(snapshot.name, _READS_WHAT_IT_CHANGES, users_line())
                    if self._surroundings(fn) != after_call:
                        raise refusal(snapshot.name, _KEEPS_CHANGING, users_line())
                snapshot.check_constants([tensor for tensor, _ in recorder.outside.values()])
                check_hidden_writes(trace)
                for tensor in state.values():
                    recorder.memory.storage_of(tensor).why_read_only = "the backward pass writes to the module"
                custom = with_torchs_backward(trace) if is_customised(trace) else None
                after_step = after_call if custom is None else self._surroundings(fn)
                if after_step != after_call and not (
                    have_same_derivative(trace, call_again()) and self._surroundings(fn) == after_step
                ):
                    custom = functools.partial(without_any_derivative, trace, _BACKWARD_HAS_STATE)
                unused = self._interception.without_derivative + self._refused_for_hooks(state)
        finally:
            before.restore(is_traced, expects_changes=False)
            _clear_caches(recorder)
            for tensor in self._with_traced_grad():
                tensor.grad = None
        trace.around_backward = self._refuse_backward if has_changes else snapshot.as_it_was
        self.first_draw = recorder.first_draw

        def interpret(*arrays: Any) -> list[Any]:
            run(trace.inputs, arrays, unused)  # these raise if they are differentiated
            outputs = run(trace.inputs, arrays, trace.outputs) if custom is None else custom(arrays)
            count = len(outputs) - len(self.errors)
            return [*outputs[:count], jnp.stack(outputs[count:])] if self.errors else outputs

        def translated(*arrays: Any) -> list[Any]:
            return with_automatic_axes(interpret, arrays)(*arrays)

        translated.__name__ = snapshot.name.partition(" ")[0]
        self.compiled = jax.jit(translated)

    def _with_traced_grad(self) -> list[torch.Tensor]:
        """The tensors to whose `.grad` the code has added, by calling `backward`."""
        tensors = [*self._leaves.values(), *[tensor for tensor, _ in self._recorder.outside.values()]]
        return [tensor for tensor in tensors if tensor.is_leaf and is_traced(tensor.grad)]

    def _refused_for_hooks(self, state: dict[str, torch.Tensor]) -> list[Value]:
        """torch hands a weight's hook the sum over all calls, and JAX differentiates each call alone."""
        reason = (
            "a hook on {!r} is not linear, so it has to see the gradient of all calls together; "
            "remove it, and apply it to the gradient in JAX"
        )
        hooked = {name: tensor for name, tensor in state.items() if private.hooks_of(tensor)}
        return [
            computed(NO_DERIVATIVE, self._state[name], reason.format(name))
            for name, tensor in hooked.items()
            if not has_linear_backward(trace_of_hooks(tensor))
        ]

    def _input(self, spec: Spec, is_differentiable: bool) -> Value:
        if not isinstance(dtype := getattr(torch, spec.dtype, None), torch.dtype):
            raise TypeError(f"{self._snapshot.name} got an array of {spec.dtype}, which torch does not have")
        return Value(spec.shape, dtype, is_active=is_differentiable and spec.is_differentiable)

    def _tensor(self, value: Value, own_dtype: torch.dtype) -> torch.Tensor:
        """Without x64, JAX has int32 where torch has int64."""
        leaf = self._leaves[value] = self._recorder.tensor_for(value, is_input=True)
        return leaf.long() if (value.dtype, own_dtype) == (torch.int32, torch.int64) and jax_narrows() else leaf

    def _state_tensor(self, name: str) -> torch.Tensor:
        placeholder = self._snapshot.placeholders[name]
        tensor = self._tensor(self._state[name], placeholder.dtype)
        vars(tensor).update(vars(placeholder))
        if isinstance(placeholder, torch.nn.Parameter):
            private.mark_as_parameter(tensor)
            self._recorder.memory.storage_of(tensor).why_read_only = f"it writes to the parameter {name!r}"
        elif (other := self._snapshot.aliases.get(name)) is not None:
            self._recorder.memory.storage_of(tensor).why_read_only = f"it writes to {name!r}, which {other!r} overlaps"
        for hook in private.hooks_of(placeholder):
            tensor.register_hook(hook)
        return tensor

    def _call(self, fn: Any, state: dict[str, Any], copies_arguments: bool) -> Trace:
        recorder, names = self._recorder, self._snapshot.buffers
        with recorder.recording():
            arguments = [self._tensor(value, torch.int64) for value in self._arrays]
            arguments = selected([x.clone() if copies_arguments else x for x in arguments], self._firsts)
            for place, first in enumerate(self._firsts):
                if place != first:
                    recorder.memory.storage_of(arguments[first]).why_read_only = _PASSED_TWICE
            args, kwargs = self._arguments.fill(arguments)
            old = {name: recorder.value_of(tensor) for name, tensor in state.items()}
            recorder.checks, recorder.sources = [], None
            with self._interception:
                result = fn(*args, **kwargs)
            tensors, layout = split(result, lambda leaf: isinstance(leaf, torch.Tensor))
            self.result = _withholding(layout)
            for name in old.keys() - names:
                recorder.value_of(state[name])  # raises if the weight has been given other `.data`
            new = {name: self._buffer(module_of(fn), name, state[name]) for name in names}
            self.updated = [name for name in names if recorder.value_of(new[name]) is not old[name]]
            tensors = self._narrowed(tensors + [new[name].detach() for name in self.updated])
            checks = list(recorder.checks)
            self.errors = errors_of(checks)
            inputs = [recorder.draws.key, *self._state.values(), *self._arrays]
            outputs = [*map(recorder.read, tensors), *[check.has_passed for check in checks]]
            sources = tensors + [None] * len(checks)
            return Trace(recorder, inputs, list(map(self._leaves.get, inputs)), outputs, sources, checked=checked)

    def _call_again(self, fn: Any, state: dict[str, Any], copies_arguments: bool) -> Trace:
        with self._recorder.recording():
            for name in self.updated:
                owner, _, attribute = name.rpartition(".")
                self._state[name] = dataclasses.replace(self._state[name])
                state[name] = self._state_tensor(name)
                setattr(module_of(fn).get_submodule(owner), attribute, state[name])
        # With other buffers, arguments and key, it shows if the second call reads what the first one got.
        self._recorder.draws, self._arrays = Draws(), [dataclasses.replace(value) for value in self._arrays]
        return self._call(fn, state, copies_arguments)

    def _surroundings(self, fn: Any) -> list[Any]:
        """All that the code can read. If a call leaves this as it found it, every later call runs the same ops."""

        def describe(array: Any) -> Any:
            numbers = self._recorder.numbers_of(array) if is_traced(array) else array
            return (array.shape, array.dtype) if numbers is None else fingerprint(numbers)

        with self._snapshot.guards_of(fn, self._arguments.others()) as guards:
            return guards.outline(describe)

    def _buffer(self, module: Any, name: str, old: torch.Tensor) -> torch.Tensor:
        new = module.get_buffer(name)
        if new is None or new.shape != old.shape:
            raise refusal(self._snapshot.name, f"it changes the shape of the buffer {name!r}", users_line())
        return new

    def _narrowed(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """The results in JAX's dtypes, with a check that each integer fits."""
        narrowed = []
        for tensor in tensors:
            if jax_narrows() and is_wide(Value((), tensor.dtype)):
                if tensor.dtype is not torch.int64:
                    raise TypeError(
                        f"{self._snapshot.name} returns {tensor.dtype}, which JAX has only with x64; "
                        "cast the result, or set jax_enable_x64"
                    )
                fits, tensor = tensor.int() == tensor, tensor.int()
                message = f"{self._snapshot.name} returns an integer that needs 64 bits; set jax_enable_x64"
                self._recorder.checks.append(Check(self._recorder.value_of(fits.all()), OverflowError, message))
            narrowed.append(tensor)
        return narrowed

    def _refuse_backward(self) -> NoReturn:
        reason = "its backward pass has to be traced again, and may need attributes that its forward pass has set"
        raise refusal(f"this derivative of {self._snapshot.name}", reason, users_line())


def _clear_caches(recorder: Recorder) -> None:
    """A mask or a table that `functools.lru_cache` has kept from a trace has no numbers for torch's next call."""
    if not recorder.memory.has_constants():
        return
    kind = type(functools.cache(id))
    for cache in gc.get_referrers(kind):
        if type(cache) is kind and any(map(is_traced, reachable(gc.get_referents(cache), _items_of, max_depth=3))):
            cache.cache_clear()


def _items_of(value: Any) -> list[Any]:
    return gc.get_referents(value) if type(value) in (tuple, list, dict) else []


def _withholding(layout: Layout) -> Layout:
    """An object that is no nest, such as a language model's cache, would leave with tensors that have no numbers."""
    places = tuple(at for at in layout.other_positions() if any(map(is_traced, reachable([layout.statics[at]]))))
    return layout.with_statics(places, map(Withheld, selected(layout.statics, places)))
