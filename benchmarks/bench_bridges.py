"""Bridged calls against what a careful user writes by hand, and the published packages if they are installed."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import torch

import interop
from benchmarks.timing import Results, race

SIZES = {"small": (4, 16), "large": (512, 1024)}


def jax_layer(x, w):
    return jnp.tanh(x @ w)


def torch_layer(x, w):
    return torch.tanh(x @ w)


def hand_made_jax_in_torch(fn):
    forward = jax.jit(fn)
    backward = jax.jit(lambda inputs, cotangent: jax.vjp(fn, *inputs)[1](cotangent))

    def to_jax(tensor):
        return jnp.from_dlpack(tensor.detach().contiguous())

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return torch.from_dlpack(forward(*map(to_jax, inputs)))

        @staticmethod
        def backward(ctx, cotangent):
            gradients = backward([to_jax(tensor) for tensor in ctx.saved_tensors], to_jax(cotangent))
            return tuple(torch.from_dlpack(gradient) for gradient in gradients)

    return Function.apply


def hand_made_torch_in_jax(fn, result):
    def run(*inputs):
        with torch.no_grad():
            return fn(*map(torch.from_dlpack, inputs)).numpy()

    def pull_back(inputs, cotangent):
        tensors = [torch.from_dlpack(array).requires_grad_() for array in inputs]
        gradients = torch.autograd.grad(fn(*tensors), tensors, torch.from_dlpack(cotangent))
        return tuple(gradient.numpy() for gradient in gradients)

    @jax.custom_vjp
    def function(*inputs):
        return jax.pure_callback(run, result, *inputs)

    function.defvjp(
        lambda *inputs: (function(*inputs), inputs),
        lambda inputs, cotangent: jax.pure_callback(pull_back, inputs, inputs, cotangent),
    )
    return function


def published(x, w):
    """Each installed package's name, with its JAX layer for torch and its torch layer for JAX, or None."""
    if importlib.util.find_spec("torch_jax_interop"):
        from torch_jax_interop import WrappedJaxFunction, torch_module_to_jax

        linear = torch.nn.Linear(*w.shape, bias=False)
        apply, _ = torch_module_to_jax(torch.nn.Sequential(linear, torch.nn.Tanh()), example_output=torch_layer(x, w))
        module = WrappedJaxFunction(jax.jit(lambda _, x, w: jax_layer(x, w)), ())
        yield "torch-jax-interop", module, lambda x, w: apply((w.T,), x)
    if importlib.util.find_spec("wrap_torch2jax"):
        from wrap_torch2jax import torch2jax

        yield "wrap-torch2jax", None, torch2jax(torch_layer, x, w, depth=2)


def from_torch(layer, with_backward):
    if not with_backward:
        return lambda inputs: layer(*inputs)
    return lambda inputs: torch.autograd.grad(layer(*inputs).mean(), inputs)


def from_jax(layer, with_backward):
    run = jax.jit(jax.value_and_grad(lambda x, w: layer(x, w).mean(), (0, 1)) if with_backward else layer)
    if not with_backward:
        return lambda inputs: run(*inputs).block_until_ready()
    return lambda inputs: run(*inputs)[1][0].block_until_ready()


def compare(results, work, drive, layers, make_inputs, targets):
    for with_backward, stage in enumerate(["forward", "with backward"]):
        contenders = [drive(layer, with_backward) for layer in layers.values()]
        sample = make_inputs()[0]
        expected, *others = [jax.tree.leaves(interop.to_numpy(contender(sample))) for contender in contenders]
        for other in others:
            np.testing.assert_allclose(other[0], expected[0], rtol=1e-3, atol=1e-4)
        ours, *peers = race(contenders, make_inputs, rounds=9)
        for peer, seconds in zip(list(layers)[1:], peers, strict=True):
            target = targets.get(peer, (None, 2))[with_backward] if targets else None
            results.add(f"{work}, {stage}", peer, ours, seconds, target)


def compare_at_size(results, size):
    rows, width = SIZES[size]
    is_small = size == "small"

    def tensors():
        return [
            (torch.randn(rows, width).requires_grad_(), (torch.randn(width, width) / width).requires_grad_())
            for _ in range(100 if is_small else 2)
        ]

    def arrays():
        return jax.block_until_ready([(jnp.copy(x), jnp.copy(w)) for x, w in interop.to_jax(tensors())])

    packages = list(published(*[tensor.detach() for tensor in tensors()[0]])) if is_small else []
    layers = {"ours": interop.jax_function(jax_layer), "autograd.Function": hand_made_jax_in_torch(jax_layer)}
    layers |= {name: layer for name, layer, _ in packages if layer}
    compare(results, f"JAX in torch, {size}", from_torch, layers, tensors, is_small and {"autograd.Function": (3, 2)})

    result = jax.ShapeDtypeStruct((rows, width), jnp.float32)
    layers = {"ours": interop.torch_function(torch_layer), "pure_callback": hand_made_torch_in_jax(torch_layer, result)}
    layers |= {name: layer for name, _, layer in packages}
    targets = is_small and {"pure_callback": (5, 3)}
    compare(results, f"torch in jax.jit, {size}", from_jax, layers, arrays, targets)


if __name__ == "__main__":
    results = Results("Bridges: tanh(x @ w)")
    for size in SIZES:
        compare_at_size(results, size)
    results.show()
