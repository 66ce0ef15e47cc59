"""The one table of dtypes: every legal (code, bits, lanes), and its name in each framework."""

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.tensor.core.abi import DLDataType

from tensor.core.errors import DLPackError, refusal

_BUILT_INTO_NUMPY = {np.dtype(code).name for code in "?bhiqBHIQefdFD"}


@cython.cclass
class DType:
    """An element type. There is one object for each, and it equals the NumPy dtype of the same name.

    `kind` is "bool", "signed integer", "unsigned integer", "real floating" or "complex floating". `itemsize` is in
    bytes, and 1 for a sub-byte type. `numpy`, `torch_name` and `jax_name` are None where that framework lacks the type.
    """

    def __init__(self, name: str, code: int, bits: int, lanes: int, kind: str, frameworks: str) -> None:
        self.dl = DLDataType(code=code, bits=bits, lanes=lanes)
        self.name = name
        self.kind = kind
        self.itemsize = (bits * lanes + 7) // 8
        self.is_subbyte = bits * lanes < 8
        self.is_in_numpy = "numpy" in frameworks
        self.numpy_is_builtin = name in _BUILT_INTO_NUMPY
        self.known_numpy = np.dtype(name) if self.numpy_is_builtin else None
        self.hash = hash(self.known_numpy if self.numpy_is_builtin else name)
        self.torch_name = name if "torch" in frameworks else None
        self.jax_name = name if "jax" in frameworks else None

    @cython.cfunc
    def descriptor(self) -> cnp.dtype:
        """`numpy`, for compiled callers."""
        if self.known_numpy is None and self.is_in_numpy:
            import ml_dtypes  # it takes ten times as long to import as NumPy does

            self.known_numpy = np.dtype(getattr(ml_dtypes, self.name))
        return self.known_numpy

    @property
    def numpy(self) -> Any:
        """The NumPy dtype, from ml_dtypes if need be."""
        return self.descriptor()

    @property
    def code(self) -> int:
        """DLPack's type code."""
        return self.dl.code

    @property
    def bits(self) -> int:
        """The width of one lane."""
        return self.dl.bits

    @property
    def lanes(self) -> int:
        """The number of values in one element: 2 for torch's float4 pair, and otherwise 1."""
        return self.dl.lanes

    @property
    def stand_in(self) -> str:
        """The name of a dtype that every framework has, and that holds all the values of this rare one."""
        return {"real floating": "bfloat16", "complex floating": "complex64"}.get(self.kind, "int8")

    @property
    def dtype(self) -> np.dtype[Any]:
        """Lets NumPy and JAX take this object wherever they take a dtype."""
        if self.numpy is None:
            raise TypeError(f"NumPy has no {self.name}")
        return self.numpy

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        return isinstance(other, (np.dtype, type)) and self.is_in_numpy and self.numpy == other

    def __hash__(self) -> int:
        return self.hash

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{self.name}(code={self.dl.code}, bits={self.dl.bits}, lanes={self.dl.lanes})"


_EVERYWHERE = "numpy torch jax"
_ROWS = [
    # name, code, bits, lanes, kind, the frameworks that have it
    ("bool", 6, 8, 1, "bool", _EVERYWHERE),
    *[(f"int{bits}", 0, bits, 1, "signed integer", _EVERYWHERE) for bits in (8, 16, 32, 64)],
    *[(f"uint{bits}", 1, bits, 1, "unsigned integer", _EVERYWHERE) for bits in (8, 16, 32, 64)],
    # torch names the sub-byte integers, but cannot read or write their values.
    *[(f"int{bits}", 0, bits, 1, "signed integer", "numpy jax") for bits in (1, 2, 4)],
    *[(f"uint{bits}", 1, bits, 1, "unsigned integer", "numpy jax") for bits in (1, 2, 4)],
    *[(f"float{bits}", 2, bits, 1, "real floating", _EVERYWHERE) for bits in (16, 32, 64)],
    ("bfloat16", 4, 16, 1, "real floating", _EVERYWHERE),
    ("complex32", 5, 32, 1, "complex floating", "numpy torch"),
    ("complex64", 5, 64, 1, "complex floating", _EVERYWHERE),
    ("complex128", 5, 128, 1, "complex floating", _EVERYWHERE),
    ("bcomplex32", 18, 32, 1, "complex floating", "numpy"),
    ("float8_e3m4", 7, 8, 1, "real floating", "numpy jax"),
    ("float8_e4m3", 8, 8, 1, "real floating", "numpy jax"),
    ("float8_e4m3b11fnuz", 9, 8, 1, "real floating", "numpy jax"),
    ("float8_e4m3fn", 10, 8, 1, "real floating", _EVERYWHERE),
    ("float8_e4m3fnuz", 11, 8, 1, "real floating", _EVERYWHERE),
    ("float8_e5m2", 12, 8, 1, "real floating", _EVERYWHERE),
    ("float8_e5m2fnuz", 13, 8, 1, "real floating", _EVERYWHERE),
    ("float8_e8m0fnu", 14, 8, 1, "real floating", _EVERYWHERE),
    ("float6_e2m3fn", 15, 6, 1, "real floating", "numpy"),
    ("float6_e3m2fn", 16, 6, 1, "real floating", "numpy"),
    ("float4_e2m1fn", 17, 4, 1, "real floating", "numpy jax"),
    ("float4_e2m1fn_x2", 17, 4, 2, "real floating", "torch"),
]
DTYPES: dict[str, DType] = {row[0]: DType(*row) for row in _ROWS}

