"""What DLPack and the array API require of `__dlpack__` and `__dlpack_device__`."""

import contextlib
import ctypes
import dataclasses
import gc
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil

from interop.testing import abi
from interop.testing.assertions import assert_same_bits, is_read_only_buffer
from interop.testing.descriptors import Descriptor, RawConsumer, export, read_capsule, struct_in
from interop.testing.recipe import LAYOUTS, SHAPE_LAYOUTS, Recipe
from interop.testing.rules import (
    RARE_DEVICE,
    SUBBYTE_DTYPES,
    WHOLE_BYTE_DTYPES,
    NotSupported,
    RuleBook,
    Subject,
    WrongException,
    describe_error,
    is_deliberate,
    optional,
    prerequisite,
    rejects_keyword,
    require,
    required,
)

RULES = RuleBook()
_FILLED_LAYOUTS = tuple(name for name in LAYOUTS if name != "empty")  # an empty array has no address to compare
_LEAK_BYTES, _LEAK_ROUNDS = 2**20, 48
_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


def _own_dtype_name(array: Any) -> str:
    """What the array calls its element type, if it will say."""
    for attribute in ("dtype", "type"):
        with contextlib.suppress(Exception):
            dtype = getattr(array, attribute)
            return str(getattr(dtype, "name", dtype)).rpartition(".")[2]
    return ""


def _made(make: Subject, source: np.ndarray) -> Any:
    try:
        array = make(source)
    except Exception as error:
        # No specification covers `make`, so any exception that is not plainly a bug declines the input.
        verdict = NotSupported if is_deliberate(error) else WrongException
        raise verdict(f"make raised {describe_error(error)}") from error
    name = _own_dtype_name(array)
    if name in abi.DTYPES and name != source.dtype.name:
        raise NotSupported(f"make turned {source.dtype.name} into {name}")
    if tuple(getattr(array, "shape", source.shape)) != source.shape:
        raise NotSupported(f"make turned the shape {source.shape} into {tuple(array.shape)}")
    return array


def _exported(array: Any) -> Any:
    return prerequisite(export, array)


def _exportable(make: Subject, recipe: Recipe) -> Any:
    array = _made(make, recipe.build())
    _exported(array)
    return array


def _exported_with(array: Any, **keywords: Any) -> Any:
    return optional(array.__dlpack__, max_version=abi.VERSION, **keywords)


def _require_values(found: Descriptor, expected: np.ndarray) -> None:
    if found.device[0] != abi.CPU[0]:
        raise NotSupported(f"the kit reads only CPU memory, and this is on device {found.device}")
    require(found.ndim == expected.ndim, f"ndim is {found.ndim}, not {expected.ndim}")
    require((found.shape or ()) == expected.shape, f"the shape is {found.shape}, not {expected.shape}")
    require(found.data or not expected.size, "the data pointer is null")
    assert_same_bits(found.values(), expected)


@RULES.add(dtypes=abi.STANDARD_DTYPES, layouts=LAYOUTS, any_size=True)
def values(make: Subject, recipe: Recipe) -> None:
    """The data pointer, `byte_offset`, shape and strides lead to the array's elements, in order and bit for bit."""
    array = _made(make, recipe.build())
    capsule = optional(export, array)
    _require_values(read_capsule(capsule), recipe.build())


@RULES.add(dtypes=WHOLE_BYTE_DTYPES)
def dtype(make: Subject, recipe: Recipe) -> None:
    """Each dtype has the code, bits and lanes that DLPack gives it."""
    found, expected = read_capsule(optional(export, _made(make, recipe.build()))).dtype, abi.DTYPES[recipe.dtype]
    require(found == expected, f"(code, bits, lanes) is {found}, not {expected}")


@RULES.add(dtypes=SUBBYTE_DTYPES, layouts=SHAPE_LAYOUTS)
def subbyte(make: Subject, recipe: Recipe) -> None:
    """Elements of under 8 bits are packed, low bits first, unless `IS_SUBBYTE_TYPE_PADDED` is set."""
    values(make, recipe)


