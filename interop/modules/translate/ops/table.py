"""The table from ATen's ops to JAX functions.

A function takes the op's arguments in the order of its schema, with the defaults filled in. If it has a keyword `out`,
that gets the shape and dtype of the first result, and `node` gets the node. Results are checked against torch's
shapes, and cast to its dtypes.

An op that is not here is decomposed by torch. It needs an entry only if torch has no decomposition, or a slow one.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import torch

from autodiff.compilation.xla_faults import FEWEST_UNSAFE_AXES
from interop.conversions import to_numpy
from interop.modules.translate import private, schemas
from interop.modules.translate.errors import Unsupported
from interop.modules.translate.graph import Node, Value, mapped, nodes_behind
from interop.modules.translate.sharding import varying_alike
from tensor.engine.jax_namespace import opaque
from tensor.nests.splitting import replaced, selected

Array = Any
Axes = Sequence[int]
Function = TypeVar("Function", bound=Callable[..., Any])

# A function gets these keywords only if it names them.
_OPTIONAL = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"})


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    widens: bool = False
    has_torchs_rule: bool = False

    def __call__(self, node: Node, args: Any, kwargs: dict[str, Any]) -> Any:
        named = _keywords_of(self.function)
        extra = {"node": node} if "node" in named else {}
        if not isinstance(node.op, private.OpOverload):
            return self.function(*args, **extra)
        extra |= {"key": kwargs["key"]} if "key" in kwargs else {}
        args, kwargs = schemas.as_call(node.op, schemas.by_name(node.op, args, kwargs))
        kwargs = {name: value for name, value in kwargs.items() if name in named or name not in _OPTIONAL} | extra
        if "out" in named:
            first = next(filter(None, node.outputs))
            kwargs["out"] = jax.ShapeDtypeStruct(first.shape, jax_dtype(first.dtype))
        if self.widens:
            args, kwargs = mapped(widened, (args, kwargs), jax.Array)
        return self.function(*args, **kwargs)


_TRANSLATIONS: dict[str, Entry] = {}
_SMOOTH: set[str] = set()


def translates(names: str, widens: bool = False, torchs_rule: bool = False) -> Callable[[Function], Function]:
    """Enters a function for ops such as `add`, which stands for all its overloads, `max.dim` or `prims::iota`.

    With `widens`, 16-bit floats come as float32, which is what torch's kernels compute in. With `torchs_rule`, the
    function only gives values. That is for an op whose derivative in JAX is not torch's everywhere, as at a kink.
    """

    def enter(function: Function) -> Function:
        for name in names.split():
            assert name not in _TRANSLATIONS, f"{name} is translated twice"
            _TRANSLATIONS[name] = Entry(function, widens, torchs_rule)
        return function

    return enter


def differentiate_decompositions(names: str) -> None:
    """For these ops, JAX's derivative of torch's decomposition is torch's derivative."""
    _SMOOTH.update(names.split())


def translation_of(op: Any) -> Entry | None:
    if not isinstance(op, private.OpOverload):
        return Entry(op)
    name = op.name().removeprefix("aten::")
    return _TRANSLATIONS.get(name if "." in name else f"{name}.default") or _TRANSLATIONS.get(name.partition(".")[0])


def needs_torchs_rule(op: Any) -> bool:
    translation = translation_of(op)
    return op.overloadpacket.__name__ not in _SMOOTH if translation is None else translation.has_torchs_rule


@functools.cache
def _keywords_of(function: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)


def jax_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    try:
        return jnp.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise Unsupported(f"JAX has no {dtype}") from None


def as_array(tensor: torch.Tensor) -> Array:
    return to_numpy(tensor, copy=True)


def cast(x: Any, dtype: Any) -> Array:
    """An array or a Python number. As in torch, an integer wraps, and a complex number keeps its real part."""
    if jnp.iscomplexobj(x) and not jnp.issubdtype(dtype, jnp.complexfloating):
        x = x != 0 if dtype == jnp.bool_ else x.real
    if not isinstance(x, jax.Array):
        with np.errstate(over="ignore", invalid="ignore"):
            x = np.asarray(x).astype(dtype)
    elif jnp.issubdtype(x.dtype, jnp.floating) and dtype in (jnp.uint8, jnp.int8, jnp.int16):  # XLA would saturate
        x = x.astype(jnp.int32)
    elif x.dtype == jnp.bool_:  # XLA would make zero of its product with NaN
        return opaque(jax.lax.convert_element_type(x, dtype))
    return jax.lax.convert_element_type(x, dtype)


