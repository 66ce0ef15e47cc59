"""Derivatives of Tensor programs: a tape, forward mode, and function transforms, all from one set of rules."""

import tensor.namespace  # noqa: F401 (gives Tensor its methods and fast paths)
from autodiff.checking import gradcheck
from autodiff.compilation.jit import jit
from autodiff.compilation.scan import scan
from autodiff.custom_gradients import custom_gradient
from autodiff.tape.batching.mapping import vmap
from autodiff.tape.forward import ForwardAccumulator
from autodiff.tape.gradient_tape import GradientTape
from autodiff.transforms import grad, hessian, jacobian, jvp, stop_gradient, value_and_grad, vjp

__all__ = [
    "ForwardAccumulator",
    "GradientTape",
    "custom_gradient",
    "grad",
    "gradcheck",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "scan",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]
