"""What is known of the libraries that have no framework of their own, beyond what a probe can safely find out."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tensor.core.devices import Device, as_device


class Traits(NamedTuple):
    """The defaults are for an unknown library, which may ignore strides and flags, or abort on them."""

    follows_strides: bool = False  # those that are not negative
    keeps_read_only: bool = False  # it honours the flag, or its arrays are immutable
    alignment: int = 1  # in bytes, beyond that of an element
    widest_stride: int = 0  # in bytes, if it has a limit
    dtype_attribute: str | None = "dtype"  # None if its array is the descriptor itself, which leaves nothing to check
    needs_rows: bool = False  # a 0-d or empty array would crash it
    takes_capsules: bool = False  # on the host, where no stream is needed, that is quicker than a producer
    places_arrays: bool = False  # it decides where an array goes, whichever device the memory came from
    current_gpu: Callable[[Any], Device] | None = None  # for a library that has no arrays on the host
    importer: Callable[[Any, str], Callable[[Any], Any]] | None = None  # for a dtype's name, if not `from_dlpack`


def _cupy_gpu(cupy: Any) -> Device:
    return as_device(f"{'rocm' if cupy.cuda.runtime.is_hip else 'cuda'}:{cupy.cuda.runtime.getDevice()}")


def _mlx_importer(mlx: Any, dtype: str) -> Callable[[Any], Any]:
    # MLX has float64, but its `from_dlpack` narrows it.
    return partial(mlx.asarray, dtype=mlx.float64) if dtype == "float64" else mlx.from_dlpack


def _warp_importer(warp: Any, dtype: str) -> Callable[[Any], Any]:
    warp.init()  # Warp's other functions start its runtime by themselves
    return warp.from_dlpack


UNKNOWN = Traits()
# By the name of the module or class that has `from_dlpack`, or else of its package.
_TRAITS = {
    "array_api_strict": Traits(follows_strides=True, keeps_read_only=True),
    "cupy": Traits(follows_strides=True, current_gpu=_cupy_gpu),
    "mlx": Traits(follows_strides=True, takes_capsules=True, places_arrays=True, importer=_mlx_importer),
    "pyarrow": Traits(keeps_read_only=True, dtype_attribute="type"),
    "pyarrow.lib.FixedShapeTensorArray": Traits(keeps_read_only=True, dtype_attribute="type", needs_rows=True),
    "pyarrow.lib.Tensor": Traits(follows_strides=True, keeps_read_only=True, dtype_attribute="type"),
    # It imports memory at any address, and then its ops abort the process.
    "tensorflow": Traits(keeps_read_only=True, alignment=64, takes_capsules=True),
    "tvm_ffi": Traits(follows_strides=True, dtype_attribute=None, takes_capsules=True),
    # Its kernels get strides as int32, unchecked.
    "warp": Traits(follows_strides=True, widest_stride=2**31 - 1, takes_capsules=True, importer=_warp_importer),
}
# For the packages whose `from_dlpack` is not at the top: a module, and the path of attributes that leads to its owner.
_ENTRY_POINTS = {
    "mlx": ("mlx.core", ()),
    "pyarrow": ("pyarrow", ("Tensor",)),
    "tensorflow": ("tensorflow", ("experimental", "dlpack")),
}
_ARROW_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}
ALIASES = {"arrow": "pyarrow", "tvm-ffi": "tvm_ffi"}


def is_known(package: str) -> bool:
    return package in _TRAITS


def traits_of(qualified_name: str) -> Traits:
    return _TRAITS.get(qualified_name) or _TRAITS.get(qualified_name.partition(".")[0], UNKNOWN)


def dtype_name(dtype: Any) -> str:
    """The name in a library's dtype object. TensorFlow's has it as `name`, Warp's is a class, and most print it."""
    name = str(getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)).rpartition(".")[2]
    return _ARROW_FLOATS.get(name, name) if type(dtype).__module__ == "pyarrow.lib" else name


def entry_point(module: Any) -> Any:
    """The object that has a module's `from_dlpack`: as a rule, the module itself."""
    name, attributes = _ENTRY_POINTS.get(module.__name__, (None, ()))
    owner = module if name is None else importlib.import_module(name)
    for attribute in attributes:
        owner = getattr(owner, attribute)
    return owner
