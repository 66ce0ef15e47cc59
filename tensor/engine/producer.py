"""The protocols through which other libraries and people read a Tensor."""

import sys
from typing import Any

import cython
from cython.cimports.cpython.buffer import PyBUF_FORMAT, PyBUF_WRITABLE, PyObject_GetBuffer
from cython.cimports.tensor.core.abi import DL_IS_COPIED, MAJOR_VERSION
from cython.cimports.tensor.core.capi import PyEval_GetGlobals
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.view import PACKED, TRACED
from cython.cimports.tensor.exchange.conversion import convert_array, make_copy
from cython.cimports.tensor.exchange.exporting import export_capsule
from cython.cimports.tensor.exchange.frameworks.registry import framework_named
from cython.cimports.tensor.exchange.plan import make_plan, make_request

from tensor.core.streams import checked_stream
from tensor.core.view import View
from tensor.engine.recording import would_lose_gradient
from tensor.engine.slots import METHODS
from tensor.exchange import causes, exchange_table
from tensor.exchange.frameworks.base import Framework
from tensor.exchange.plan import Plan


@cython.cclass
class Producer(View):
    """A view that speaks DLPack, `__array__`, the buffer protocol and pickle."""

    __dlpack_c_exchange_api__ = exchange_table.TABLE

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.dl.device.device_type, self.dl.device.device_id

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        """A DLPack capsule, versioned if `max_version` allows. It shares unless that would harm the consumer."""
        if self.is_tracked():
            framework_named("tensor").refuse_to_drop_gradient(self)
        versioned: cython.bint = max_version is not None and max_version[0] >= MAJOR_VERSION
        consumer: Framework = _consumer(versioned)
        view: View = framework_named("tensor").read(self, False)
        plan: Plan = make_plan(self, view, None, consumer, make_request(None, dl_device, copy, False))
        if plan.cause is not None:
            view = make_copy(plan, consumer)
        if not is_host(view.dl.device):
            view.memory().streams.hand_to(checked_stream(stream, view.device.type))
        elif stream is not None and is_host(self.dl.device):
            checked_stream(stream, view.device.type)
        if view.element_type.is_subbyte and not view.flags & PACKED and not versioned:
            raise BufferError(f"a legacy capsule cannot say that {view.dtype} is padded; ask for max_version=(1, 1)")
        return export_capsule(view, versioned, 0 if plan.cause is None else DL_IS_COPIED)

    @property
    def __numpy_dtype__(self) -> Any:
        """`jnp.asarray` asks NumPy for the dtype of its argument."""
        return self.dtype.dtype

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        array = _implicit_ndarray(self, None if dtype is not None and copy else copy)
        if dtype is None:
            return array
        if copy is False and array.dtype != dtype:
            raise ValueError(f"cannot share this array: {causes.CAST.reason}")
        return array.astype(dtype, copy=bool(copy))  # NumPy's protocol, so NumPy's unchecked cast

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return METHODS.reduce(self, protocol)

    def __repr__(self) -> str:
        return METHODS.text(self)

    def _repr_html_(self) -> str:
        return METHODS.html(self)

    def __getbuffer__(self, buffer: cython.pointer[cython.Py_buffer], flags: cython.int):  # type: ignore[no-untyped-def]  # noqa: ANN204
        if not flags & PyBUF_FORMAT:
            _refuse_reinterpretation(self, flags)
        array = _implicit_ndarray(self, False)
        try:
            PyObject_GetBuffer(array, buffer, flags)  # the buffer then belongs to that ndarray
        except ValueError as error:
            raise BufferError(f"this {self.dtype} Tensor has no such buffer: {error}") from None

    def __releasebuffer__(self, buffer: cython.pointer[cython.Py_buffer]):  # type: ignore[no-untyped-def]  # noqa: ANN204
        """Has nothing to do. Unless it is defined, `np.frombuffer` lets go of the buffer too early."""


