"""PyTorch, through its C exchange table. The table skips every check of `__dlpack__`, so ours are here."""

import importlib
import sys
from functools import partial
from typing import Any

import cython
import torch
from cython.cimports.cpython.ref import Py_DECREF
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.tensor.core.abi import DL_CPU, DLDevice, DLPackExchangeAPI, DLTensor
from cython.cimports.tensor.core.devices import has_streams, is_host, plain_device
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.validation import validated_view
from cython.cimports.tensor.core.view import JAX_OWNED, PACKED, READ_ONLY, defer, shard_of
from cython.cimports.tensor.exchange.consuming import exchange_table
from cython.cimports.tensor.exchange.exporting import exported_memory, new_export
from cython.cimports.tensor.exchange.frameworks.torch.device_blocks import hold_device_block
from cython.cimports.tensor.exchange.frameworks.torch.private import (
    StorageImpl,
    can_be_copy_on_write,
    counted_memory,
    describe,
    has_access_check,
    has_hook,
    impl_of,
    is_unwritable,
    make_copy_on_write,
    make_copy_on_write_if_unwritable,
    metadata_of,
    wraps_outside_memory,
)
from cython.cimports.tensor.host.packing import FLOAT4, FLOAT4_PAIR, as_pairs, retyped
from torch.autograd import forward_ad

from tensor.core.devices import DEVICE_TYPES
from tensor.core.dtypes import DTYPES, DType
from tensor.core.errors import refusal
from tensor.core.memory import Memory
from tensor.core.streams import Streams, default_stream
from tensor.core.view import View
from tensor.exchange import causes
from tensor.exchange.frameworks.base import USE_A_BRIDGE, CopyOnWriteView, Framework
from tensor.exchange.frameworks.torch import private
from tensor.exchange.frameworks.torch.devices import TorchDevices, TorchStreams, start

_table = cython.declare(cython.pointer[DLPackExchangeAPI], exchange_table(torch.Tensor))
if not _table or not _table.dltensor_from_py_object_no_sync:
    raise ImportError(f"torch {torch.__version__} has no DLPack exchange table; install a newer one")
# torch 2.14 has this dtype, but not in its DLPack, so it crosses as int32.
_BCOMPLEX32 = cython.declare(DType, DTYPES["bcomplex32"])
_TORCH_BCOMPLEX32 = cython.declare(object, getattr(torch, "bcomplex32", None))
_BYTE_DTYPES = cython.declare(tuple, (torch.int8, torch.uint8))
_METAL = cython.declare(cython.int, DEVICE_TYPES["metal"])
_PLAIN_TYPES = cython.declare(tuple, (torch.Tensor, torch.nn.Parameter))


