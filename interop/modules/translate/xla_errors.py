"""Makes compiled code fail or warn with a message, by a custom call that does nothing else.

A Python callback could raise too, but JAX neither exports nor caches on disk a program that has one. The structs are
the leading fields of those in XLA's `ffi/api/c_api.h`, whose layout only a new major version may change.
"""

import concurrent.futures
import ctypes
import functools
import warnings
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import jax

_TARGET = "tensorferry_report"
_WARNING = "the results of a translation are NaN, or the lowest integer, because of "
_TRIAL = "a trial"
_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA", "rocm": "ROCM"}  # XLA's names. For a GPU too, the handler runs on the host.
_METADATA_EXTENSION, _INVALID_ARGUMENT = 1, 3


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


_Version = _struct(struct_size=c_size_t, extension=c_void_p, major=c_int, minor=c_int)
_Metadata = _struct(struct_size=c_size_t, version=_Version, traits=ctypes.c_uint32)
_Extension = _struct(struct_size=c_size_t, type=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_ErrorArguments = _struct(struct_size=c_size_t, extension=c_void_p, message=c_char_p, code=c_int)
_Api = _struct(
    struct_size=c_size_t,
    extension=c_void_p,
    version=_Version,
    internal=c_void_p,
    create_error=ctypes.CFUNCTYPE(c_void_p, POINTER(_ErrorArguments)),
)
_Text = _struct(start=c_void_p, length=c_size_t)
_Buffers = _struct(struct_size=c_size_t, extension=c_void_p, count=c_int64, types=c_void_p, buffers=c_void_p)
_Attributes = _struct(
    struct_size=c_size_t,
    extension=c_void_p,
    count=c_int64,
    types=c_void_p,
    names=c_void_p,
    values=POINTER(POINTER(_Text)),
)
_CallFrame = _struct(
    struct_size=c_size_t,
    extension=POINTER(_Extension),
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    arguments=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)


@ctypes.CFUNCTYPE(c_void_p, POINTER(_CallFrame))
def _handler(pointer: Any) -> int | None:
    frame = pointer.contents
    if frame.extension and frame.extension.contents.type == _METADATA_EXTENSION:  # XLA asks before it registers one
        metadata = frame.extension.contents.metadata.contents
        minor = frame.api.contents.version.minor if frame.api else 1
        metadata.version, metadata.traits = _Version(ctypes.sizeof(_Version), None, 0, minor), 0
        return None
    text = frame.attributes.values[0].contents
    message = ctypes.string_at(text.start, text.length)
    if message == _TRIAL.encode():
        return None
    if message.startswith(_WARNING.encode()):
        _warn(message.decode())
        return None
    size = _ErrorArguments.code.offset + _ErrorArguments.code.size
    return frame.api.contents.create_error(_ErrorArguments(size, None, message, _INVALID_ARGUMENT))


def _warn(message: str) -> None:
    """No exception may leave the handler, which a filter could make of a warning."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    except RuntimeWarning as warning:
        warnings.showwarning(warning, RuntimeWarning, __file__, 0)


@functools.cache
def has_reports(platform: str) -> bool:
    """Whether compiled code for this platform can call `report`. For a GPU, a trial tells."""
    if platform not in _PLATFORMS:
        return False
    try:
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_handler), platform=_PLATFORMS[platform])
        if platform != "cpu":
            # A new thread is in none of the caller's traces or meshes.
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                thread.submit(_try_on, jax.local_devices(backend=platform)[0]).result()
    except Exception:  # such a program can still show a failure as NaN
        return False
    return True


def _try_on(device: Any) -> None:
    true = jax.device_put(True, device)
    jax.jit(lambda x: jax.lax.cond(x, lambda x: report(_TRIAL, True, x), lambda x: x, x))(true).block_until_ready()


def report(message: str, can_raise: bool, array: Any) -> Any:
    """Stands for the array. When it is computed it fails, or else it warns."""
    call = jax.ffi.ffi_call(_TARGET, jax.ShapeDtypeStruct(array.shape, array.dtype), input_output_aliases={0: 0})
    return call(array, message=message if can_raise else _WARNING + message)