_refused_call = cython.declare(tuple, ())


@cython.cfunc
def _refuse_reinterpretation(view: View, flags: cython.int) -> cython.int:
    """Stops `torch.asarray`, which takes the bytes of any buffer for a row of float32.

    It asks for writable bare bytes, and then for any. Whatever only reads bytes, as a file or a hash does, is served.
    """
    global _refused_call
    if PyEval_GetGlobals():  # there is a calling frame
        caller = sys._getframe()
        call = id(view), caller.f_code, caller.f_lasti
        if flags & PyBUF_WRITABLE or call == _refused_call:
            _refused_call = call if flags & PyBUF_WRITABLE else ()
            raise BufferError("this would take a Tensor for bare bytes; use interop.to_torch(x), or memoryview(x)")
    return 0


@cython.cfunc
def _implicit_ndarray(view: View, copy: Any) -> Any:
    if view.is_tracked() and would_lose_gradient(cython.cast(object, view)._key):
        raise TypeError(
            "this Tensor is being differentiated, and an implicit conversion would drop its gradient; "
            "write np.stack or tensor.asarray for np.array, np.asarray and np.r_, set SCIPY_ARRAY_API=1 for "
            "SciPy, use a bridge for another framework's function, or take just the values with interop.to_numpy(x)"
        )
    if view.flags & TRACED and view.element_type.kind.endswith("integer"):
        raise BufferError(
            "NumPy needs the values of this Tensor, which it does not have under autodiff.jit or vmap; "
            "to index an ndarray with it, write tensor.asarray(table)[indices], and to call another library, a bridge"
        )
    if not is_host(view.dl.device):
        raise TypeError(f"a Tensor on {view.device} is not copied to the host implicitly; use interop.to_numpy(x)")
    if not view.dl.ndim and getattr(view, "_is_scalar", False):  # as of NumPy's own scalar, the array is a copy
        copy = True
    return convert_array(
        view, framework_named("tensor"), framework_named("numpy"), make_request(None, None, copy, False)
    )


@cython.cclass
class _LegacyConsumer(Framework):
    @cython.cfunc
    def obstacle(self, view: View) -> Any:
        if view.has_negative_stride():  # a bare capsule of this kind is most often made for torch
            return causes.NEGATIVE_STRIDE
        return causes.READ_ONLY_FOR_LEGACY if view.is_protected() else None


@cython.cclass
class _TorchConsumer(Framework):
    @cython.cfunc
    def obstacle(self, view: View) -> Any:
        # A capsule cannot be copy-on-write.
        return causes.READ_ONLY_FOR_TORCH if view.is_protected() else framework_named("torch").obstacle(view)


@cython.cclass
class _JaxConsumer(Framework):
    def __init__(self, name: str) -> None:
        Framework.__init__(self, name)
        self.needs_plain_layout = True

    @cython.cfunc
    def obstacle(self, view: View) -> Any:
        cause = framework_named("jax").obstacle(view)
        return None if cause is causes.REPACKED else cause


_SOUND_CONSUMER = cython.declare(Framework, Framework("dlpack"))
_LEGACY_CONSUMER = cython.declare(Framework, _LegacyConsumer("dlpack"))
# The protocol does not say who is asking, so these two are known by the module that calls. torch aborts on a negative
# stride and ignores the read-only flag; JAX mishandles a transpose, but never writes, whatever capsule it asks for.
_KNOWN_CONSUMERS = cython.declare(
    dict, {"torch.utils.dlpack": _TorchConsumer("dlpack"), "jax._src.dlpack": _JaxConsumer("dlpack")}
)


@cython.cfunc
def _consumer(versioned: cython.bint) -> Framework:
    caller_globals = PyEval_GetGlobals()
    caller = cython.cast(dict, caller_globals).get("__name__") if caller_globals else None
    return _KNOWN_CONSUMERS.get(caller, _SOUND_CONSUMER if versioned else _LEGACY_CONSUMER)