@cython.cclass
class Torch(Framework):
    """Shares memory with strides that are not negative; copy-on-write, if it is read-only."""

    uses_internals = cython.declare(cython.bint, visibility="public")
    # The sets of dispatch keys that `_refuse_unreadable` has accepted. For a plain type, they decide its answer.
    plain_keys = cython.declare(uint64_t[16])
    plain_key_count = cython.declare(cython.int)

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        view: View = View.__new__(View)
        return view if self.read_plain(array, view) else self.read_any(array, False)

    @cython.cfunc
    def peek(self, array: Any, must_share: cython.bint) -> View:
        """Leaves a copy-on-write tensor where it is. Reading moves it, so that no alias points into its source."""
        view: View = View.__new__(View)
        return view if self.read_plain(array, view) else self.read_any(array, True)

    @cython.cfunc
    def read_plain(self, array: Any, view: View) -> cython.bint:
        if self.on_read is not None or not self.is_known_plain(array):
            return False
        storage: cython.pointer[StorageImpl] = impl_of(array).storage
        if not storage or has_access_check(storage) or not metadata_of(array).count or not describe(array, view):
            return False
        view.held_memory = self.hold(array, view)
        return True

    @cython.cfunc
    def read_any(self, array: Any, is_peek: cython.bint) -> View:
        """Checks a tensor that `read_plain` has declined. A plain one goes that shorter way from then on."""
        if self.on_read is not None:
            self.on_read(array)
        if not self.is_known_plain(array):
            if _is_distributed(array):
                local, layout = self.sharding_module().take_apart(array)
                return shard_of(self.read(local, False), layout)
            _refuse_unreadable(array)
            if array.is_conj() or array.is_neg() or private.is_zero_tensor(array):
                return self.read_lazy(array)
            self.remember_plain(array)
        if is_peek and self.uses_internals and private.is_copy_on_write(array):
            view: View = CopyOnWriteView()
            if describe(array, view):  # otherwise `read_bytes` refuses its dtype
                view.flags, view.held_memory = READ_ONLY, foreign_memory(array.untyped_storage(), self.name)
                cython.cast(object, view).offset = array.storage_offset() * view.element_type.itemsize
                return view
        return self.read_bytes(array)

    @cython.cfunc
    def read_bytes(self, array: Any) -> View:
        descriptor = cython.declare(DLTensor)
        try:
            _table.dltensor_from_py_object_no_sync(array, cython.address(descriptor))
        except (RuntimeError, BufferError) as error:
            if array.dtype is _TORCH_BCOMPLEX32:
                carrier = torch.empty(0, dtype=torch.int32, device=array.device)
                carrier.set_(array.untyped_storage(), array.storage_offset(), array.shape, array.stride())
                return retyped(self.read_bytes(carrier), _BCOMPLEX32)
            problem = str(error).partition("\n")[0]  # the rest is a C++ stack
            raise BufferError(f"torch cannot export this {array.dtype} tensor on {array.device}: {problem}") from None
        if descriptor.device.device_type == _METAL:  # this entry of the table adds a slice's offset to the handle
            handle: cython.size_t = array.untyped_storage().data_ptr()
            descriptor.data = cython.cast(cython.p_void, handle)
            descriptor.byte_offset = array.storage_offset() * array.itemsize
        view: View = validated_view(cython.address(descriptor), 0)
        if view.dl.dtype.bits <= 8 and view.dl.dtype.code <= 1 and array.dtype not in _BYTE_DTYPES:
            # torch exports its placeholders for sub-byte integers as whole bytes.
            raise refusal(f"{array.dtype} has no defined values in torch", "pass x.view(torch.uint8)")
        if not is_host(view.dl.device):
            view.held_memory = self.hold_on_device(array, view)
        else:
            view.held_memory = self.hold(array, view) if view.count() else foreign_memory(None, self.name)
        return view

    @cython.cfunc
    def hold_on_device(self, array: Any, view: View) -> Memory:
        """What keeps the tensor's block alive and in place, and knows that it is ready on the current stream."""
        storage, stream = array.untyped_storage(), _current_stream(view)
        if view.count():
            _require_within(view, storage.data_ptr(), storage.nbytes())
        is_from_outside: cython.bint = not storage.resizable() and "resize_" not in storage.__dict__
        memory: Memory | None = exported_memory(view) if is_from_outside else None
        if memory is not None:
            memory.streams.note_use(stream)
            return memory
        block = hold_device_block(storage, impl_of(array).storage if self.uses_internals else cython.NULL)
        if is_from_outside or not self.uses_internals:
            streams = Streams(view.device, stream)
        else:
            streams = TorchStreams(view.device, stream)
            streams.block = block
        memory = foreign_memory(block, self.name)
        memory.order_by(streams)
        return memory

    @cython.cfunc
    def read_lazy(self, array: Any) -> View:
        view: View
        if private.is_zero_tensor(array):
            view = self.read_bytes(torch.zeros((), dtype=array.dtype, device=array.device).expand(array.shape))
        else:
            view = self.read_bytes(array)
            if view.element_type.itemsize == 16 and cython.cast(cython.size_t, view.dl.data) & 15 and view.count():
                raise refusal("torch crashes on complex128 that is not aligned", "copy it before you conjugate it")
        return defer(view, causes.LAZY, partial(self.resolve, array), (array.is_conj(), array.is_neg()))

    def resolve(self, lazy: Any) -> View:
        return self.read(torch.empty_like(lazy, requires_grad=False).copy_(lazy.detach()), False)

    @cython.cfunc
    def hold(self, array: Any, view: View) -> Memory:
        """What keeps the block of a tensor on the host alive, and in place."""
        memory: Memory | None = None
        if self.uses_internals:
            internals: cython.pointer[StorageImpl] = impl_of(array).storage
            _require_within(view, cython.cast(cython.size_t, internals.data), internals.nbytes)
            if wraps_outside_memory(internals):
                memory = exported_memory(view)
            if memory is None:
                memory = counted_memory(internals)
            if memory is not None:
                return memory
        storage = array.untyped_storage()
        _require_within(view, storage.data_ptr(), storage.nbytes())
        if not storage.resizable():
            memory = exported_memory(view)
        if memory is None and not storage.is_shared():
            block = private.HeldBlock(storage)
            memory = foreign_memory(block, self.name)
            memory.on_first_share = partial(self.fix_in_place, block)
        elif memory is None:
            memory = foreign_memory(storage, self.name)
            memory.on_first_share = partial(self.fix_size, storage) if storage.resizable() else None
        return memory

    def fix_in_place(self, block: private.HeldBlock) -> None:
        block.outlive_share_memory()
        if block.storage.resizable():
            self.fix_size(block.storage)

    def fix_size(self, storage: Any) -> None:
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        if self.uses_internals:
            impl_of(whole).storage.resizable = False
        else:
            whole.numpy()  # torch then refuses to resize the storage

    @cython.cfunc
    def is_known_plain(self, array: Any) -> cython.bint:
        if type(array) is _PLAIN_TYPES[0] or type(array) is _PLAIN_TYPES[1]:
            for index in range(self.plain_key_count if self.uses_internals else 0):
                if self.plain_keys[index] == metadata_of(array).dispatch_keys:
                    return True
        return False

    @cython.cfunc
    def remember_plain(self, array: Any) -> cython.int:
        if self.uses_internals and type(array) in _PLAIN_TYPES and self.plain_key_count < 16:
            self.plain_keys[self.plain_key_count] = metadata_of(array).dispatch_keys
            self.plain_key_count += 1
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_own(self, array: Any) -> cython.bint:
        if not self.is_known_plain(array):
            _refuse_transformed(array)
        return True

    @cython.cfunc
    def choose_dtype(self, view: View, asked: DType | None) -> DType:
        dtype: DType = view.element_type if asked is None else asked
        if dtype is FLOAT4 or dtype is FLOAT4_PAIR:
            if view.element_type is not FLOAT4_PAIR and (view.dl.ndim == 0 or view.dl.shape[view.dl.ndim - 1] % 2):
                raise refusal(
                    "torch stores float4 in pairs along the last dimension, which must be even, "
                    f"not shape {view.shape}",
                    "pad it, or pass dtype='float8_e4m3fn'",
                )
            return FLOAT4_PAIR
        if dtype.torch_name is None and not (dtype is _BCOMPLEX32 and _TORCH_BCOMPLEX32):
            raise refusal(f"torch has no {dtype.name}", f"pass dtype='{dtype.stand_in}'")
        return dtype

    @cython.cfunc
    def obstacle(self, view: View) -> Any:
        if view.has_negative_stride():
            return causes.NEGATIVE_STRIDE
        if cython.cast(cython.size_t, view.dl.data) & (view.element_type.itemsize - 1) and view.count():
            return causes.UNALIGNED_ELEMENTS
        if view.element_type is FLOAT4 and not (view.flags & PACKED and view.is_c_ordered()):
            return causes.REPACKED
        if view.is_protected():
            if not self.uses_internals or not can_be_copy_on_write(view):
                return causes.READ_ONLY_FOR_TORCH
            if not _is_like_a_copy(view):
                return causes.READ_ONLY_AND_SCATTERED
        elif view.flags & JAX_OWNED and not (self.uses_internals and has_hook()) and is_unwritable(view):
            return causes.READ_ONLY_FOR_TORCH
        return None

    @cython.cfunc
    def build(self, view: View, placement: Any) -> Any:
        if view.element_type is _BCOMPLEX32:
            return self.build(retyped(view, DTYPES["int32"]), placement).view(_TORCH_BCOMPLEX32)
        if not is_host(view.dl.device):
            start(view.device)
            view.memory().streams.share_with(_current_stream(view))
        is_protected: cython.bint = view.is_protected()
        if is_protected:  # copy-on-write protects the source, so `new_export` need not remember its address
            view = retyped(view, view.element_type)
            view.flags &= ~READ_ONLY
        export = new_export(as_pairs(view) if view.element_type is FLOAT4 else view, 0)
        export.versioned.dl_tensor.device = plain_device(view.dl.device)
        was_released: cython.bint = False
        export.was_released = cython.address(was_released)
        address: cython.p_void = cython.NULL
        try:
            _table.managed_tensor_to_py_object_no_sync(cython.address(export.versioned), cython.address(address))
        except BaseException as error:
            if not was_released:  # torch releases a tensor that it refuses late, but not one that it refuses early
                export.versioned.deleter(export)
            if isinstance(error, RuntimeError):
                raise BufferError(f"torch refused the array: {str(error).splitlines()[0]}") from None
            raise
        export.was_released = cython.NULL
        result = cython.cast(object, address)
        Py_DECREF(result)  # the table's reference
        if is_protected:
            make_copy_on_write(result)
        elif view.flags & JAX_OWNED and view.dl.device.device_type == DL_CPU and self.uses_internals:
            make_copy_on_write_if_unwritable(result)
        return result

    def sharding_module(self) -> Any:
        return importlib.import_module("tensor.exchange.frameworks.torch.shards")

    def on_real_values(self, work: Any, array: Any) -> Any:
        """`work(array)` for a tensor with values of its own, unseen by any mode that fakes or watches ops."""
        _refuse_unreadable(array)
        return private.outside_modes(work, array) if private.can_leave_modes() else work(array)

    def is_differentiated(self, array: Any) -> bool:
        """Whether torch is taking a derivative through the tensor, in either mode."""
        if array.requires_grad and torch.is_grad_enabled():
            return True
        return private.may_have_tangents() and forward_ad.unpack_dual(array).tangent is not None


