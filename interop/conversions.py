"""`to_numpy`, `to_torch`, `to_jax`, `to_tensor`, `to` and `to_like`."""

import sys
from typing import Any

import cython
from cython.cimports.interop.leaves import open_nest
from cython.cimports.tensor.core.view import TRACED
from cython.cimports.tensor.exchange.conversion import carry_out, convert_array, read_for
from cython.cimports.tensor.exchange.frameworks.registry import framework_named, framework_of
from cython.cimports.tensor.exchange.plan import comes_back_unread, make_plan, make_request
from cython.cimports.tensor.exchange.targets import target_of
from cython.cimports.tensor.nests.walk import flatten

from tensor.core.dtypes import as_dtype, find_dtype
from tensor.core.errors import NotNumericError, located, refusal
from tensor.core.view import View
from tensor.exchange.frameworks.base import Framework
from tensor.exchange.frameworks.numpy import is_without_numbers
from tensor.exchange.frameworks.registry import TARGETS
from tensor.exchange.plan import Plan, Request
from tensor.exchange.targets import target_like
from tensor.exchange.ties import Ties


def to_numpy(x: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Any:
    """An array, or every array of a nest, as a NumPy array. bfloat16 and the smaller floats get ml_dtypes' types.

    Memory is shared wherever that is sound, and otherwise copied once. `copy=False` raises CopyRequiredError instead
    of copying; `copy=True` always copies. `dtype=` is a checked cast: on a nest it casts the leaves of its own kind, or
    as a mapping those that it names.

    >>> import torch
    >>> to_numpy({"signs": torch.tensor([1 + 2j, 3 + 4j]).conj().imag, "step": 7})
    {'signs': array([-2., -4.], dtype=float32), 'step': 7}
    """
    return _convert(x, framework_named("numpy"), dtype, device, copy)


def to_torch(x: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Any:
    """An array, or every array of a nest, as a torch tensor. The keywords are those of `to_numpy`.

    Read-only memory is shared until the first write, which goes to a copy. Negative strides are copied at once.

    >>> import numpy as np
    >>> to_torch(np.arange(4)[::-1])
    tensor([3, 2, 1, 0])
    """
    return _convert(x, framework_named("torch"), dtype, device, copy)


def to_jax(x: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Any:
    """An array, or every array of a nest, as a JAX array. The keywords are those of `to_numpy`.

    JAX shares row-major, 64-byte aligned memory. Without `device=` the result is uncommitted, as `jnp.asarray`'s is.
    Without x64, 64-bit integers narrow if they fit, and float64 is refused.

    >>> import numpy as np
    >>> to_jax([np.array([0.5]), np.array([3])], dtype="float32")
    [Array([0.5], dtype=float32), Array([3], dtype=int32)]
    """
    return _convert(x, framework_named("jax"), dtype, device, copy)


def to_tensor(x: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Any:
    """An array, or every array of a nest, as a Tensor. The keywords are those of `to_numpy`."""
    return _convert(x, framework_named("tensor"), dtype, device, copy)


def to(x: Any, library: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Any:
    """An array, or every array of a nest, as an array of any library. The keywords are those of `to_numpy`.

    `library` is a module that has `from_dlpack`, or its name, such as "tensorflow", "cupy", "mlx", "warp" or "pyarrow".
    A class that has `from_dlpack` will do too. What the library would narrow or reshape is refused.

    >>> import torch
    >>> to({"steps": torch.arange(3)}, "array_api_strict")["steps"].dtype
    array_api_strict.int64
    """
    return _convert(x, target_of(library), dtype, device, copy)


def to_like(x: Any, reference: Any, /, *, copy: Any = None) -> Any:
    """`x` in the library, on the device and with the dtype of `reference`.

    Two nests are matched leaf by leaf, by path. One reference array serves a whole nest, and then casts only the leaves
    of its own kind. Where the reference has no array, the leaf stays as it is. What `jax.eval_shape` returns
    stands for JAX arrays.

    >>> import numpy as np, torch
    >>> to_like(np.array([0.5]), torch.zeros(3, dtype=torch.bfloat16))
    tensor([0.5000], dtype=torch.bfloat16)
    """
    target: Framework = _framework_of_reference(reference)
    if target is not None:
        target, dtype, device = _target_and_keywords(reference, target)
        return _convert(x, target, dtype, device, copy)
    references: list
    leaves: list
    leaves, structure = flatten(x)
    references, reference_structure = open_nest(reference)
    if reference_structure != structure:
        references = structure.leaves_of(reference)
    ties: Ties = Ties()
    requests: dict = {}  # one for each kind of reference, which keeps its leaves tied
    for index in range(len(leaves)):
        source: Framework = framework_of(leaves[index])
        target = _framework_of_reference(references[index])
        if source is not None and target is not None and not _are_opaque_alike(leaves[index], references[index]):
            try:
                target, dtype, device = _target_and_keywords(references[index], target)
                request = requests.get((target, dtype, device))
                if request is None:
                    request = requests[target, dtype, device] = make_request(dtype, device, copy, False)
                _convert_leaf(leaves, index, source, target, request, ties)
            except NotNumericError:
                continue
            except BufferError as error:
                raise located(error, f"at {structure.path(index)}") from error.__cause__
    return structure.unflatten(leaves)


@cython.cfunc
def _framework_of_reference(reference: Any) -> Framework | None:
    framework: Framework = framework_of(reference)
    return framework_named("jax") if framework is None and _is_abstract(reference) else framework


@cython.cfunc
def _is_abstract(reference: Any) -> cython.bint:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(reference, (jax.ShapeDtypeStruct, jax.core.ShapedArray))


@cython.cfunc
def _are_opaque_alike(leaf: Any, reference: Any) -> cython.bint:
    """Whether both are, say, JAX random keys: arrays of one dtype that DLPack lacks."""
    return (
        (type(leaf) is type(reference) or (framework_of(reference) is None and framework_of(leaf).name == "jax"))
        and framework_of(leaf).name in TARGETS
        and hasattr(reference, "dtype")
        and leaf.dtype == reference.dtype
        and not find_dtype(reference.dtype)
    )


@cython.cfunc
def _target_and_keywords(reference: Any, framework: Framework) -> tuple:
    """For a reference that `framework` reads: the target, and what to pass as `dtype=` and `device=`."""
    if framework_of(reference) is None:  # an abstract array, whose sharding may be absent or name no devices
        if is_without_numbers(reference.dtype):
            raise refusal(f"DLPack has no {reference.dtype} arrays", "pass another reference", NotNumericError)
        mesh = getattr(reference.sharding, "mesh", None)
        is_placed = not isinstance(mesh, sys.modules["jax"].sharding.AbstractMesh)
        return framework, as_dtype(reference.dtype), reference.sharding if is_placed else None
    view: View = reference if framework.name == "tensor" else framework.peek(reference, False)
    if framework.name in TARGETS:
        return framework, view.element_type, framework.placement_of(reference) or view.device
    target = target_like(reference)
    is_placed_by_library = target.is_generic and cython.cast(object, target).traits.places_arrays
    return target, view.element_type, None if is_placed_by_library else view.device


@cython.cfunc
def _convert(x: Any, target: Framework, dtype: Any, device: Any, copy: Any) -> Any:
    source: Framework = framework_of(x)
    request: Request = make_request(dtype, device, copy, source is None)
    if source is not None:
        return convert_array(x, source, target, request)
    leaves: list
    leaves, structure = open_nest(x)
    ties: Ties = Ties()
    for index in range(len(leaves)):
        source = framework_of(leaves[index])
        if source is not None:
            try:
                _convert_leaf(leaves, index, source, target, request, ties)
            except NotNumericError:
                continue
            except BufferError as error:
                raise located(error, f"at {structure.path(index)}") from error.__cause__
    return structure.unflatten(leaves)


@cython.cfunc
def _convert_leaf(
    leaves: list, index: cython.Py_ssize_t, source: Framework, target: Framework, request: Request, ties: Ties
) -> cython.int:
    """Replaces one of the leaves by its result."""
    leaf = leaves[index]
    if comes_back_unread(leaf, source, target, request):
        return 0
    plan: Plan = make_plan(leaf, read_for(leaf, source, target, request), source, target, request)
    if not plan.keeps_array:
        first = index if plan.view.flags & TRACED else ties.first_like(index, leaf, source, plan, request)
        leaves[index] = carry_out(plan, target) if first == index else leaves[first]
    return 0
