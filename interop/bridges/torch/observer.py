"""Reports to an Observation what one run of a torch function reads, and what it is about to write."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.modules.lazy import LazyModuleMixin
from torch.overrides import TorchFunctionMode

from interop.bridges.core.callee import Flat
from interop.bridges.core.observation import Observation
from interop.bridges.core.signature import Arrays
from interop.bridges.core.state import StateRef, contents_ref, generator_ref
from interop.bridges.core.torch_attributes import buffers_of, global_forward_hooks, parameters_of
from interop.bridges.torch import private
from interop.bridges.torch.private import is_transformed
from tensor.nests.splitting import map_leaves
from tensor.nests.walk import flatten

_LEAVE_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "item", "__float__", "__complex__"}
_READ_NO_VALUES = {"detach", "__get__", "size", "dim", "numel", "__len__", "__hash__", "__repr__"}


def observe(observation: Observation, function: Flat, inputs: Arrays) -> list[Any]:
    observer = _Observer(observation, inputs)
    observation.is_own = observer.is_own
    run = functools.partial(private.in_mode, observer, observation.inside_function, function, *inputs)
    if not observation.learns:
        return run()
    observer.note_identities(observation.reach.arrays)
    observation.on_cover = observer.note_identities
    for lazy in [module for module in observation.reach.modules if issubclass(type(module), LazyModuleMixin)]:
        observer.lazy_hooks[lazy] = lazy.register_forward_pre_hook(observer.after_initialization)
    caches_casts = torch.is_autocast_cache_enabled()
    hooks, _ = global_forward_hooks()
    key = id(observer)
    try:
        hooks[key] = observer.saw_module  # unlike registering it, this and its undoing are safe from Ctrl-C
        torch.set_autocast_cache_enabled(False)  # a cached cast would hide its weight
        return private.in_mode(_Functions(observer), run)
    finally:
        del hooks[key]
        torch.set_autocast_cache_enabled(caches_casts)
        observation.on_cover = None
        for hook in observer.lazy_hooks.values():
            hook.remove()
        for module, weights in observer.found_late:
            if weights != [id(weight) for weight in module.parameters()]:  # they were `functional_call`'s
                observation.snapshot.accept([*map(parameters_of, module.modules()), *map(buffers_of, module.modules())])


def _dense_tensors_in(nest: Any) -> list[torch.Tensor]:
    return [leaf for leaf in flatten(nest)[0] if _is_dense(leaf)]


def _is_dense(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and not torch.nn.parameter.is_lazy(leaf) and leaf.layout is torch.strided


@functools.cache
def _only_computes(op: Any) -> bool:
    """Whether an op writes to nothing, draws nothing, and returns new memory."""
    schema = private.schema_of(op)
    may_alias = "unsafe" in schema.name or any(result.alias_info for result in schema.returns)
    return not (schema.is_mutable or may_alias or "norm" in schema.name or torch.Tag.nondeterministic_seeded in op.tags)


def _written_by(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments that an op writes to. The schemas of batch normalisation leave out its running statistics."""
    schema = private.schema_of(op)
    if not schema.is_mutable and "norm" not in schema.name:
        return []
    values = dict(zip((parameter.name for parameter in schema.arguments), args, strict=False)) | kwargs
    names = [each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    if values.get("training", True):
        names += ["running_mean", "running_var"]
    return _dense_tensors_in([values.get(name) for name in names])


def _storage_ref(storage: torch.UntypedStorage) -> StateRef:
    reference, device = weakref.ref(storage), storage.device

    def whole() -> torch.Tensor | None:
        found = reference()
        return None if found is None else torch.empty(0, dtype=torch.uint8, device=device).set_(found)

    return contents_ref(reference, whole)


def _backend_generator_ref(device: torch.device) -> StateRef:
    """The default generator of a backend that shows only its state."""
    backend = getattr(torch, device.type)

    def load(state: bytes) -> None:
        backend.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8), device)

    return StateRef(device, lambda: backend.get_rng_state(device).numpy().tobytes(), load, "generator")


class _Functions(TorchFunctionMode):
    def __init__(self, observer: "_Observer") -> None:
        super().__init__()
        self.observer = observer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.observer.observation.is_in_function:
            self.observer.saw_function(function, args, kwargs or {})
        return function(*args, **(kwargs or {}))


