"""DLPack's structs and type codes, in ctypes.

`tensor.core` declares them too. The kit judges that code, so it shares none of it: a mistake made once would
otherwise pass its own test.
"""

import ctypes
from typing import Any

import numpy as np

VERSION = (1, 4)
CPU = (1, 0)
DEVICE_TYPES = (1, 2, 3, 4, *range(7, 22))
READ_ONLY, IS_COPIED, IS_SUBBYTE_TYPE_PADDED = 1, 2, 4
LEGACY_NAME, VERSIONED_NAME = b"dltensor", b"dltensor_versioned"
EXCHANGE_TABLE_NAME = b"dlpack_exchange_api"

_FLOAT8_FORMATS = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
# Name to (code, bits, lanes). Examples shrink towards the top.
DTYPES: dict[str, tuple[int, int, int]] = {
    **{f"float{bits}": (2, bits, 1) for bits in (32, 64)},
    **{f"int{bits}": (0, bits, 1) for bits in (32, 64, 16, 8)},
    **{f"uint{bits}": (1, bits, 1) for bits in (8, 16, 32, 64)},
    "bool": (6, 8, 1),
    **{f"complex{bits}": (5, bits, 1) for bits in (64, 128)},
    "float16": (2, 16, 1),
    "bfloat16": (4, 16, 1),
    **{f"float8_{name}": (code, 8, 1) for code, name in enumerate(_FLOAT8_FORMATS, start=7)},
    "complex32": (5, 32, 1),
    "bcomplex32": (18, 32, 1),
    "float6_e2m3fn": (15, 6, 1),
    "float6_e3m2fn": (16, 6, 1),
    "float4_e2m1fn": (17, 4, 1),
    **{f"int{bits}": (0, bits, 1) for bits in (4, 2, 1)},
    **{f"uint{bits}": (1, bits, 1) for bits in (4, 2, 1)},
}
STANDARD_DTYPES = tuple(DTYPES)[: tuple(DTYPES).index("float16")]  # those of the array API
FLOAT4_PAIR = (17, 4, 2)  # torch.float4_e2m1fn_x2
DTYPE_NAMES = {numbers: name for name, numbers in DTYPES.items()}


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name in STANDARD_DTYPES or name == "float16":
        return np.dtype(name)
    import ml_dtypes  # it takes longer to import than most checks take to run

    return np.dtype(getattr(ml_dtypes, name))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class DLManagedTensor(ctypes.Structure):
    _fields_ = (("dl_tensor", DLTensor), ("manager_ctx", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


class DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("dl_tensor", DLTensor),
    )


class DLPackExchangeAPI(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("previous", ctypes.c_void_p),
        ("allocate", ctypes.c_void_p),
        ("export_managed", ctypes.c_void_p),
        ("import_managed", ctypes.c_void_p),
        ("export_borrowed", ctypes.c_void_p),
        ("current_work_stream", ctypes.c_void_p),
    )


ExportManaged = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(ctypes.c_void_p))


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    """A function object of our own, as the prototypes on `ctypes.pythonapi` are shared by the whole process."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = _python_api("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
capsule_name = _python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
capsule_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
# A capsule keeps the pointer to its name, so give this only bytes that live for good.
rename_capsule = _python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
add_reference = _python_api("Py_IncRef", None, ctypes.py_object)
