"""What `jax_function`, `torch_function` and `tensor_function` return."""

import functools
import importlib
import pkgutil
import sys
import types
from collections.abc import Callable
from typing import Any

from interop.bridges.core.bridge import Bridge
from interop.bridges.frameworks import callee_named, caller_named


class BridgedFunction:
    """A function that takes any framework's arrays. It binds as a method, and is copied and pickled with its owner."""

    __name__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, fn: Callable[..., Any], callee_name: str, result: Callable[..., Any] | None = None) -> None:
        if not callable(fn):
            raise TypeError(f"expected a function written in {callee_name}, not {type(fn).__name__}")
        if result is not None and not callable(result):
            raise TypeError(
                f"`result=` takes a function from the arguments' shapes to the result's, not {type(result).__name__}"
            )
        self._wrap(fn, callee_name, result)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            if self._callee_name == "torch":
                return self.__wrapped__(*args, **kwargs)
            from interop.bridges.torch.compiling import call_from_dynamo

            return call_from_dynamo(self._key, args, kwargs)
        return self._call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else functools.partial(self, instance)

    def __repr__(self) -> str:
        return f"{self._callee_name}_function({self.__name__})"

    def __reduce__(self) -> Any:
        """What has been compiled is left behind. As a decorator, it goes by name, since it hides its function."""
        try:
            name = vars(self)["__qualname__"]
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        except (KeyError, ValueError, ImportError, AttributeError):
            pass
        return object.__new__, (type(self),), (self.__wrapped__, self._callee_name, self._result)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._wrap(*state)

    def _wrap(self, fn: Callable[..., Any], callee_name: str, result: Callable[..., Any] | None = None) -> None:
        self._callee_name, self._result = callee_name, result
        self.__name__ = type(fn).__name__
        functools.update_wrapper(self, fn, updated=())
        if "jax" in sys.modules and "transformers" in sys.modules:  # now, since `jax.jit` sees the arguments first
            importlib.import_module("interop.bridges.jax.pytrees").register_transformers_containers()
        bridge = Bridge(fn, callee_named(callee_name), result, caller_named)
        if not bridge.callee.is_traced:  # nothing that it reads is compiled into a function that calls it
            self.__unguarded__ = fn
        self._key, self._call = bridge.key, bridge.call

    # Dynamo counts recompilations per code object, and would send all callable objects through one. These two have
    # `torch.compile` start from a function with code of its own instead. Should it ignore them, it still works.

    @property
    def _torchdynamo_wrapper_id(self) -> int:
        return id(self)

    @functools.cached_property
    def _torchdynamo_orig_callable(self) -> Callable[..., Any]:
        def bridged(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        return types.FunctionType(bridged.__code__.replace(), globals(), closure=bridged.__closure__)
