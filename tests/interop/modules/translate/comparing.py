"""Holds a translation to what torch gives."""

import jax
import numpy as np
import torch

import interop
from tensor.nests.splitting import split

XLA_ERRORS = jax.errors.JaxRuntimeError, ValueError  # which one depends on how the call was dispatched


def assert_close(ours, theirs, tolerance=1e-4, name=""):
    """The absolute tolerance follows the largest element."""
    theirs = interop.to_numpy(theirs.detach()) if isinstance(theirs, torch.Tensor) else np.asarray(theirs)
    assert np.shape(ours) == theirs.shape, name
    ours, theirs = np.asarray(ours).astype(complex), theirs.astype(complex)
    scale = max(np.abs(theirs[np.isfinite(theirs)]).max(initial=0), 0.1)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale, err_msg=name)


def weighted_sum(arrays, convert):
    """A loss to which each element matters in its own way."""
    weights = [np.cos(np.arange(np.prod(x.shape), dtype=np.float32)).reshape(x.shape) for x in arrays]
    return sum((x * convert(w)).sum() for x, w in zip(arrays, weights, strict=True) if "float" in str(x.dtype))


def assert_function_agrees(function, x, orders=("value", "gradient", "jvp", "hessian")):
    """For a function of one tensor. Forward mode is compared with the Jacobian that torch's backward pass gives."""
    translated, array = interop.translate(function), interop.to_jax(x, copy=True)

    def loss(x):
        return weighted_sum([function(x.clone()) ** 2], torch.tensor)

    def translated_loss(x):
        return weighted_sum([translated(x) ** 2], np.asarray)

    checks = {
        "value": (translated, lambda: function(x.clone().requires_grad_().clone())),
        "gradient": (jax.grad(translated_loss), lambda: torch.autograd.functional.jacobian(loss, x)),
        "jvp": (jax.jacfwd(translated_loss), lambda: torch.autograd.functional.jacobian(loss, x)),
        "hessian": (jax.hessian(translated_loss), lambda: torch.autograd.functional.hessian(loss, x)),
    }
    for order in orders:
        ours, theirs = checks[order]
        assert_close(jax.jit(ours)(array), theirs(), name=order)


def assert_module_agrees(module, *args, tolerance=2e-4, **kwargs):
    """Its results, the gradients of its weights, and its buffers after a call."""
    model = interop.translate(module)

    def loss(parameters, buffers, args, kwargs):
        result, buffers = model.apply_stateful(parameters, buffers, jax.random.key(0), *args, **kwargs)
        arrays = split(result)[0]
        return weighted_sum(arrays, np.asarray), (arrays, buffers)

    arrays, layout = split((args, kwargs))
    step = jax.jit(lambda *state, arrays: jax.grad(loss, has_aux=True)(*state, *layout.fill(arrays)))
    gradients, (results, buffers) = step(model.parameters(), model.buffers(), arrays=interop.to_jax(arrays, copy=True))

    expected = split(module(*args, **kwargs))[0]
    weighted_sum(expected, torch.tensor).backward()
    for ours, theirs in zip(results, expected, strict=True):
        assert_close(ours, theirs, tolerance, "result")
    weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    assert gradients.keys() == weights.keys()
    # One scale for all, since the gradient of a bias before a norm is nothing but rounding.
    flat = [torch.zeros(x.numel()) if x.grad is None else x.grad.ravel() for x in weights.values()]
    assert_close(np.concatenate([gradients[name].ravel() for name in weights]), torch.cat(flat), tolerance, "gradient")
    for name, buffer in module.named_buffers():
        assert_close(buffers[name], buffer, tolerance, name)
