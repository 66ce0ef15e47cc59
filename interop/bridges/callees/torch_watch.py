"""Watches one run of a torch function, to learn its traits."""

import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from interop.bridges.callees import torch_slots
from interop.bridges.callees.torch_graph import is_transformed
from interop.bridges.signature import Arrays, Spec
from interop.bridges.traits import Study, Watched
from tensor import nests

_ATEN = torch.ops.aten
_LEAVE_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr"}
_READ_NO_VALUES = {"detach", "__get__", "size", "dim", "numel", "__len__", "__hash__", "__repr__"}


def dense_tensors_in(nest: Any) -> list[torch.Tensor]:
    leaves = nests.flatten(nest)[0]
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided]


def written_by(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments that an op writes to. The schemas of batch normalisation do not own up to its statistics."""
    parameters = op._schema.arguments
    values = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    names = [parameter.name for parameter in parameters if parameter.alias_info and parameter.alias_info.is_write]
    if values.get("training", True):
        names += ["running_mean", "running_var"]
    return dense_tensors_in([values.get(name) for name in names])


class OpMode(TorchDispatchMode):
    """A mode that sees every op, without importing torch's compiler, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def _python_random_state() -> Any:
    return random.getstate(), repr(np.random.get_state(legacy=False)["state"])


def _is_inside_checkpoint() -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "torch.utils.checkpoint":
        frame = frame.f_back
    return frame is not None


class _Ops(OpMode):
    def __init__(self, watch: "Watch") -> None:
        super().__init__()
        self.watch = watch

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.watch.run_op(op, args, kwargs or {})


class _Functions(TorchFunctionMode):
    def __init__(self, watch: "Watch") -> None:
        super().__init__()
        self.watch = watch

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.watch.saw_function(function, args, kwargs or {})
        return function(*args, **(kwargs or {}))


class Watch:
    """Sorts the tensors that a run touches into its inputs, its own temporaries, and those of its closure."""

    def __init__(self, study: Study, inputs: Arrays, are_made_up: bool) -> None:
        self.study = study
        self.traits = study.traits
        self.are_made_up = are_made_up
        self.thread = threading.get_ident()
        self.input_storages = weakref.WeakSet(tensor.untyped_storage() for tensor in inputs)
        self.own_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.read = Watched()
        self.attributes: dict[tuple[int, str], tuple[Any, torch.Tensor]] = {}  # as they were before the run
        self.generators: list[torch.Generator] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._claim_generator(torch.default_generator)
        python_random_state = _python_random_state()
        hook = torch.nn.modules.module.register_module_forward_pre_hook(self._saw_module)
        caches_casts = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)  # a cached cast would hide its weight
        try:
            with torch.no_grad(), _Functions(self), _Ops(self):
                yield
        finally:
            hook.remove()
            torch.set_autocast_cache_enabled(caches_casts)
            self.traits.is_unpredictable |= python_random_state != _python_random_state()
            self._settle_state()

    def _is_outside(self, tensor: torch.Tensor) -> bool:
        storage = tensor.untyped_storage()
        return storage not in self.own_storages and storage not in self.input_storages

    def _claim_generator(self, generator: torch.Generator) -> None:
        self.generators.append(generator)
        self.study.claim(generator, torch_slots.generator_slot(generator))

    def _saw_module(self, module: torch.nn.Module, args: Any) -> None:
        if threading.get_ident() != self.thread:
            return
        self.traits.modules.add(module)
        for name, value in [*vars(module).items(), *module.named_buffers(recurse=False)]:
            if isinstance(value, torch.Tensor):
                self.attributes.setdefault((id(module), name), (module, value))
        if any(not isinstance(weight, torch.nn.Parameter) for weight in module.parameters(recurse=False)):
            self.traits.reruns_with_other_weights |= _is_inside_checkpoint()

    def saw_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        name = getattr(function, "__name__", "")
        if name not in _READ_NO_VALUES:
            for tensor in dense_tensors_in((args, kwargs)):
                if isinstance(tensor, torch.nn.Parameter) or (tensor.requires_grad and not is_transformed(tensor)):
                    self.traits.captured.add(tensor)
        if self.study.is_in_bridge:
            return
        attribute = getattr(getattr(function, "__self__", None), "__name__", "") if name == "__set__" else ""
        if name in _LEAVE_TORCH:
            self.traits.leaves_torch = True
        elif name in ("item", "__float__", "__complex__"):
            self.traits.takes_numbers = True
        elif name == "requires_grad_" or attribute == "requires_grad" or kwargs.get("requires_grad"):
            self.traits.differentiates = True
            torch.set_grad_enabled(True)
        elif attribute == "data" and not torch.nn.parameter.is_lazy(args[0]) and self._is_outside(args[0]):
            self.read.add(previous := args[0].data)
            self.attributes.setdefault((id(args[0]), "data"), (args[0], previous))

    def run_op(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = dense_tensors_in((args, kwargs))
        # An inner bridge reports its own traits, and may touch memory that is only lent.
        if not self.study.is_in_bridge:
            self._note_tags(op, tensors, kwargs)
            self._note_memory(op, tensors, args, kwargs)
        try:
            result = op(*args, **kwargs)
        except (RuntimeError, IndexError) as error:
            if not self.are_made_up or self.study.is_in_bridge:
                raise
            result = _zeros_for(op, args, kwargs, error)
        operand_storages = [tensor.untyped_storage() for tensor in tensors]
        for tensor in dense_tensors_in(result):
            storage = tensor.untyped_storage()
            if storage not in operand_storages:
                self.own_storages.add(storage)
                self.traits.graph_bytes += storage.nbytes()
        return result

    def _note_memory(self, op: Any, tensors: list[torch.Tensor], args: Any, kwargs: dict[str, Any]) -> None:
        for tensor in written_by(op, args, kwargs):
            storage = tensor.untyped_storage()
            if storage in self.input_storages:
                self.traits.writes_inputs = True
            elif storage not in self.own_storages:
                self.traits.updated.add(storage)
                self.study.claim(weakref.ref(storage), torch_slots.storage_slot(storage))
        for tensor in filter(self._is_outside, tensors):
            self.read.add(tensor)
            self.traits.reads_outside = True

    def _note_tags(self, op: Any, tensors: list[torch.Tensor], kwargs: dict[str, Any]) -> None:
        self.traits.attends |= "attention" in op.__name__
        if torch.Tag.nondeterministic_seeded in op.tags:
            device = torch.device(kwargs.get("device") or (tensors[0].device if tensors else "cpu"))
            if kwargs.get("generator") is not None:
                self._claim_generator(kwargs["generator"])
            elif device.type == "cuda":
                self._claim_generator(torch.cuda.default_generators[device.index or 0])
        if op is _ATEN.lift_fresh.default:  # values from NumPy or from a list
            self.traits.is_unpredictable |= tensors[0].numel() > 1
        elif op is _ATEN.index.Tensor:
            self.traits.reads_values |= any(index.dtype is torch.bool for index in tensors[1:])
        elif torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags:
            self.traits.reads_values = True

    def _settle_state(self) -> None:
        claims = self.study.claims
        for generator in self.generators:
            if generator in claims and claims[generator][0].save() == claims[generator][1]:
                del claims[generator]
        read = self.read.alive()
        read_ids = set(map(id, read))
        for (_, name), (owner, previous) in self.attributes.items():
            present = getattr(owner, name, None)
            # A tensor of another shape is a cache that has grown, and one that was never read is only a record.
            is_alike = isinstance(present, torch.Tensor) and Spec.of(present) == Spec.of(previous)
            if is_alike and present is not previous and id(previous) in read_ids:
                self.study.claim(
                    (id(owner), name), torch_slots.attribute_slot(owner, name), torch_slots.to_bytes(previous)
                )
                read_ids.discard(id(owner))
        for tensor in read:
            if id(tensor) in read_ids and weakref.ref(tensor.untyped_storage()) not in claims:
                self.traits.weights.add(tensor)
        for module in self.traits.modules.alive():
            for name, weight in module.named_parameters(recurse=False):
                if weight in self.traits.weights:
                    self.traits.parameter_names.append((weakref.ref(module), name, id(weight)))
        self.attributes.clear()

    def note_outputs(self, outputs: Arrays) -> Callable[[], bool]:
        """Returns a check, for when the run's tensors have been dropped, of whether the function shares any of them."""
        storages = [tensor.untyped_storage() for tensor in outputs]
        are_views = any(storage not in self.own_storages for storage in storages) or len(set(storages)) < len(storages)
        return partial(_any_left, are_views, weakref.WeakSet(storages), self.input_storages)


def _any_left(are_views: bool, *storages: "weakref.WeakSet[torch.UntypedStorage]") -> bool:
    return are_views or any(storages)


def _zeros_for(op: Any, args: Any, kwargs: dict[str, Any], error: Exception) -> Any:
    """Stands in for an op that rejects made-up values. If it also rejects their shapes, the error is a real one."""
    leaves, structure = nests.flatten((args, kwargs))
    device = next((leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor)), "cpu")
    try:
        args, kwargs = structure.unflatten(
            [leaf.to("meta") if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        )
        leaves, structure = nests.flatten(op(*args, **kwargs))
    except Exception:
        raise error from None
    return structure.unflatten(
        [torch.zeros_like(leaf, device=device) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    )
