"""Runs torch code on tensors that have no numbers, and records the ops that it calls.

The recorder sits below autograd, which builds its graph as usual. Whatever autograd does not follow, as under `no_grad`
or after `detach`, is read through a `STOP_GRADIENT`.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import torch

from autodiff.guards.fingerprints import fingerprint
from interop.bridges.torch.private import next_node_number, saved_tensor_hooks, schema_of
from interop.modules.translate import checks, private, schemas
from interop.modules.translate.draws import OWN_SEED, Draws
from interop.modules.translate.errors import Unsupported, library_functions, refusal, users_line
from interop.modules.translate.graph import (
    CONSTANT,
    IDENTITY,
    Node,
    Value,
    as_list,
    computed,
    filled,
    fold,
    instances_in,
    mapped,
    stopped,
)
from interop.modules.translate.memory import Geometry, Memory, Storage
from interop.modules.translate.ops import is_random, masked_put
from interop.modules.translate.private import TorchDispatchMode, fake_tensor

aten = torch.ops.aten

READS_VALUES = "Python reads a tensor's values, for a branch or as a number, and they are not known when tracing"
SHARED_WITH_NUMPY = "it writes to a tensor whose memory NumPy shares; clone the tensor first"
_WRITTEN_BY_NUMPY = "it reads a tensor whose memory NumPy has written to; clone the tensor when it is made"
_SHAPE_FROM_VALUES = "the shape of its result depends on the values of a tensor"
_OUTSIDE = "it writes to a tensor from outside the function, which a pure function cannot; make that a module's buffer"
_NEEDS_VALUES = fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException
_FILLS = {
    getattr(aten, pattern.format(name)): number
    for name, number in {"empty": 0, "zeros": 0, "ones": 1, "full": None}.items()
    for pattern in ("{}", "{}_like", "new_{}")
} | dict.fromkeys([aten.empty_strided, aten.new_empty_strided, aten.empty_permuted], 0)
# Where torch's own Python branches on values: the answer that will do for any valid input, and what another one means.
_SAFE_ANSWERS = {
    ("torch.nn.modules.transformer", "_detect_is_causal_mask"): (False, None),  # a hint, beside the mask itself
    ("torch.distributions.constraints", "check"): (True, "a matrix that a constraint checks is not symmetric"),
    ("torch.nn.functional", "gaussian_nll_loss"): (False, "a variance of gaussian_nll_loss is negative"),
}
# These ask if a product has several zeros, in which case they give up their second derivative.
_PRODUCT_GRADIENTS = ("ScatterReduceBackward0", "IndexReduceBackward0")
_INDEXING = frozenset({aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_})


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True  # so that they come here to be refused

    def __init__(self) -> None:
        super().__init__()
        self.memory = Memory()
        self.draws = Draws()
        self.checks: list[checks.Check] = []
        self.first_draw: Node | None = None
        self.outside: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # by id: a real tensor, and its stand-in
        self.sources: dict[Value, tuple[torch.Tensor, int]] | None = None  # see `read`
        self.is_customised = False  # in a way that autograd's graph does not show
        self.hidden_writes: list[tuple[Storage, int, NotImplementedError]] = []  # see `_write`
        self._fakes = fake_tensor.FakeTensorMode()
        self._refusal: NotImplementedError | None = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """The caller's torch modes do not reach the trace. A refusal stands even if the traced code catches it."""
        self._refusal = None
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            try:
                with self.draws.counting(), private.keeping_conjugates_lazy(), self:
                    yield
            except Unsupported as error:
                self.refuse("the function's result", str(error))
            except BufferError as error:
                self.refuse("a conversion or a bridge", f"it needs a tensor's memory ({error})")
            except Exception as error:
                if self._refusal is None or self._refusal is error:
                    raise
        if self._refusal is not None:
            raise self._refusal

    def refuse(self, what: object, reason: str) -> NoReturn:
        self._refusal = self._refusal or refusal(what, reason, users_line())
        raise self._refusal from None

    def tensor_for(self, value: Value, is_input: bool = False, strides: Sequence[int] | None = None) -> torch.Tensor:
        """A new tensor that holds a value."""
        with private.without_dispatch_modes(), torch.inference_mode(False):
            meta = torch.empty(value.shape, dtype=value.dtype, device="meta")
            if strides is not None:
                meta = torch.empty_strided(value.shape, strides, dtype=value.dtype, device="meta")
            tensor = fake_tensor.FakeTensor(self._fakes, meta, torch.device("cpu"))
        self.memory.add(tensor, value, is_input)
        return tensor.requires_grad_(is_input and value.is_active)

    def value_of(self, tensor: torch.Tensor) -> Value:
        return self.memory.value_of(self._stand_in(tensor))

    def read(self, tensor: torch.Tensor) -> Value:
        """The value that an op gets for a tensor.

        A backward pass also notes in `sources` which tensor it was, for the derivative of that pass to start from.
        """
        tensor = self._stand_in(tensor)
        value = self.memory.value_of(tensor)
        if not self.memory.is_recorded(tensor):
            return stopped(value)
        if self.sources is not None:
            value = computed(IDENTITY, value)
            self.sources[value] = tensor, self.memory.storage_of(tensor).writes
        return value

    def numbers_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """A real tensor with the same numbers, unless they depend on the inputs."""
        value = self.value_of(tensor)
        return fold([value])[0] if value.is_constant else None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, private.HigherOrderOperator):
            self.refuse(op, "there is no translation of this op")
        if op.namespace in ("prim", "profiler"):  # a fake tensor's device, or a label for the profiler
            return op(*args, **kwargs or {})
        try:
            return self._dispatch(op, args, kwargs or {})
        except Unsupported as error:
            self.refuse(op, str(error))
        except fake_tensor.UnsupportedOperatorException:
            self.refuse(op, "torch cannot tell the shape of its result without running it")

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        packet = op.overloadpacket
        if packet in (aten._assert_scalar, aten._assert_tensor_metadata):
            return op(*args, **kwargs)
        if packet is aten._assert_async:
            self.checks.append(checks.asserted(self.value_of(args[0]), *args[1:]))
            return None
        if packet is aten._linalg_check_errors:
            self.checks.append(checks.factorised(args[1], self.value_of(args[0])))
            return None
        if packet is private.CONDITION_OF_A_CHECK:
            self.checks.append(checks.asserted(self.value_of(args[0])))
            return self.tensor_for(filled(Value((), torch.bool), True))
        if packet in (aten.lift_fresh, aten.lift_fresh_copy) and not isinstance(args[0], fake_tensor.FakeTensor):
            return self._lifted(args[0])
        if packet is aten._efficientzerotensor:  # ops on one of these are also rewritten below autograd
            op, packet = aten.zeros.default, aten.zeros
        if private.is_composite(op) and not _is_recorded((args, kwargs)):
            with self:
                return op.decompose(*args, **kwargs)
        if packet is aten.as_strided and args[0].storage_offset() and self._stand_in(args[0]) is not args[0]:
            raise Unsupported("it reads the memory around a tensor from outside the function")
        args, kwargs = mapped(self._stand_in, (args, kwargs), torch.Tensor)
        if packet in _INDEXING:
            args = (args[0], [part for index in args[1] for part in self._without_mask(index)], *args[2:])
        op = schemas.with_declared_writes(op, args)
        self._note_packing_hooks()
        try:
            return self._write(op, args, kwargs) if schemas.written_names(op) else self._compute(op, args, kwargs)
        except _NEEDS_VALUES as error:
            return self._compute_for_real(op, args, kwargs, error)

    def _compute(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with self._fakes:
            result = op(*args, **kwargs)
        tensors = as_list(result)
        if not any(isinstance(each, torch.Tensor) for each in tensors):
            if not schema_of(op).returns:
                raise Unsupported("it is called for its side effects")
            return result
        source = args[0] if args and isinstance(args[0], torch.Tensor) else None
        if op is aten.detach.default:  # autograd also calls it on what it saves, so it stops no gradient by itself
            self.memory.add_alias(result, args[0], self.memory.value_of(args[0]), is_detached=True)
            return result
        for tensor, value in zip(tensors, self._record(op, args, kwargs, tensors), strict=True):
            if value is None:
                continue
            if source is None or self.memory.storage_of(tensor) is not self.memory.storage_of(source):
                self.memory.add(tensor, value)
            elif op.is_view:
                self.memory.add_view(tensor, source, value)
            else:
                self.memory.add_alias(tensor, source, value, is_detached=False)
        return result

    def _record(self, op: Any, args: Any, kwargs: dict[str, Any], results: list[Any]) -> list[Any]:
        """The values of the results of an op that writes to nothing."""
        if any(each is not None and each.layout is not torch.strided for each in results):
            raise Unsupported("its result is sparse")
        if op.overloadpacket in _FILLS:
            number = _FILLS[op.overloadpacket]
            return [filled(results[0], schemas.by_name(op, args, kwargs)["fill_value"] if number is None else number)]
        if op is aten.as_strided.default:
            value = self.memory.read(args[0], Geometry.of(results[0]))
            return [value if self.memory.is_recorded(args[0]) else stopped(value)]
        if op.overloadpacket in (aten.as_strided_scatter, aten.as_strided_copy) and not _is_plain(args[0]):
            raise Unsupported("its operand is not contiguous")
        args, kwargs = mapped(self.read, (args, kwargs), torch.Tensor)
        arguments = schemas.by_name(op, args, kwargs)
        if not is_random(op, args, kwargs):
            node = Node(op, args, kwargs, results, users_line())
        elif arguments.get("generator") is not None:
            raise Unsupported(OWN_SEED)
        else:
            node = Node(op, args, kwargs | {"key": self.draws.next_key()}, results, users_line())
            self.first_draw = self.first_draw or node
        self.checks += checks.checks_of(op, arguments, node.outputs)
        return node.outputs

    def _write(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        arguments = schemas.by_name(op, args, kwargs)
        targets = instances_in([arguments[name] for name in schemas.written_names(op)], torch.Tensor)
        # Only a custom Function turns forward mode off. If it writes to a view, autograd hides it inside another node.
        self.is_customised |= not private.is_forward_mode_enabled() and not torch.is_inference_mode_enabled()
        if torch.Tag.inplace_view in op.tags:
            return self._reshape(op, args, kwargs)
        fresh, values = self._values_written(op, arguments, targets)
        for target, value in zip(targets, values, strict=True):
            if not fresh and self.memory.is_detached(target):
                # Through `.data`, autograd does not notice if this changes what it has saved. The trace checks later.
                error = refusal(op, "it changes, through `.data`, a tensor that the backward pass needs", users_line())
                self.hidden_writes.append((self.memory.storage_of(target), next_node_number(), error))
            self.memory.write(target, value, _is_recorded(arguments) and not fresh)
        returned = fresh or targets[: len(schema_of(op).returns)]
        return tuple(returned) if len(returned) > 1 else next(iter(returned), None)

    def _values_written(self, op: Any, arguments: dict[str, Any], targets: list[Any]) -> tuple[list[Any], list[Value]]:
        """The new tensors that an op returns, and the values that it gives its targets."""
        if op.overloadpacket in _INDEXING and _fills_a_mask(targets[0], arguments["indices"], arguments["values"]):
            *leading, mask = arguments["indices"]
            operands = mapped(self.read, (targets[0], mask, arguments["values"]), torch.Tensor)
            return [], [computed(masked_put, *operands, len(leading), arguments["accumulate"])]
        functional = schemas.functional_form(op)
        if functional is None:
            raise Unsupported("it writes in place, and torch has no form of it that does not")
        args, kwargs = schemas.as_call(functional, arguments)
        if "dtype" not in arguments and any(each.name == "dtype" for each in schema_of(functional).arguments):
            kwargs["dtype"] = targets[0].dtype
        results = as_list(self._compute(functional, args, kwargs))
        fresh, values = results[: -len(targets)], []
        for target, result in zip(targets, results[-len(targets) :], strict=True):
            if target.shape != result.shape:
                raise Unsupported(f"it writes a result of shape {tuple(result.shape)} to one of {tuple(target.shape)}")
            if not torch.can_cast(result.dtype, target.dtype):
                raise RuntimeError(f"result type {result.dtype} can't be cast to the output type {target.dtype}")
            value = self.memory.value_of(result)
            if value.dtype != target.dtype:
                (value,) = filter(None, Node(aten._to_copy.default, [value], {"dtype": target.dtype}, [target]).outputs)
            values.append(value)
        return fresh, values

    def _reshape(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """An op such as `unsqueeze_`, after which the tensor shows the same storage in another way."""
        tensor = args[0]
        if op.overloadpacket is aten.detach_:
            return tensor
        functional = schemas.functional_form(op)
        if functional is None or not functional.is_view or self.memory.storage_of(tensor).why_read_only:
            raise Unsupported("it changes the size or the storage of a tensor in place")
        if tensor.requires_grad and self.memory.has_views(tensor):
            raise Unsupported("it changes the shape of a tensor that has views")
        value = self.memory.value_of(self._compute(functional, args, kwargs))
        with self._fakes:
            op(*args, **kwargs)
        self.memory.reshaped(tensor, value)
        return tensor

    def _compute_for_real(self, op: Any, args: Any, kwargs: dict[str, Any], error: Exception) -> Any:
        """An op that needs its operands' values, which is fine if they are constants."""
        args, kwargs = mapped(self.memory.value_of, (args, kwargs), torch.Tensor)
        if schemas.written_names(op) or not all(value.is_constant for value in instances_in((args, kwargs), Value)):
            for function in _SAFE_ANSWERS.keys() & library_functions():
                answer, otherwise = _SAFE_ANSWERS[function]
                if otherwise is not None:
                    self.checks.append(checks.assumed(args[0], answer, otherwise))
                return answer
            if type(private.running_node()).__name__ in _PRODUCT_GRADIENTS:
                return True
            is_shape = isinstance(error, fake_tensor.DynamicOutputShapeException)
            raise Unsupported(_SHAPE_FROM_VALUES if is_shape else READS_VALUES)
        args, kwargs = mapped(lambda value: fold([value])[0], (args, kwargs), Value)
        return mapped(self._constant, op(*args, **kwargs), torch.Tensor)

    def _without_mask(self, index: torch.Tensor | None) -> list[Any]:
        """A constant mask selects a known number of elements, so it can be replaced by their indices."""
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8) and index.ndim > 0
        mask = self.numbers_of(index) if index is not None and is_mask else None
        return [index] if mask is None else [self._constant(part) for part in mask.nonzero(as_tuple=True)]

    def _constant(self, real: torch.Tensor) -> torch.Tensor:
        if real.layout is not torch.strided or real.is_quantized or real.is_nested or real.is_meta:
            raise Unsupported("it reads a sparse, quantised, nested or meta tensor")
        if type(real).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise Unsupported(f"it reads a {type(real).__name__}, which is not a plain tensor")
        with private.without_dispatch_modes():
            numbers = real.detach().to("cpu", copy=True)
        return self.tensor_for(computed(CONSTANT, numbers), strides=real.stride())

    def _lifted(self, real: torch.Tensor) -> torch.Tensor:
        """A tensor that has just been made of Python's numbers, or by `from_numpy` on memory that it does not own."""

        def contents() -> Any:
            with private.without_dispatch_modes(), private.without_function_modes():
                return fingerprint(real)

        constant = self._constant(real)
        if not real.untyped_storage().resizable():
            storage, first = self.memory.storage_of(constant), contents()
            storage.why_read_only = SHARED_WITH_NUMPY
            storage.why_stale = lambda: "" if contents() == first else _WRITTEN_BY_NUMPY
        return constant

    def _stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        """A real tensor is one that the code has found outside its arguments. It becomes a constant."""
        if isinstance(tensor, fake_tensor.FakeTensor):
            return tensor
        if id(tensor) not in self.outside:
            constant = self._constant(tensor)
            self.memory.storage_of(constant).why_read_only = _OUTSIDE
            self.outside[id(tensor)] = tensor, constant
        return self.outside[id(tensor)][1]

    def _note_packing_hooks(self) -> None:
        """Hooks on saved tensors may change them. Those of `torch.utils.checkpoint` only compute them again."""
        if any(getattr(hook, "__module__", None) != "torch.utils.checkpoint" for hook in saved_tensor_hooks()):
            self.is_customised = True


def _is_recorded(arguments: Any) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in instances_in(arguments, torch.Tensor))


def _fills_a_mask(target: torch.Tensor, indices: list[Any], values: torch.Tensor) -> bool:
    """Whether `target[indices] = values` gives the same to whatever a mask selects, however much that is."""
    *leading, mask = indices
    if mask is None or mask.dtype is not torch.bool or any(index is not None for index in leading):
        return False
    trailing = target.ndim - len(leading) - mask.ndim
    fits = mask.shape == target.shape[len(leading) : target.ndim - trailing]
    return fits and all(extent == 1 for extent in values.shape[: max(values.ndim - trailing, 0)])


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.numel() * tensor.itemsize