_OPAQUE_HANDLE_CODE = 3
_by_code = cython.declare(list, [[d for d in DTYPES.values() if d.code == code] for code in range(256)])
_by_torch_dtype = cython.declare(dict, {})
_by_numpy_number = cython.declare(list, [None] * 512)  # NumPy numbers the types of other libraries from 256


@cython.cfunc
def dtype_from_dl(dl: DLDataType) -> DType:
    """The dtype of a descriptor, or a DLPackError with the offending numbers."""
    same_code: list = _by_code[dl.code]
    dtype: DType
    for dtype in same_code:
        if dtype.dl.bits == dl.bits and dtype.dl.lanes == dl.lanes:
            return dtype
    widths = sorted({dtype.dl.bits for dtype in same_code})
    cure = ""
    if dl.code == _OPAQUE_HANDLE_CODE:
        problem = "an opaque handle has no values to exchange"
    elif not same_code:
        problem = f"DLPack 1.4 has no type code {dl.code}"
    elif dl.bits not in widths:
        problem = f"the code of {same_code[0].name} allows only these numbers of bits: {widths}"
    else:
        problem = "vector lanes are supported only for torch's float4 pair"
        cure = "export one lane and a trailing dimension"
    raise refusal(f"invalid dtype (code {dl.code}, bits {dl.bits}, lanes {dl.lanes}): {problem}", cure, DLPackError)


@cython.cfunc
def dtype_from_numpy(descriptor: cnp.dtype) -> DType | None:
    """The dtype of a NumPy descriptor, whatever its byte order, or None if DLPack has no such type."""
    number: cython.Py_ssize_t = descriptor.type_num
    if not 0 <= number < len(_by_numpy_number):
        return None
    found: DType = _by_numpy_number[number]
    if found is None and cython.cast(object, descriptor).type.__module__ in ("numpy", "ml_dtypes"):
        found = _by_numpy_number[number] = DTYPES.get(descriptor.name)
    return found


def find_dtype(spec: Any) -> DType | None:
    """The dtype that `spec` stands for, if any: a name, or a dtype object of any framework."""
    if isinstance(spec, DType):
        return spec
    found = None
    if isinstance(spec, str):
        found = DTYPES.get(spec) or DTYPES.get(spec.removeprefix("torch."))
    elif type(spec).__module__ == "torch":
        found = _by_torch_dtype.get(spec)
        if found is None and str(spec).removeprefix("torch.") in DTYPES:
            found = _by_torch_dtype[spec] = DTYPES[str(spec).removeprefix("torch.")]
    if found is None and spec is not None:  # NumPy would take None for float64
        try:
            found = dtype_from_numpy(np.dtype(spec))
        except (TypeError, ValueError):
            found = None
    return found


@cython.ccall
def as_dtype(spec: Any) -> DType:
    """Like `find_dtype`, with a TypeError for None."""
    found = spec if isinstance(spec, DType) else find_dtype(spec)
    if found is None:
        raise TypeError(f"{spec!r} is not a dtype that DLPack has; use one of {', '.join(DTYPES)}")
    return found


as_dtype.__module__ = "tensor.dlpack.dtypes"  # the name that pickles store
