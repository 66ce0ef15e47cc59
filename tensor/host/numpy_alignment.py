"""Lets a user's NumPy code allocate from our pool, whose blocks are aligned as JAX needs them to be."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from tensor.host.allocation import POOL_HANDLER, set_numpy_handler

Function = TypeVar("Function", bound=Callable[..., Any])

# The allocators that the open blocks have replaced. NumPy keeps its own choice in a context variable too. With one
# stack for all blocks, the last to close restores the first allocator, even if generators close them out of order.
_replaced: ContextVar[tuple[object, ...]] = ContextVar("replaced_numpy_allocators", default=())


class aligned_numpy:
    """A context, or a decorator, in which what NumPy allocates is 64-byte aligned, so that JAX can share it.

    It holds for the current thread or asyncio task. The arrays are ordinary ones, and may outlive it. A decorated
    generator has it while it runs, and its consumer does not.

    >>> import numpy as np, interop
    >>> with interop.aligned_numpy():
    ...     x = np.ones(1000, np.float32) * 2
    >>> interop.shares_memory(interop.to_jax(x), x)
    True
    """

    def __enter__(self) -> None:
        _replaced.set((*_replaced.get(), set_numpy_handler(POOL_HANDLER)))

    def __exit__(self, *exception: object) -> None:
        if replaced := _replaced.get():  # empty where a generator is closed by another thread than the one that ran it
            set_numpy_handler(replaced[-1])
            _replaced.set(replaced[:-1])

    def __call__(self, function: Function) -> Function:
        if isinstance(function, type | staticmethod | classmethod) or not callable(function):
            raise TypeError(f"aligned_numpy() decorates a function, not {function!r}")
        if inspect.isgeneratorfunction(function):
            wrap = _wrap_generator
        elif inspect.isasyncgenfunction(function):
            wrap = _wrap_async_generator
        else:
            wrap = _wrap_coroutine if inspect.iscoroutinefunction(function) else _wrap_function
        return cast(Function, functools.wraps(function)(wrap(function)))


def _wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
    def aligned(*args: Any, **kwargs: Any) -> Any:
        with aligned_numpy():
            return function(*args, **kwargs)

    return aligned


def _wrap_coroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    async def aligned(*args: Any, **kwargs: Any) -> Any:
        with aligned_numpy():
            return await function(*args, **kwargs)

    return aligned


def _wrap_generator(function: Callable[..., Any]) -> Callable[..., Any]:
    def aligned(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        send, throw = _wrap_function(generator.send), _wrap_function(generator.throw)
        resume, argument = send, None
        while True:
            try:
                items = [resume(argument)]
            except StopIteration as stop:
                return stop.value
            try:
                resume, argument = send, (yield items.pop())  # a variable would keep the item from being freed
            except BaseException as error:
                resume, argument = throw, error

    return aligned


def _wrap_async_generator(function: Callable[..., Any]) -> Callable[..., Any]:
    async def aligned(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        send, throw = _wrap_coroutine(generator.asend), _wrap_coroutine(generator.athrow)
        resume, argument = send, None
        while True:
            try:
                items = [await resume(argument)]
            except StopAsyncIteration:
                return
            try:
                resume, argument = send, (yield items.pop())
            except BaseException as error:
                resume, argument = throw, error

    return aligned
