"""Translated models against the same written in JAX, against the callback, and against torchax if it is installed.

`python -m benchmarks.bench_translate distilbert/distilgpt2` instead fine-tunes, exports and reloads that model.
"""

import copy
import importlib.util
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn

import interop
from benchmarks.timing import Results, note, race


def timed(functions, *arguments, rounds=9):
    compiled = [jax.jit(function) for function in functions]
    return race([lambda _, f=f: jax.block_until_ready(f(*arguments)) for f in compiled], lambda: [None], rounds)


def small_mlp(results):
    module = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8))
    translated, bridged = interop.translate(module), interop.torch_function(module)

    def by_hand(weights, x):
        x = jnp.tanh(x @ weights["0.weight"].T + weights["0.bias"])
        x = jax.nn.relu(x @ weights["2.weight"].T + weights["2.bias"])
        return x @ weights["4.weight"].T + weights["4.bias"]

    def rollout(apply):
        return lambda weights, x: jax.lax.scan(lambda x, _: (apply(weights, x), None), x[:4], length=1000)[0].sum()

    def per_sample(apply):
        return jax.vmap(jax.grad(lambda weights, x: jnp.square(apply(weights, x)).sum()), (None, 0))

    works = {
        "a small MLP in a 1,000-step scan": rollout,
        "its gradient": lambda apply: jax.grad(rollout(apply)),
        "per-sample gradients, 256 rows": per_sample,
    }
    arguments = translated.parameters(), jax.random.normal(jax.random.key(0), (256, 8))
    for name, work in works.items():
        ours, hand = timed([work(translated.apply), work(by_hand)], *arguments, rounds=101)
        results.add(name, "written in JAX", ours, hand, at_least=1 / 1.1)
        results.add(name, "torch_function", *timed([work(translated.apply), work(bridged.apply)], *arguments, rounds=3))


def transformer(width, layers=2):
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


def cnn():
    blocks = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((3, 32), (32, 64), (64, 64))]
    return nn.Sequential(*sum(blocks, ()), nn.Flatten(), nn.Linear(1024, 10))


def mobile_net():
    """Its blocks widen the channels, filter each one alone, and narrow them again."""
    blocks = [
        (
            nn.Conv2d(a, 4 * a, 1),
            nn.Conv2d(4 * a, 4 * a, size, 2, size // 2, groups=4 * a),
            nn.SiLU(),
            nn.Conv2d(4 * a, b, 1),
        )
        for a, b, size in ((16, 24, 3), (24, 40, 5), (40, 64, 3))
    ]
    return nn.Sequential(*sum(blocks, ()))


def training_steps(results):
    for name, module, shape in (
        ("a transformer's step, width 64", transformer(64), (8, 32, 64)),
        ("a transformer's step, width 256", transformer(256), (8, 128, 256)),
        ("a CNN's step", cnn(), (32, 3, 32, 32)),
        ("a MobileNet's step", mobile_net(), (16, 16, 48, 48)),
    ):
        translated = interop.translate(module)
        contenders = {"translate": translated.apply, "torch_function": interop.torch_function(module).apply}
        if importlib.util.find_spec("torchax"):
            _, function = importlib.import_module("torchax").extract_jax(copy.deepcopy(module))
            contenders["torchax"] = lambda weights, x, function=function: function(weights, (x,))
        steps = [jax.grad(lambda weights, x, f=f: jnp.square(f(weights, x)).mean()) for f in contenders.values()]
        ours, *others = timed(steps, translated.parameters(), jax.random.normal(jax.random.key(0), shape))
        for peer, seconds in zip(list(contenders)[1:], others, strict=True):
            results.add(name, peer, ours, seconds, at_least=1 if peer == "torchax" else None)


def tracing():
    module, start = transformer(768, 12), time.perf_counter()
    translated = interop.translate(module)
    jax.eval_shape(translated.apply, translated.parameters(), jax.ShapeDtypeStruct((8, 128, 768), jnp.float32))
    note(f"Translating and tracing a transformer of 12 layers of width 768 takes {time.perf_counter() - start:.1f} s.")


def fine_tune(name, steps=3):
    """Plain SGD on four devices, beside the same steps in torch."""
    import transformers

    jax.config.update("jax_num_cpu_devices", 4)
    module = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    words = transformers.AutoTokenizer.from_pretrained(name)(" ".join([__doc__, Results.__doc__, race.__doc__] * 2))
    tokens, reference = torch.tensor(words.input_ids[:128]).reshape(4, 32), copy.deepcopy(module)
    mesh = jax.make_mesh((4,), ("data",), (jax.sharding.AxisType.Auto,))
    batch = jax.device_put(np.asarray(tokens, np.int32), jax.NamedSharding(mesh, jax.P("data")))
    start, model = time.perf_counter(), interop.translate(module)

    @jax.jit
    def step(weights, batch):
        loss, gradients = jax.value_and_grad(lambda weights: model.apply(weights, batch, labels=batch).loss)(weights)
        return loss, jax.tree.map(lambda weight, gradient: weight - 1e-3 * gradient, weights, gradients)

    weights = jax.device_put(model.parameters(), jax.NamedSharding(mesh, jax.P()))
    compiled = step.lower(weights, batch).compile()
    print(f"translated and compiled in {time.perf_counter() - start:.1f} s")
    optimizer = torch.optim.SGD(reference.parameters(), 1e-3)
    for _ in range(steps):
        start = time.perf_counter()
        loss, weights = jax.block_until_ready(compiled(weights, batch))
        seconds, expected = time.perf_counter() - start, reference(tokens, labels=tokens).loss
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        print(f"loss {loss:.6f} in {seconds:.1f} s; torch has {expected.item():.6f}")

    weights, array = jax.device_get(weights), np.asarray(batch)
    exported = jax.export.export(jax.jit(lambda weights, batch: model.apply(weights, batch).logits))(weights, array)
    logits = jax.export.deserialize(exported.serialize()).call(weights, array)
    model.load(weights)
    pairs = zip(module.parameters(), reference.parameters(), strict=True)
    with torch.no_grad():
        print(f"loaded weights differ from torch's by {max((a - b).abs().max() for a, b in pairs):.1e}")
        expected = module(tokens).logits.numpy()
    print(f"exported logits differ by {np.abs(logits - expected).max():.1e}, of up to {np.abs(expected).max():.0f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    if sys.argv[1:]:
        fine_tune(sys.argv[1])
    else:
        tracing()
        results = Results("Translated models")
        small_mlp(results)
        training_steps(results)
        results.show()
