"""What `torch_module` needs to know of a library's models."""

import enum
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from interop.bridges.jax.residuals import is_key

Path = tuple[str, ...]  # attribute names, keys and indices, from the model down
Modes = Mapping[Path, bool]  # whether each submodule is training; parents come before their children

# The usual names of an argument or attribute that sets the mode, each with its value in training.
FLAGS = {
    **dict.fromkeys(("train", "training", "is_training"), True),
    **dict.fromkeys(("deterministic", "use_running_average", "inference"), False),
}
REQUIRED = inspect.Parameter.empty  # the default of a parameter that has none


class Role(enum.Enum):
    PARAMETER = "parameter"
    STATE = "state"  # a buffer that a call may update
    CONSTANT = "constant"  # a buffer that no call can


class Leaf(NamedTuple):
    """One of a model's arrays."""

    path: Path
    role: Role
    key_type: Any  # the implementation of a random key, and None for any other array
    is_weak: bool  # whether it takes the dtype of the arrays that it meets, as `jnp.array(1.0)` does

    @classmethod
    def of(cls, array: Any, path: Path, role: Role) -> "Leaf":
        return cls(path, role, jax.random.key_impl(array) if is_key(array) else None, jax.typeof(array).weak_type)

    def restore(self, array: Any) -> Any:
        """Gives an array that has come from torch what a tensor cannot say of its type."""
        if self.key_type is not None:
            return jax.random.wrap_key_data(array.view(np.uint32), impl=self.key_type)
        for python_type in (int, float, complex) if self.is_weak else ():
            if array.dtype == jax.dtypes.canonicalize_dtype(python_type):
                return jnp.vectorize(functools.partial(jax.lax.full_like, python_type()))(array)  # JAX has no such cast
        return array


@dataclass
class Invocation:
    """One call of the model, or of the user's `call` in its place."""

    call: Callable[..., Any] | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self, model: Any, **supplied: Any) -> Any:
        if self.call is None:
            return model(*self.args, **self.kwargs, **supplied)
        return self.call(model, *self.args, **self.kwargs, **supplied)

    def arguments(self, model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments that the user gave, and the defaults of those that the module may supply, by name."""
        if self.call is None and not callable(model):
            raise TypeError(f"a {type(model).__name__} has no __call__; say what to run with `call=`")
        # The class's method, since one under `eqx.filter_jit` or the like loses its signature when it is bound.
        signature = inspect.signature(type(model).__call__ if self.call is None else self.call)
        is_static = self.call is None and model.__call__ == type(model).__call__
        try:
            given = signature.bind_partial(*([] if is_static else [model]), *self.args, **self.kwargs).arguments
        except TypeError as error:
            name = f"{type(model).__name__}.__call__" if self.call is None else "call"
            raise TypeError(f"{name}({', '.join(signature.parameters)}): {error}") from None
        return given, {
            name: parameter.default
            for name, parameter in signature.parameters.items()
            if name not in given and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        }


@dataclass(eq=False)
class Adapter(ABC):
    """A model without its arrays, which never changes."""

    skeleton: Any  # the model, with a shape and a dtype in place of each array
    leaves: list[Leaf]
    flagged: dict[Path, bool]  # the submodules that have a mode of their own, and whether they came in training

    @abstractmethod
    def put_together(self, arrays: Sequence[Any], modes: Modes) -> Any:
        """A new model around these arrays, or a model and its variables."""

    @abstractmethod
    def run(self, arrays: Sequence[Any], modes: Modes, key: Any, invoke: Invocation) -> tuple[Any, Sequence[Any]]:
        """The result, and the arrays after the call."""

    def submodules(self) -> list[Path]:
        """The parts that hold an array or a flag, and those above them, parents first."""
        places = [(), *(leaf.path[:-1] for leaf in self.leaves), *self.flagged]
        return list(dict.fromkeys(path[:depth] for path in places for depth in range(len(path) + 1)))

    def flag_arguments(self, missing: Mapping[str, Any], modes: Modes) -> dict[str, bool]:
        """The mode, for each missing argument that takes it. One that defaults to None leaves it to the layers."""
        names = [name for name in flag_parameters(missing) if not (missing[name] is None and self.flagged)]
        if names:
            self.require_one_mode(modes, names[0])
        return {name: FLAGS[name] == modes[()] for name in names}

    def switched_flags(self, attributes: Mapping[str, Any], path: Path, modes: Modes) -> dict[str, bool]:
        """The attributes of a submodule that must change. In the mode that it came in, none do."""
        if path not in self.flagged or modes[path] == self.flagged[path]:
            return {}
        return {name: FLAGS[name] == modes[path] for name in flags_among(attributes)}

    def first_mode(self, path: Path) -> bool:
        """Whether a submodule starts in training: as its own flag says, or else one inside it, or else its parent."""
        inside = [is_training for other, is_training in self.flagged.items() if other[: len(path)] == path]
        if inside:
            return self.flagged.get(path, any(inside))
        return self.first_mode(path[:-1]) if path else True

    def require_one_mode(self, modes: Modes, argument: str) -> None:
        """A mode that is passed down as an argument may override any submodule's. The model's own mixture is fine."""
        others = [path for path, is_training in modes.items() if is_training != modes[()]]
        if others and any(is_training != self.first_mode(path) for path, is_training in modes.items()):
            raise NotImplementedError(
                f"{'.'.join(others[0])} is in another mode than the whole module, whose argument `{argument}` may "
                "override that; call train() or eval() on the whole module"
            )


def flags_among(attributes: Mapping[str, Any]) -> dict[str, bool]:
    """For each attribute that is a flag, whether it says training."""
    return {name: attributes[name] == FLAGS[name] for name in FLAGS if isinstance(attributes.get(name), bool)}


def flag_parameters(defaults: Mapping[str, Any]) -> list[str]:
    """One such as `inference="exact"` has only the name of a flag."""
    names = [name for name in FLAGS if name in defaults]
    return [name for name in names if defaults[name] is REQUIRED or isinstance(defaults[name], bool | None)]


def needs_randomness(name: str, missing: Mapping[str, Any], modes: Modes) -> bool:
    """Whether to supply this argument. An optional one is left out in eval mode: some models are random if they can."""
    return name in missing and (missing[name] is REQUIRED or any(modes.values()))


def path_of(keys: Sequence[Any]) -> Path:
    """A key path of JAX's, as plain names."""
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in keys)


def is_inexact(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def as_array(leaf: Any, path: Path) -> jax.Array:
    if isinstance(leaf, jax.core.Tracer | jax.ShapeDtypeStruct):
        raise TypeError(f"{'.'.join(path)} has no values; torch_module needs a model that has been initialized")
    try:
        return jnp.asarray(leaf)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{'.'.join(path)} must be an array, not a {type(leaf).__name__}") from error


def without_key(array: Any) -> Any:
    """A random key crosses as its bits. They are signed, since `torch.distributed` cannot send uint32."""
    return jax.random.key_data(array).view(np.int32) if is_key(array) else array


def placeholder_for(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)