def compute_dtype(dtype: Any) -> Any:
    return jnp.dtype(jnp.float32) if jnp.issubdtype(dtype, jnp.floating) and jnp.dtype(dtype).itemsize < 4 else dtype


def widened(x: Array) -> Array:
    return cast(x, compute_dtype(x.dtype)) if jnp.issubdtype(x.dtype, jnp.floating) else x


def maximum(x: Array, y: Any) -> Array:
    """In some releases, XLA's own loses NaN if a reduction follows."""
    return jnp.where((x < y) | jnp.isnan(y), y, x)


def minimum(x: Array, y: Any) -> Array:
    return jnp.where((x > y) | jnp.isnan(y), y, x)


def nan_unless(condition: Array, dtype: Any) -> Array:
    """One or NaN. It is computed, since XLA can compile the exponential of a constant NaN to anything at all."""
    number = condition.astype(jnp.float32)
    return jnp.sqrt(number + number - 1).astype(dtype)  # XLA can simplify 0 / 0 to zero


def chosen(values: Array, is_chosen: Array, source: Any) -> Array:
    """A branch of a `where`. If its `source` in the graph is made of a constant NaN, a computed one takes its place."""
    literals = [source]
    if isinstance(source, Value):
        literals = [each for node in nodes_behind([source]) for each in node.args] if source.is_constant else []
    if not any(map(_is_nan, literals)) or not jnp.issubdtype(values.dtype, jnp.floating):
        return values
    is_nan = jnp.isnan(values)
    return jnp.where(is_nan, nan_unless(~(is_chosen & is_nan), values.dtype), values)


def _is_nan(literal: Any) -> bool:
    if isinstance(literal, torch.Tensor):
        return literal.numel() == 1 and bool(np.isnan(as_array(literal)).all())
    return isinstance(literal, float) and math.isnan(literal)


def exact_quotient(x: Array, y: Any) -> Array:
    """XLA multiplies by the reciprocal of a divisor that it sees is broadcast, which makes 41 / 41 less than 1."""
    return x / jax.lax.optimization_barrier(jnp.broadcast_arrays(x, cast(y, x.dtype))[1])


def per_axis(values: Axes, count: int) -> list[int]:
    """torch lets one number stand for all spatial axes."""
    return list(values) * count if len(values) == 1 else list(values)


def along_axis(function: Function) -> Any:
    """For a function of `(x, axis, ...)`. torch lets axis 0 of a scalar be used as if it had one element."""

    @functools.wraps(function)
    def general(x: Array, axis: int, *args: Any, **kwargs: Any) -> Any:
        if x.ndim >= FEWEST_UNSAFE_AXES:  # `opaque` cannot get between the function's own steps
            axis %= x.ndim
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            results = function(x.reshape(math.prod(before), x.shape[axis], math.prod(after)), 1, *args, **kwargs)
            return jax.tree.map(lambda result: result.reshape(*before, *result.shape[1:-1], *after), results)
        if x.ndim:
            return function(x, axis % x.ndim, *args, **kwargs)
        return jax.tree.map(lambda result: result.reshape(()), function(x[None], 0, *args, **kwargs))

    return general


def gradients(function: Callable[..., Any], primals: Sequence[Array], cotangent: Any) -> Any:
    """For an op of torch's backward pass, which is the derivative of one that is in the table."""
    outputs, backward = jax.vjp(function, *varying_alike(primals, jax.tree.leaves(cotangent)))
    seeds = jax.tree.map(lambda x, y: varying_alike([cast(x, y.dtype).conj()], [y])[0], cotangent, outputs)
    return [gradient.conj() for gradient in backward(seeds)]


def pull_back(function: Callable[..., Any], count: int, *arrays: Array) -> Any:
    """`gradients`, given `count` primals and then the cotangents."""
    places = [place for place in range(count) if jnp.issubdtype(arrays[place].dtype, jnp.inexact)]

    def of_inexact(*moving: Array) -> list[Array]:
        return list(function(*replaced(arrays[:count], places, moving)))

    return replaced([None] * count, places, gradients(of_inexact, selected(arrays, places), list(arrays[count:])))