@RULES.add()
def byte_order(make: Subject, recipe: Recipe) -> None:
    """Bytes in another order than the machine's are never exported as they are."""
    native = recipe.build()
    array = _made(make, native.astype(native.dtype.newbyteorder()))
    with contextlib.suppress(TypeError, ValueError, BufferError):
        if not np.array_equal(memoryview(array), native):
            raise NotSupported("make changed the values")
    try:
        capsule = optional(export, array)
    except NotSupported:
        return
    _require_values(read_capsule(capsule), native)


@RULES.add(layouts=LAYOUTS)
def strides(make: Subject, recipe: Recipe) -> None:
    """From DLPack 1.2 on, strides are null only at rank 0."""
    found = read_capsule(_exported(_made(make, recipe.build())))
    if found.strides is None and found.ndim:
        require((found.version or (0, 0)) < (1, 2), f"the strides are null in a struct of version {found.version}")


@RULES.add(layouts=SHAPE_LAYOUTS)
def device(make: Subject, recipe: Recipe) -> None:
    """`__dlpack_device__` returns a tuple of the device type and id that are in the capsule."""
    array = _made(make, recipe.build())
    in_capsule, reported = read_capsule(_exported(array)).device, required(array.__dlpack_device__)
    require(in_capsule[0] in abi.DEVICE_TYPES, f"DLPack has no device type {in_capsule[0]}")
    require(isinstance(reported, tuple), f"__dlpack_device__ returned {reported!r}, which is no tuple")
    numbers = tuple(getattr(part, "value", part) for part in reported)
    require(numbers == in_capsule, f"__dlpack_device__ returned {reported}, but the capsule has {in_capsule}")


@RULES.add()
def dl_device(make: Subject, recipe: Recipe) -> None:
    """`dl_device=(kDLCPU, 0)` gives the values in CPU memory."""
    capsule = _exported_with(_exportable(make, recipe), dl_device=abi.CPU)
    found = read_capsule(capsule)
    require(found.device == abi.CPU, f"the capsule is on device {found.device}")
    _require_values(found, recipe.build())


@RULES.add()
def foreign_device(make: Subject, recipe: Recipe) -> None:
    """A `dl_device` that the producer cannot serve raises `BufferError`."""
    array = _exportable(make, recipe)
    try:
        capsule = _exported_with(array, dl_device=RARE_DEVICE)
    except NotSupported as refusal:
        if not isinstance(refusal.__cause__, BufferError):
            raise
    else:
        found = read_capsule(capsule).device
        require(found == RARE_DEVICE, f"asked for device {RARE_DEVICE}, it returned a capsule on {found}")


@RULES.add()
def stream(make: Subject, recipe: Recipe) -> None:
    """`stream=None` is accepted."""
    capsule = required(export, _exportable(make, recipe), stream=None)
    _require_values(read_capsule(capsule), recipe.build())


@RULES.add(layouts=SHAPE_LAYOUTS)
def legacy_capsule(make: Subject, recipe: Recipe) -> None:
    """A consumer that gives no `max_version`, or one below 1.0, gets a capsule named `dltensor`, or `BufferError`."""
    array = _exportable(make, recipe)
    for keywords in ({}, {"max_version": (0, 8)}):
        try:
            capsule = optional(array.__dlpack__, **keywords)
        except NotSupported as refusal:
            if rejects_keyword(refusal.__cause__, keywords):  # it is from before versions, and has only legacy capsules
                return
            raise
        found = read_capsule(capsule)
        require(found.version is None, f"asked with {keywords}, it returned a struct of version {found.version}")
        _require_values(found, recipe.build())


@RULES.add()
def max_version(make: Subject, recipe: Recipe) -> None:
    """A consumer of any version 1.x gets a `dltensor_versioned` of major version 1."""
    array = _exportable(make, recipe)
    for version in ((1, 99), abi.VERSION, (1, 0)):
        capsule = optional(array.__dlpack__, max_version=version)
        found = read_capsule(capsule)
        if found.version is None:
            raise NotSupported(f"asked for version {version}, it returned a legacy capsule")
        _require_values(found, recipe.build())


