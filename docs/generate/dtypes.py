"""The table of docs/dtypes.md, from the one in tensor/core/dtypes.py."""

from docs.generate.markdown import table
from tensor.core.dtypes import DTYPES, DType

_NEED_X64 = ("int64", "uint64", "float64", "complex128")
_OTHER_FORM = {"float4_e2m1fn": "float4_e2m1fn_x2", "float4_e2m1fn_x2": "float4_e2m1fn"}


def by_framework() -> str:
    rows = [
        (f"`{name}`", f"{dtype.code}, {dtype.bits}, {dtype.lanes}", _numpy(dtype), _torch(dtype), _jax(dtype))
        for name, dtype in DTYPES.items()
    ]
    return table(("Dtype", "Code, bits, lanes", "NumPy", "torch", "JAX"), rows)


def _numpy(dtype: DType) -> str:
    if dtype.numpy is None:
        return _lacking(dtype)
    return "yes" if dtype.numpy.type.__module__ == "numpy" else "ml_dtypes"


def _torch(dtype: DType) -> str:
    if dtype.name == "bcomplex32":  # the code's table learns this when torch is imported
        return "from 2.14"
    return "yes" if dtype.torch_name else _lacking(dtype)


def _jax(dtype: DType) -> str:
    if not dtype.jax_name:
        return _lacking(dtype)
    return "with x64" if dtype.name in _NEED_X64 else "copied" if dtype.is_subbyte else "yes"


def _lacking(dtype: DType) -> str:
    return f"as `{_OTHER_FORM[dtype.name]}`" if dtype.name in _OTHER_FORM else "no"
