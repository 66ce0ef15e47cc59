"""Checks derivatives against finite differences, along random directions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.transforms import jvp, vjp
from tensor.engine.array import Tensor, values_of
from tensor.engine.dispatch import as_values
from tensor.engine.promotion import COMPLEX128, FLOAT64, is_complex, is_floating
from tensor.nests.splitting import split
from tensor.nests.walk import is_array
from tensor.ops.data_types import astype

FlatFunction = Callable[..., list[Tensor]]


def gradcheck(
    function: Callable[..., Any],
    *arguments: Any,
    order: int = 1,
    modes: Sequence[str] = ("reverse", "forward"),
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-4,
) -> bool:
    """Returns True if the derivatives of `function` at `arguments` are right up to `order`, or raises AssertionError.

    Every float in the arguments is varied, in double precision.

    >>> import autodiff, tensor
    >>> autodiff.gradcheck(tensor.nn.softmax, tensor.asarray([0.5, 1.0, -2.0]), order=2)
    True
    """
    if order < 1 or not modes or set(modes) - {"reverse", "forward"}:
        raise ValueError(f"gradcheck needs an order of 1 or more and modes among 'reverse' and 'forward', not {modes}")
    floats, layout = split(arguments, _is_float)
    if not floats:
        raise TypeError("gradcheck needs a float array or number among the arguments")

    def flat_function(*variables: Tensor) -> list[Tensor]:
        copies = [astype(variable, variable.dtype) for variable in variables]  # the function may write to its arguments
        results, _ = split(function(*layout.fill(copies)), _is_float)
        if not results:
            raise TypeError("gradcheck needs a function that returns a float array")
        return list(map(as_values, results))

    point = [astype(x, COMPLEX128 if is_complex(x.dtype) else FLOAT64) for x in map(as_values, floats)]
    _Checker(modes, eps, atol, rtol).check(flat_function, point, order, "")
    return True


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, (float, complex)) or (is_array(leaf) and is_floating(as_values(leaf).dtype))


def _inner_product(left: Sequence[Tensor], right: Sequence[Tensor]) -> float:
    return sum(np.vdot(values_of(a), values_of(b)).real for a, b in zip(left, right, strict=True))


class _Checker:
    def __init__(self, modes: Sequence[str], eps: float, atol: float, rtol: float) -> None:
        self.modes, self.eps, self.atol, self.rtol = modes, eps, atol, rtol
        self.random = np.random.default_rng(0)

    def directions(self, models: Sequence[Tensor]) -> list[Tensor]:
        directions = []
        for model in models:
            real, imaginary = self.random.standard_normal((2, *model.shape))
            values = real + 1j * imaginary if is_complex(model.dtype) else real
            directions.append(astype(values, model.dtype, device=model.device))
        return directions

    def check(self, function: FlatFunction, point: list[Tensor], order: int, of_what: str) -> None:
        tangents = self.directions(point)
        ahead, behind = (
            function(*[x + step * tangent for x, tangent in zip(point, tangents, strict=True)])
            for step in (self.eps, -self.eps)
        )
        differences = [(after - before) / (2 * self.eps) for after, before in zip(ahead, behind, strict=True)]
        weights = self.directions(differences)
        expected = _inner_product(weights, differences)

        def reverse(*variables: Tensor) -> list[Tensor]:
            return list(vjp(function, *variables)[1](weights))

        def forward(*variables: Tensor) -> list[Tensor]:
            return jvp(function, variables, tangents)[1]

        for mode, derivative, projection in (("reverse", reverse, tangents), ("forward", forward, weights)):
            if mode not in self.modes:
                continue
            found = _inner_product(derivative(*point), projection)
            if not abs(found - expected) <= self.atol + self.rtol * abs(expected):
                raise AssertionError(
                    f"the {mode}-mode derivative{of_what} is {found:.9g} along a random direction, "
                    f"where finite differences give {expected:.9g}"
                )
            if order > 1:
                self.check(derivative, point, order - 1, f" of the {mode}-mode derivative{of_what}")
