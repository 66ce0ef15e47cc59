"""The types that a user's checker sees on the conversions. Only type checkers import this module."""

from typing import Any, Protocol, TypedDict, TypeVar, Unpack, overload

import jax
import numpy as np
import torch

from tensor import Tensor


class _SpeaksDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


class _SpeaksNumPy(Protocol):
    def __array__(self, *args: Any, **kwargs: Any) -> Any: ...


Array = _SpeaksDLPack | _SpeaksNumPy
_Key = TypeVar("_Key")
_Leaf = TypeVar("_Leaf", bound=Array)
_Result = TypeVar("_Result")
_Target = TypeVar("_Target", np.ndarray[Any, Any], Tensor, torch.Tensor, jax.Array)


class _Keywords(TypedDict, total=False):
    dtype: Any
    device: Any
    copy: bool | None


class Conversion(Protocol[_Result]):
    """An array, or a flat container of arrays, has a known result. A deeper nest has the type Any."""

    @overload
    def __call__(self, x: Array, /, **keywords: Unpack[_Keywords]) -> _Result: ...
    @overload
    def __call__(self, x: dict[_Key, _Leaf], /, **keywords: Unpack[_Keywords]) -> dict[_Key, _Result]: ...
    @overload
    def __call__(self, x: list[_Leaf], /, **keywords: Unpack[_Keywords]) -> list[_Result]: ...
    @overload
    def __call__(self, x: Any, /, **keywords: Unpack[_Keywords]) -> Any: ...


class ConversionToLibrary(Protocol):
    """The library is a value, so the result has the type Any."""

    def __call__(self, x: Any, library: Any, /, **keywords: Unpack[_Keywords]) -> Any: ...


class ConversionByExample(Protocol):
    """An array takes the type of its reference."""

    @overload
    def __call__(self, x: Array, reference: _Target, /, *, copy: bool | None = None) -> _Target: ...
    @overload
    def __call__(self, x: Any, reference: Any, /, *, copy: bool | None = None) -> Any: ...
