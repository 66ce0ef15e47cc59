"""A small producer and consumer that keep every rule, and can each be given one fault by a rule's name."""

import ctypes
import dataclasses
import weakref

import numpy as np

from interop.testing import IS_COPIED, IS_SUBBYTE_TYPE_PADDED, READ_ONLY, Descriptor, RawConsumer, abi, callbacks
from interop.testing.descriptors import compact_strides, read_capsule, struct_in
from interop.testing.raw_producer import Export

Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Functions that take a capsule by its address, as a destructor must.
name_at = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(("PyCapsule_GetName", ctypes.pythonapi))
pointer_at = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
kept = []


@Callback
def delete_whatever_the_name(capsule):
    pointer = pointer_at(capsule, name_at(capsule))
    struct = abi.DLManagedTensorVersioned if b"versioned" in name_at(capsule) else abi.DLManagedTensor
    Callback(struct.from_address(pointer).deleter)(pointer)


class Array:
    def __init__(self, values, fault=None):
        if not values.dtype.isnative and fault != "byte_order":
            values = values.astype(values.dtype.newbyteorder())
        self.values, self.fault, self.last_capsule = values, fault, None

    def __dlpack_device__(self):
        return (1, 1) if self.fault == "device" else abi.CPU

    def __dlpack__(self, **request):
        fault, values, flags = self.fault, self.values, 0
        self.screen(request)
        if fault == "fresh_capsule" and self.last_capsule:
            return self.last_capsule
        copy = request.get("copy")
        if (copy and fault != "copy_true") or (copy is False and fault == "copy_false"):
            values, flags = values.copy(), 0 if fault == "copied_flag" else IS_COPIED
        if not values.flags.writeable and fault != "read_only_flag":
            flags |= READ_ONLY
        if abi.DTYPES[values.dtype.name][1] < 8 and fault != "subbyte":
            flags |= IS_SUBBYTE_TYPE_PADDED
        version = self.version_for(request.get("max_version") or (0, 0))
        if version is None and flags:
            raise BufferError("a legacy capsule has no flags")
        strides = tuple(stride // values.itemsize for stride in values.strides)
        descriptor = Descriptor(
            shape=values.shape,
            strides={
                "values": compact_strides(values.shape),
                "strides": None if values.flags.c_contiguous else strides,
            }.get(fault, strides),
            dtype=(2, 16, 1) if (fault, values.dtype.name) == ("dtype", "bfloat16") else abi.DTYPES[values.dtype.name],
            version=version,
            flags=flags,
            data=values.ctypes.data,
        )
        export = Export(descriptor, None if fault == "lifetime" else values)
        if fault == "deleter_frees":
            kept.append(export)
        destructor = {"unused_capsule": None, "used_capsule": delete_whatever_the_name}.get(
            fault, callbacks.CAPSULE_DESTRUCTOR
        )
        name = abi.VERSIONED_NAME if version else abi.LEGACY_NAME
        capsule = abi.new_capsule(export.pointer, name, ctypes.cast(destructor, ctypes.c_void_p))
        if fault == "fresh_capsule":
            self.last_capsule = capsule
        return capsule

    def screen(self, request):
        if self.fault == "error_type" and not self.values.flags.c_contiguous:
            raise ValueError("only C order")
        if self.fault == "stream" and "stream" in request:
            raise ValueError("no streams")
        if self.fault == "dl_device" and request.get("dl_device") == abi.CPU:
            raise NotImplementedError("no devices")
        if self.fault != "foreign_device" and request.get("dl_device") not in (None, abi.CPU):
            raise BufferError("only the CPU")

    def version_for(self, asked):
        if self.fault == "max_version" and asked > abi.VERSION:
            return (2, 0)
        return abi.VERSION if asked >= (1, 0) or self.fault == "legacy_capsule" else None


class ReadOnlyBuffer(bytes):
    """Read-only by its own account, yet exported without the flag."""

    def __dlpack__(self, **request):
        return Array(np.frombuffer(self, np.float32).copy()).__dlpack__(**request)


class EmptyTable(Array):
    table = abi.DLPackExchangeAPI(version=abi.VERSION)
    __dlpack_c_exchange_api__ = abi.new_capsule(ctypes.addressof(table), abi.EXCHANGE_TABLE_NAME, None)


class NeedsGil(Array):
    """Its deleter is a function of Python's C API, called with no thought for the GIL."""

    def __dlpack__(self, **request):
        capsule = super().__dlpack__(**request)
        struct_in(capsule).deleter = ctypes.cast(ctypes.pythonapi.PyLong_FromVoidPtr, ctypes.c_void_p)
        return capsule


def make(values, fault=None):
    return {"exchange_table": EmptyTable, "deleter_without_gil": NeedsGil}.get(fault, Array)(values, fault)


class Imported:
    """The elements of a descriptor, as `np.asarray` takes them."""

    def __init__(self, descriptor):
        itemsize = descriptor.storage_bits // 8
        self.__array_interface__ = {
            "version": 3,
            "shape": descriptor.shape or (),
            "strides": descriptor.strides and tuple(stride * itemsize for stride in descriptor.strides),
            "typestr": f"V{itemsize}",
            "data": (descriptor.address or 256, bool(descriptor.flags & READ_ONLY)),
        }


class OnAnotherDevice(np.ndarray):
    def __dlpack_device__(self):
        return (2, 0)


def ask(producer, fault):
    if fault == "not_a_producer" and not hasattr(producer, "__dlpack__"):
        raise TypeError("no producer")
    stream, version = (1 if fault == "stream" else None), ([1, 4] if fault == "max_version" else abi.VERSION)
    try:
        return producer.__dlpack__(stream=stream, max_version=version)
    except TypeError:
        if fault == "old_producer":
            raise
        return producer.__dlpack__()
    except BufferError:
        if fault == "producer_errors":
            raise RuntimeError("could not import") from None
        raise


def take(capsule, fault):
    """The descriptor, and the function that releases it."""
    if fault == "capsule_renamed":
        return read_capsule(capsule), lambda: capsule
    if fault == "used_capsule":
        abi.rename_capsule(capsule, abi.VERSIONED_NAME)
    managed = struct_in(capsule)
    if fault == "newer_major":
        managed.version = abi.VERSION
    if fault == "null_deleter" and not managed.deleter:
        ctypes.string_at(1)  # as a call through a null pointer would
    taken = RawConsumer(capsule)
    if fault == "deleter_once":
        return taken.descriptor, lambda: None
    return taken.descriptor, taken.release


def misread(found, fault):
    shape = found.shape or ()
    if fault == "newer_minor" and (found.version or (0, 0)) > abi.VERSION:
        raise RuntimeError("too new")
    if fault == "null_pointers" and not found.data:
        raise ValueError("null data")
    changes = {
        "values": {"strides": compact_strides(shape)},
        "strides": {"strides": found.strides and tuple(stride or 1 for stride in found.strides)},
        "dtype": {"dtype": (2, 16, 1) if found.dtype == abi.DTYPES["bfloat16"] else found.dtype},
        "subbyte": {"flags": found.flags & ~IS_SUBBYTE_TYPE_PADDED},
        "illegal_dtype": {"dtype": found.dtype if found.dtype in abi.DTYPE_NAMES else abi.DTYPES["uint8"]},
        "byte_offset": {"byte_offset": 0},
        "null_strides": {"strides": found.strides or (0,) * len(shape)},
        "foreign_device": {"device": abi.CPU},
    }
    return dataclasses.replace(found, **changes.get(fault, {}))


def from_dlpack(producer, *, copy=None, fault=None):
    found, release = take(ask(producer, fault), fault)
    found = misread(found, fault)
    if found.dtype not in abi.DTYPE_NAMES or found.device != abi.CPU:
        if fault != "deleter_on_refusal":
            release()
        raise BufferError("not a dtype or a device of ours")
    if fault == "read_only_flag" and found.flags & READ_ONLY:
        ctypes.memset(found.address, 1, 1)
    must_copy = {"copy_true": False, "copy_false": copy is not None, "copy_none": copy is not False}.get(fault, copy)
    if must_copy or found.storage_bits < 8:
        values = found.values()
        release()
        return values
    owner = Imported(found)
    if fault == "lifetime":
        release()
    else:
        weakref.finalize(owner, release)
    values = np.asarray(owner).view(abi.numpy_dtype(abi.DTYPE_NAMES[found.dtype]))
    return values.view(OnAnotherDevice) if fault == "device" else values