@RULES.add(layouts=_FILLED_LAYOUTS, any_size=True)
def copy_true(make: Subject, recipe: Recipe) -> None:
    """`copy=True` gives the same values in new memory."""
    array = _exportable(make, recipe)
    capsules = [_exported_with(array, copy=True), _exported(array)]
    copied, original = map(read_capsule, capsules)
    require(copied.address != original.address, "the copy has the array's own address")
    _require_values(copied, recipe.build())


@RULES.add(layouts=_FILLED_LAYOUTS, any_size=True)
def copy_false(make: Subject, recipe: Recipe) -> None:
    """`copy=False` never copies, and `copy=None` does not where `copy=False` works."""
    array = _exportable(make, recipe)
    capsules = [_exported_with(array, copy=copy) for copy in (False, False, None)]
    first, second, default = (read_capsule(capsule).address for capsule in capsules)
    require(first == second, "two exports with copy=False have different addresses")
    require(first == default, "copy=None copied an array that copy=False shares")


@RULES.add(layouts=_FILLED_LAYOUTS, any_size=True)
def copied_flag(make: Subject, recipe: Recipe) -> None:
    """`IS_COPIED` is set when the memory is a copy, and only then."""
    array = _exportable(make, recipe)
    for copy in (None, True):
        if read_capsule(_exported(array)).version is None:
            raise NotSupported("a legacy capsule has no flags")
        capsules = [_exported_with(array, copy=copy) for _ in range(2)]
        first, second = map(read_capsule, capsules)
        is_copy, is_flagged = first.address != second.address, bool(first.flags & abi.IS_COPIED)
        require(is_flagged or not is_copy, f"with copy={copy} it copied, and did not set IS_COPIED")
        require(is_copy or not is_flagged, f"with copy={copy} it set IS_COPIED on memory that is shared")


@RULES.add(layouts=["read-only"])
def read_only_flag(make: Subject, recipe: Recipe) -> None:
    """A read-only array is exported with `READ_ONLY`, or as a copy."""
    source = recipe.build()
    array = _made(make, source)
    found = read_capsule(_exported(array))
    if found.version is None:
        raise NotSupported("a legacy capsule has no flags")
    if not found.flags & (abi.READ_ONLY | abi.IS_COPIED):
        # A library with no read-only arrays has lost the flag in `make`, and its export is truthful.
        views_source = found.address == source.ctypes.data and not hasattr(array, "__setitem__")
        require(not (views_source or is_read_only_buffer(array)), "the array is read-only, and READ_ONLY is not set")
        raise NotSupported("make gave an array that is not read-only")


@RULES.add(layouts=["contiguous", "transposed", "stepped"], any_size=True)
def lifetime(make: Subject, recipe: Recipe) -> None:
    """The memory, shape and strides outlive the array and the capsule, until the deleter is called."""
    source = recipe.build()
    block, address = weakref.ref(source.base), source.ctypes.data
    capsule = _exported(_made(make, source))
    taken = RawConsumer(capsule)
    del source, capsule
    gc.collect(1)
    require(taken.descriptor.address != address or block() is not None, "the memory was freed with the array")
    # Memory that was freed too soon is likely to be given to these.
    neighbours = [_made(make, dataclasses.replace(recipe, bits=(0,)).build()) for _ in range(8)]
    _require_values(taken.read_again(), recipe.build())
    taken.release()
    del neighbours


