"""Things to display, ordinary and extreme, by name, and ways to read their HTML."""

import base64
import html
import re

import ml_dtypes
import numpy as np

import autodiff
import interop
import tensor as xp
from interop.testing import RawProducer, Result, Row

UNRULY = '<script>document.title="ran"</script><b>$x$ & \x1b[2J\u202e\ud800'


def text_of(displayed):
    """The words of an object's HTML."""
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", displayed._repr_html_())).split())


def drawings(page):
    return [base64.b64decode(svg).decode() for svg in re.findall(r'svg\+xml;base64,([^"]*)', page)]


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def broadcast(*shape):
    return xp.from_dlpack(np.broadcast_to(normal(shape[-1]), shape))


def mlp_tape(**options):
    weights = {"w1": normal(4, 8), "b1": normal(8), "w2": normal(8, 4), "b2": normal(4)}
    weights = interop.to_tensor(weights)
    with autodiff.GradientTape(**options) as tape:
        tape.watch(weights)
        hidden = xp.tanh(normal(16, 4) @ weights["w1"] + weights["b1"])
        loss = xp.mean((hidden @ weights["w2"] + weights["b2"]) ** 2) + xp.sum(weights["w1"] ** 2)
    return tape, loss, weights


def used_tape():
    tape, loss, weights = mlp_tape()
    tape.gradient(loss, weights)
    return tape


def chain(length):
    x = y = xp.ones(3)
    with autodiff.GradientTape() as tape:
        tape.watch(x)
        for _ in range(length // 2):
            y = xp.sin(y) + x
    return tape


def tangle():
    """As many wires as a drawing can have."""
    values = [xp.ones((0,) + (1,) * 63)]
    with autodiff.GradientTape() as tape:
        tape.watch({UNRULY * 1000: values[0]})
        for _ in range(47):
            values.append(xp.concat(values))
    return tape


def wide_tape(count):
    leaves = {f"leaf {index}": xp.ones(2) for index in range(count)}
    with autodiff.GradientTape() as tape:
        tape.watch(leaves)
        xp.linalg.qr(xp.stack(list(leaves.values())))
    return tape


def small_report():
    weight = xp.ones((256, 64), dtype=xp.float32)
    return interop.explain({"embed": weight, "head": weight, "half": weight[:, :32], "steps": np.array([2**40])})


def unruly_report():
    fields = np.zeros((1,) * 64, [(UNRULY[:-1] * 100, "f4")])
    return interop.explain({f"{index}{UNRULY * 1000}{'&' * 100}": fields for index in range(100)})


def result(detail):
    failure = Row("copy_true", "`copy=True` copies.", "failed", detail, None, "check_producer(make)", 3)
    others = Row("values", "The values agree.", "passed", inputs=9, skipped=2), Row("x", "X.", "not supported", detail)
    return Result("producer", (*others, failure))


def waves():
    values = np.sin(np.arange(300) / 20)[:, None] * np.cos(np.arange(500) / 40)
    values[40:60, 100:140], values[200:220, 300:340] = np.nan, np.inf
    return xp.from_dlpack(values)


def weights():
    found = {"embed": normal(1000, 64) / 50, "fc": {"weight": normal(64, 256), "bias": np.zeros(256, np.float32)}}
    found |= {"head": found["embed"], "gate": normal(96, 96), "steps": np.arange(9), "norm": normal(64) ** 2}
    return found


def port():
    """The weights after the usual mistakes."""
    found = weights()
    found["fc"]["weight"], found["norm"] = found["fc"]["weight"].T, found["norm"] * np.float32(1 + 1e-6)
    found["gate"][32:64] *= -1
    found["embed"] = found["embed"].copy()
    found["embed"][123, 45] = np.nan
    found["extra"] = found.pop("steps")
    return found


def with_outlier():
    values = normal(768, 768)
    values[101, 333], values[600, 20] = np.nan, 1e4
    return xp.from_dlpack(values)


def unruly_nest(value):
    return {f"{index}{UNRULY * 1000}{'&' * 100}": np.full((1,) * 62 + (2, 3), value) for index in range(100)}


DISPLAYS = {
    "scalar": lambda: xp.asarray(0.1, dtype=xp.float32),
    "vector": lambda: xp.from_dlpack(normal(1000)),
    "small matrix": lambda: xp.from_dlpack(normal(4, 6)[::-1]),
    "special values": lambda: xp.asarray([[np.nan, np.inf, -np.inf], [1.7e308, -1.7e308, 5e-324]]),
    "complex": lambda: xp.asarray(normal(2, 3) + 1j * normal(3)),
    "mask": lambda: xp.tril(xp.ones((24, 24), dtype=xp.bool)),
    "bfloat16 stack": lambda: xp.asarray(normal(2, 3, 4).astype(ml_dtypes.bfloat16)),
    "reduced matrix": waves,
    "noisy stack": lambda: xp.from_dlpack(normal(8, 200, 200)),
    "outlier": with_outlier,
    "column": lambda: xp.from_dlpack(normal(100_000, 1)),
    "empty": lambda: xp.ones((0, 2**40)),
    "on a device": lambda: xp.from_dlpack(RawProducer(device=(4, 1), data=64)),
    "50,000 x 50,000": lambda: broadcast(50_000, 50_000),
    "rank 64": lambda: broadcast(*(1,) * 8, *(2,) * 56),
    "rank 64, thin": lambda: xp.from_dlpack(normal(6, 6, 5, 5, *(1,) * 60)),
    "small report": small_report,
    "10,000 leaves": lambda: interop.explain([xp.ones(4, dtype=xp.float32)[:: 1 + n % 2] for n in range(10_000)]),
    "unruly report": unruly_report,
    "summary": lambda: interop.summary(port()),
    "unruly summary": lambda: interop.summary(unruly_nest(np.nan)),
    "comparison": lambda: interop.compare(port(), weights()),
    "unruly comparison": lambda: interop.compare([unruly_nest(1.0), UNRULY], [unruly_nest(np.nan), None]),
    "new tape": autodiff.GradientTape,
    "small tape": lambda: mlp_tape(persistent=True)[0],
    "used tape": used_tape,
    "50,000 steps": lambda: chain(50_000),
    "wide tape": lambda: wide_tape(5),
    "10,000 sources": lambda: wide_tape(10_000),
    "tangled tape": tangle,
    "result": lambda: result("the copy has the array's own address"),
    "unruly result": lambda: result(UNRULY * 10_000),
}