class _Observer(private.DispatchMode):
    """Tells the run's own memory, which is its inputs and what its ops return, from that of the outside."""

    def __init__(self, observation: Observation, inputs: Arrays) -> None:
        super().__init__()
        self.observation = observation
        self.thread = threading.get_ident()
        self.lazy_hooks: dict[torch.nn.Module, Any] = {}
        self.found_late: list[tuple[torch.nn.Module, list[int]]] = []  # only once they ran, with their weights' ids
        self.own = weakref.WeakSet(torch.func.debug_unwrap(tensor).untyped_storage() for tensor in inputs)

    def is_own(self, value: Any) -> bool:
        value = value.base if type(value) is np.ndarray else value
        return _is_dense(value) and torch.func.debug_unwrap(value).untyped_storage() in self.own

    def note_identities(self, arrays: list[Any]) -> None:
        for tensor in filter(_is_dense, arrays):
            if not is_transformed(tensor) and not tensor.is_nested:
                gradient = tensor.grad if tensor.is_leaf else None
                self.observation.on_undo.append(functools.partial(_restore_identity, tensor, tensor.data, gradient))

    def saw_module(self, module: torch.nn.Module, args: Any) -> None:
        observation = self.observation
        if threading.get_ident() == self.thread and observation.is_in_function:
            observation.called_modules.append(module)
            if id(module) not in observation.reach.objects:
                observation.cover([module])
                self.found_late.append((module, [id(weight) for weight in module.parameters()]))

    def after_initialization(self, module: Any, _args: Any) -> None:
        """A lazy module's weights depend on shapes alone. They stay, and so do the draws that made them."""
        observation = self.observation
        self.lazy_hooks.pop(module).remove()
        observation.snapshot.accept([module, *vars(module).values()])
        for tensor in (*module.parameters(), *module.buffers()):
            self.own.discard(tensor.untyped_storage())
        observation.outside_function(observation.cover_buffers, module)
        for key, (ref, _) in observation.before.items():
            if ref.kind == "generator":
                observation.before[key] = ref, observation.outside_function(ref.save)

    def saw_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        observation, name = self.observation, getattr(function, "__name__", "")
        if name not in _READ_NO_VALUES:
            observation.reads_sparse |= any(isinstance(x, torch.Tensor) and x.layout is not torch.strided for x in args)
            for tensor in _dense_tensors_in((args, kwargs)):
                may_need_gradient = isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad
                if may_need_gradient and not is_transformed(tensor) and tensor.untyped_storage() not in self.own:
                    observation.captured.add(tensor)
        attribute = getattr(getattr(function, "__self__", None), "__name__", "")
        if name in _LEAVE_TORCH:
            observation.leaves_torch = observation.reads_values = True
        elif name == "__get__":  # under `torch.vmap` these are never set, so a hook that waits for them would be lost
            observation.reads_values |= attribute in ("requires_grad", "grad_fn") and self.is_own(args[0])
        elif name == "requires_grad_" or attribute == "requires_grad" or kwargs.get("requires_grad"):
            observation.uses_autograd = True
            torch.set_grad_enabled(True)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        observation, kwargs = self.observation, kwargs or {}
        if not observation.learns and _only_computes(op):  # most ops of a rerun
            result = op(*args, **kwargs)
            for tensor in [result] if type(result) is torch.Tensor else _dense_tensors_in(result):
                if tensor.layout is torch.strided:
                    self.own.add(tensor.untyped_storage())
            return result
        tensors = _dense_tensors_in((args, kwargs))
        for tensor in _written_by(op, args, kwargs):
            if tensor.untyped_storage() not in self.own:
                observation.written.add(tensor)
                observation.note(_storage_ref(tensor.untyped_storage()))
        if torch.Tag.nondeterministic_seeded in op.tags:
            self._note_generator(tensors, args, kwargs)
        if observation.learns and observation.is_in_function:
            self._note_reads(op, tensors)
        try:
            result = op(*args, **kwargs)
        except (RuntimeError, IndexError) as error:
            if not (observation.is_made_up and observation.is_in_function):
                raise
            result = _zeros_for(op, args, kwargs, error)
        operand_storages = [tensor.untyped_storage() for tensor in tensors]
        for tensor in _dense_tensors_in(result):
            observation.has_short_floats |= tensor.is_floating_point() and tensor.itemsize < 4
            if (storage := tensor.untyped_storage()) not in operand_storages:
                self.own.add(storage)
                observation.graph_bytes += storage.nbytes()
        return result

    def _note_generator(self, tensors: list[torch.Tensor], args: Any, kwargs: dict[str, Any]) -> None:
        device = torch.device(kwargs.get("device") or (tensors[0].device if tensors else "cpu"))
        generator = next((each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator)), None)
        if generator is not None:
            if generator.initial_seed() not in self.observation.own_seeds:
                self.observation.note(generator_ref(generator))
        elif device.type == "cpu":
            self.observation.note(generator_ref(torch.default_generator))
        elif device.type == "cuda":
            index = torch.cuda.current_device() if device.index is None else device.index
            self.observation.note(generator_ref(torch.cuda.default_generators[index]))
        elif device.type in ("mps", "xpu"):
            self.observation.note(_backend_generator_ref(device))

    def _note_reads(self, op: Any, tensors: list[torch.Tensor]) -> None:
        observation = self.observation
        for tensor in tensors:
            if tensor.untyped_storage() not in self.own:
                observation.read.add(tensor)
        if op is torch.ops.aten.lift_fresh.default:  # values from NumPy or from a list, which may be random
            observation.reads_values |= tensors[0].numel() > 1
        elif op is torch.ops.aten.index.Tensor:
            observation.reads_values |= any(index.dtype is torch.bool for index in tensors[1:])
        elif torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags:
            observation.reads_values = True


def _restore_identity(tensor: torch.Tensor, data: torch.Tensor, gradient: torch.Tensor | None) -> None:
    """Undoes what changes a tensor without writing to its memory: `.data =`, `t_()`, or a backward pass."""
    if not tensor.is_meta and not tensor.is_set_to(data) and tensor.numel() + data.numel():
        tensor.data = data
    if tensor.is_leaf and tensor.grad is not gradient:
        tensor.grad = gradient


def _zeros_for(op: Any, args: Any, kwargs: dict[str, Any], error: Exception) -> Any:
    """Stands in for an op that rejects made-up values. If it also rejects their shapes, the error is a real one."""
    device = next((tensor.device for tensor in _dense_tensors_in((args, kwargs))), "cpu")
    try:
        args, kwargs = map_leaves(lambda tensor: tensor.to("meta"), (args, kwargs))
        result = op(*args, **kwargs)
    except Exception:
        raise error from None
    return map_leaves(lambda tensor: torch.zeros_like(tensor, device=device), result)
