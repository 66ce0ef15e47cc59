"""A bridged training step against the model's native one, and memory over many steps.

`python -m benchmarks.bench_bridges_models distilbert/distilgpt2` runs that language model instead; it needs
`transformers`.
"""

import resource
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import torch
from torch import nn

import interop
from benchmarks.timing import Results, note, race

AT_MOST = 1.15  # times the native step


class LanguageModel(nn.Module):
    def __init__(self, vocabulary=2048, width=256):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True) for _ in range(2))
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = block(hidden)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), tokens.flatten())


class Pretrained(nn.Module):
    def __init__(self, name):
        from transformers import AutoModelForCausalLM

        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name).train()

    def forward(self, tokens):
        return self.model(tokens, labels=tokens, use_cache=False).loss


def torch_model_from_jax(results, name, model, shape, rounds):
    bridged = interop.torch_function(model)
    parameters, gradient_of = bridged.parameters(), jax.jit(jax.grad(bridged.apply))
    weights = dict(model.named_parameters())

    def ours(tokens):
        return jax.block_until_ready(gradient_of(parameters, interop.to_jax(tokens)))

    def native(tokens):
        return dict(zip(weights, torch.autograd.grad(model(tokens), list(weights.values())), strict=True))

    tokens = torch.randint(2048, shape)
    torch.manual_seed(0)
    actual = interop.to_torch(ours(tokens))
    torch.manual_seed(0)
    error = max((actual[key] - gradient).abs().max().item() for key, gradient in native(tokens).items())
    print(f"{name}: the largest difference from torch's gradient for the same seed is {error:.1e}")
    seconds = race([ours, native], lambda: [torch.randint(2048, shape)], rounds)
    results.add(f"{name} in jax.jit(jax.grad)", "torch", *seconds, 1 / AT_MOST)


def frozen_model_from_jax(results, rows):
    """The module's own weights are hashed in both passes, which weighs more the fewer rows there are."""
    model = nn.Sequential(*[layer for _ in range(4) for layer in (nn.Linear(2048, 2048), nn.GELU())])
    bridged = interop.torch_function(model.requires_grad_(False))
    gradient_of = jax.jit(jax.grad(lambda x: bridged(x).sum()))
    seconds = race(
        [
            lambda x: gradient_of(interop.to_jax(x)).block_until_ready(),
            lambda x: torch.autograd.grad(model(x).sum(), x),
        ],
        lambda: [torch.randn(rows, 2048, requires_grad=True)],
        rounds=9,
    )
    results.add(f"64 MB of frozen weights, {rows} rows, in jax.jit(jax.grad)", "torch", *seconds)


def equinox_model_from_torch(results):
    def loss(model, x):
        return jnp.mean(jax.vmap(model)(x) ** 2)

    model = eqx.nn.MLP(512, 512, 1024, 3, jax.nn.gelu, key=jax.random.key(0))
    in_torch = interop.to_torch(model, copy=True)
    weights = [leaf.requires_grad_() for leaf in jax.tree.leaves(in_torch) if isinstance(leaf, torch.Tensor)]
    bridged, gradient_of = interop.jax_function(loss), eqx.filter_jit(eqx.filter_value_and_grad(loss))
    seconds = race(
        [
            lambda x: torch.autograd.grad(bridged(in_torch, x), weights),
            lambda x: jax.block_until_ready(gradient_of(model, interop.to_jax(x))),
        ],
        lambda: [torch.randn(512, 512)],
    )
    results.add("Equinox MLP in torch", "jax.jit(jax.grad)", *seconds, 1 / AT_MOST)


def resident_megabytes():
    with open("/proc/self/statm") as statistics:
        return int(statistics.read().split()[1]) * resource.getpagesize() / 1e6


def memory_over_steps():
    in_jax = interop.torch_function(lambda x: nn.functional.dropout(x).tanh().sum())
    in_torch = interop.jax_function(lambda x: jnp.tanh(x).sum())
    array, tensor = jnp.ones(1 << 14), torch.ones(1 << 14, requires_grad=True)
    step, forward_only = jax.jit(jax.grad(in_jax)), jax.jit(lambda x: jax.vjp(in_jax, x))
    growths = {}
    for name, run in {
        "torch in JAX": lambda: step(array),
        "torch in JAX, never backward": lambda: forward_only(array),
        "JAX in torch": lambda: in_torch(tensor).backward(),
        "JAX in torch, never backward": lambda: in_torch(tensor),
    }.items():
        for count in range(10_200):
            if count == 200:
                before = resident_megabytes()
            run()
        growths[name] = resident_megabytes() - before
    worst = max(growths, key=growths.get)
    note(f"Over 10,000 steps either way, resident memory grows by {growths[worst]:.1f} MB at most ({worst}).")


if __name__ == "__main__":
    results = Results("Bridges: a training step")
    if len(sys.argv) > 1:
        torch_model_from_jax(results, sys.argv[1], Pretrained(sys.argv[1]), (4, 128), rounds=3)
    else:
        torch_model_from_jax(results, "transformer", LanguageModel(), (8, 128), rounds=15)
        for rows in (4, 256):
            frozen_model_from_jax(results, rows)
        equinox_model_from_torch(results)
        if sys.platform == "linux":
            memory_over_steps()
    results.show()
