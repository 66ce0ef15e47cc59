"""Tensor's C exchange table, through which native code takes and makes Tensors without a Python call."""

import cython
from cython.cimports.cpython.pycapsule import PyCapsule_New
from cython.cimports.cpython.ref import Py_INCREF
from cython.cimports.libc.stdint import int32_t
from cython.cimports.tensor.core.abi import (
    DL_CPU,
    MAJOR_VERSION,
    MINOR_VERSION,
    DLManagedTensorVersioned,
    DLPackExchangeAPI,
    DLPackVersion,
    DLTensor,
    SetError,
)
from cython.cimports.tensor.core.devices import has_streams
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.validation import validated_view
from cython.cimports.tensor.exchange.consuming import take_versioned
from cython.cimports.tensor.exchange.exporting import new_export
from cython.cimports.tensor.exchange.frameworks.registry import framework_named
from cython.cimports.tensor.host.allocation import give_memory

from tensor.core.streams import default_stream
from tensor.core.view import View


@cython.cfunc
@cython.with_gil
@cython.exceptval(check=False)
def _allocate(
    prototype: cython.pointer[DLTensor],
    out: cython.pointer[cython.pointer[DLManagedTensorVersioned]],
    error_context: cython.p_void,
    set_error: SetError,
) -> cython.int:
    try:
        out[0] = cython.address(new_export(_new_view_like(prototype[0]), 0).versioned)
    except Exception as error:
        out[0] = cython.NULL
        kind, message = b"MemoryError" if isinstance(error, MemoryError) else b"BufferError", str(error).encode()
        set_error(error_context, kind, message)
        return -1
    return 0


@cython.cfunc
def _new_view_like(prototype: DLTensor) -> View:
    # Only a prototype's dtype, shape and device count. Any address will do for validating those.
    prototype.data, prototype.strides, prototype.byte_offset = cython.address(prototype), cython.NULL, 0
    view: View = validated_view(cython.address(prototype), 0)
    if view.dl.device.device_type != DL_CPU:
        raise BufferError(f"Tensor allocates only on the cpu, not on {view.device}")
    give_memory(view, view.element_type)
    return view


@cython.cfunc
@cython.exceptval(-1, check=False)
def _export(tensor: object, out: cython.pointer[cython.pointer[DLManagedTensorVersioned]]) -> cython.int:
    if cython.cast(View, tensor).is_tracked():
        framework_named("tensor").refuse_to_drop_gradient(tensor)
    view: View = framework_named("tensor").read(tensor, True)
    if has_streams(view.dl.device):  # our work stream is the default one
        view.memory().streams.hand_to(default_stream(view.device.type))
    out[0] = cython.address(new_export(view, 0).versioned)
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def _import(managed: cython.pointer[DLManagedTensorVersioned], out: cython.pointer[cython.p_void]) -> cython.int:
    tensor = framework_named("tensor").build(take_versioned(managed, foreign_memory(None, "dlpack")), None)
    Py_INCREF(tensor)
    out[0] = cython.cast(cython.p_void, tensor)
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def _work_stream(device_type: int32_t, device_id: int32_t, out: cython.pointer[cython.p_void]) -> cython.int:
    out[0] = cython.NULL  # the default stream
    return 0


_table = cython.declare(DLPackExchangeAPI)
_table.version = DLPackVersion(major=MAJOR_VERSION, minor=MINOR_VERSION)
_table.managed_tensor_allocator = _allocate
_table.managed_tensor_from_py_object_no_sync = _export
_table.managed_tensor_to_py_object_no_sync = _import
# The optional borrowing call stays null: a bare descriptor can carry neither the read-only flag nor the padding one.
_table.current_work_stream = _work_stream

TABLE = PyCapsule_New(cython.address(_table), b"dlpack_exchange_api", cython.NULL)