def _require_no_leak(make: Subject, recipe: Recipe, dispose: Callable[[Any], object]) -> None:
    def resident_after(rounds: int) -> int:
        for _ in range(rounds):
            dispose(_exported(_made(make, np.ones(_LEAK_BYTES // element.itemsize, element))))
            gc.collect(1)
        return psutil.Process().memory_info().rss

    element = abi.numpy_dtype(recipe.dtype)
    warm = resident_after(8)
    growth = resident_after(_LEAK_ROUNDS) - warm
    require(growth < _LEAK_BYTES * _LEAK_ROUNDS / 2, f"{_LEAK_ROUNDS} exports of 1 MiB kept {growth >> 20} MiB")


@RULES.add()
def deleter_frees(make: Subject, recipe: Recipe) -> None:
    """The deleter lets go of the memory."""
    if not read_capsule(_exported(_made(make, recipe.build()))).has_deleter:
        raise NotSupported("the deleter is null")
    _require_no_leak(make, recipe, lambda capsule: RawConsumer(capsule).release())


@RULES.add()
def deleter_without_gil(make: Subject, recipe: Recipe) -> None:
    """The deleter can be called from another thread, which does not hold the GIL."""
    taken = RawConsumer(_exported(_made(make, recipe.build())))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(taken.release, hold_gil=False).result()


def _deleter_calls_on_destroying(make: Subject, recipe: Recipe, *, used: bool) -> int:
    """Puts a counter in place of the deleter while the capsule is destroyed, then calls the real one if it is due."""
    capsule = _exported(_made(make, recipe.build()))
    managed = struct_in(capsule)
    deleter, calls = managed.deleter, list[int]()
    if not deleter:
        raise NotSupported("the deleter is null")
    counter = _Deleter(calls.append)
    managed.deleter = ctypes.cast(counter, ctypes.c_void_p)
    if used:
        RawConsumer(capsule)
    del capsule
    if used or calls:  # otherwise the destructor has freed the struct by its own means
        managed.deleter = deleter
        _Deleter(deleter)(ctypes.addressof(managed))
    return len(calls)


@RULES.add()
def unused_capsule(make: Subject, recipe: Recipe) -> None:
    """A capsule that no consumer took releases the tensor, once."""
    calls = _deleter_calls_on_destroying(make, recipe, used=False)
    require(calls <= 1, f"the capsule's destructor called the deleter {calls} times")
    if not calls:
        _require_no_leak(make, recipe, lambda capsule: None)


@RULES.add()
def used_capsule(make: Subject, recipe: Recipe) -> None:
    """A capsule that a consumer has renamed leaves the deleter to that consumer."""
    require(not _deleter_calls_on_destroying(make, recipe, used=True), "the capsule's destructor called the deleter")


@RULES.add()
def fresh_capsule(make: Subject, recipe: Recipe) -> None:
    """A capsule is used once, so each call returns a new one."""
    array = _made(make, recipe.build())
    first, second = _exported(array), _exported(array)
    require(first is not second, "two calls returned the same capsule")


@RULES.add(dtypes=tuple(abi.DTYPES), layouts=LAYOUTS)
def error_type(make: Subject, recipe: Recipe) -> None:
    """An array whose dtype or strides cannot be exported raises `BufferError`."""
    array = _made(make, recipe.build())
    with contextlib.suppress(NotSupported):
        optional(export, array)


@RULES.add(layouts=LAYOUTS)
def exchange_table(make: Subject, recipe: Recipe) -> None:
    """A type's `__dlpack_c_exchange_api__` has every required function, and exports the same values."""
    array = _exportable(make, recipe)
    capsule = getattr(type(array), "__dlpack_c_exchange_api__", None)
    if capsule is None:
        raise NotSupported("the type has no __dlpack_c_exchange_api__")
    table = abi.DLPackExchangeAPI.from_address(abi.capsule_pointer(capsule, abi.EXCHANGE_TABLE_NAME))
    if table.version[0] != abi.VERSION[0]:
        raise NotSupported(f"the table has version {tuple(table.version)}")
    for function in ("allocate", "export_managed", "import_managed", "current_work_stream"):
        require(getattr(table, function), f"the table's function to {function.replace('_', ' ')} is null")
    pointer = ctypes.c_void_p()
    status = optional(abi.ExportManaged(table.export_managed), array, ctypes.byref(pointer))
    require(status == 0 and pointer, f"the export returned {status} and {pointer}, and set no exception")
    taken = RawConsumer(abi.new_capsule(pointer, abi.VERSIONED_NAME, None))
    _require_values(taken.descriptor, recipe.build())
    taken.release()