@cython.cfunc
def _current_stream(view: View) -> int | None:
    if not has_streams(view.dl.device):
        return None
    device: DLDevice = plain_device(view.dl.device)
    stream: cython.p_void = cython.NULL
    _table.current_work_stream(device.device_type, device.device_id, cython.address(stream))
    return cython.cast(cython.size_t, stream) or default_stream(view.device.type)


@cython.cfunc
def _is_like_a_copy(view: View) -> cython.bint:
    """Whether a copy of the view's whole span, as torch would make, has each element once and is not much larger."""
    if view.is_compact():
        return True
    reach = 1
    for stride, extent in sorted(zip(view.strides, view.shape, strict=True)):
        if extent > 1 and stride < reach:
            return False
        reach += stride * (extent - 1)
    return reach * view.element_type.itemsize <= max(4 * view.nbytes, 1 << 20)


def _is_distributed(tensor: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


@cython.cfunc
def _require_within(view: View, start: cython.size_t, nbytes: cython.size_t) -> cython.int:
    first, stop = view.span()
    if first < start or stop > start + nbytes:
        raise BufferError(f"this tensor reaches past its storage of {nbytes} bytes, which has been freed or shrunk")
    return 0


def _refuse_transformed(tensor: Any) -> None:
    if torch.func.debug_unwrap(tensor, recurse=False) is not tensor:
        raise refusal("a tensor inside a torch.func transform has no values of its own", USE_A_BRIDGE)


def _refuse_unreadable(tensor: Any) -> None:
    """Refuses a tensor whose values are not one strided block."""
    _refuse_transformed(tensor)
    if torch.nn.parameter.is_lazy(tensor):
        raise refusal("an uninitialized parameter has no values yet", "run its module once first")
    if tensor.is_nested:
        raise refusal("a nested tensor is ragged", "pass x.unbind() or x.to_padded_tensor(0)")
    if tensor.layout is not torch.strided:
        raise refusal(f"DLPack holds dense arrays, and this tensor's layout is {tensor.layout}", "pass x.to_dense()")
    if tensor.is_quantized:
        raise refusal("a quantized tensor would lose its scale", "pass x.dequantize() or x.int_repr()")
    if tensor.is_meta:
        raise refusal("a meta tensor has no values", "load or initialise it first")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise refusal(f"the values of a {type(tensor).__name__} are defined by its class", "pass a plain tensor")


FRAMEWORK = Torch("torch")
FRAMEWORK.devices = TorchDevices(FRAMEWORK)
FRAMEWORK.uses_internals = private.self_check()
