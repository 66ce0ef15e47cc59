"""A user's script, for mypy alone: the types of what needs no other framework."""

from typing import Any, assert_type

import numpy as np

import autodiff
import interop
import tensor as xp
from tensor import Tensor

array = np.ones((2, 2))

x = assert_type(interop.to_tensor(array, dtype="float32", copy=True), Tensor)
assert_type(interop.to_numpy(x), np.ndarray[Any, Any])
assert_type(interop.to_tensor({"weight": array}), dict[str, Tensor])
assert_type(interop.shares_memory(x, array), bool)
interop.to_numpy(x, kopy=True)  # type: ignore[call-overload]

report = assert_type(interop.explain({"weight": array}, to="numpy"), interop.Report)
assert_type(report.zero_copy, bool)
assert_type(report.bytes_copied, int)
assert_type([row.path for row in report], list[str])

assert_type(xp.asarray([1.0, 2.0]), Tensor)
assert_type(xp.from_dlpack(array), Tensor)
assert_type(xp.zeros((2, 2), dtype=xp.float32), Tensor)
assert_type(xp.add(x, 1), Tensor)
assert_type(xp.tanh(x), Tensor)
assert_type(xp.sum(x, axis=0), Tensor)
assert_type(xp.reshape(x, (4,)), Tensor)
assert_type(xp.concat([x, x]), Tensor)
assert_type(xp.einsum("ij->ji", x), Tensor)
assert_type(xp.linalg.solve(x, x), Tensor)
assert_type(xp.linalg.svd(x).S, Tensor)
assert_type(xp.fft.rfft(x), Tensor)
assert_type(xp.nn.softmax(x), Tensor)
assert_type(xp.dlpack.describe(x).shape, tuple[int, ...])
xp.sum(x, axes=0)  # type: ignore[call-arg]

assert_type(x + 1, Tensor)
assert_type(2 * x, Tensor)
assert_type(x**2, Tensor)
assert_type(x @ x, Tensor)
assert_type(-x, Tensor)
assert_type(abs(x), Tensor)
assert_type(x > 0, Tensor)
assert_type(x == 0, Tensor)
assert_type(x[0], Tensor)
assert_type(x.T, Tensor)
assert_type(x.sum(), Tensor)
assert_type(x.reshape(4), Tensor)
assert_type(x.astype(xp.float64), Tensor)
assert_type(list(x), list[Tensor])
assert_type(x.shape, tuple[int, ...])
assert_type(x.ndim, int)
assert_type(x.dtype.name, str)
x[0] = 1
x -= 1
assert_type(x, Tensor)


def loss(weight: Tensor) -> Tensor:
    return xp.sum(weight**2)


with autodiff.GradientTape() as tape:
    assert_type(tape, autodiff.GradientTape)
    tape.watch(x)
    y = loss(x)
tape.gradient(y, x)

with autodiff.ForwardAccumulator(x, x) as accumulator:
    assert_type(accumulator, autodiff.ForwardAccumulator)


@autodiff.jit
def step(weight: Tensor) -> Tensor:
    return weight - 1


@autodiff.jit(static_argnames="power")
def raised(weight: Tensor, power: int) -> Tensor:
    return weight**power


assert_type(step(x), Tensor)
assert_type(raised(x, power=2), Tensor)
value, gradient = autodiff.value_and_grad(loss)(x)
value, pullback = autodiff.vjp(loss, x)
pullback(value)
autodiff.hessian(autodiff.grad(loss))(x)
autodiff.grad(x)  # type: ignore[arg-type]
assert_type(autodiff.gradcheck(loss, x), bool)
interop.tensor_function(loss)(array)
