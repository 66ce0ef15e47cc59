"""The recipes for what the standard lacks: `nn`, `pad`, `special` and `random`."""

import numpy as np

from tests.tensor.ops.calls import POSITIVE, UNIT, Call, Operand
from tests.tensor.ops.recipes import binary, recipe, reduction, unary

recipe("nn.relu nn.sigmoid nn.silu nn.softplus", "f")(lambda choose: (Operand(choose.shape()), {}))
recipe("nn.gelu", "f")(lambda choose: (Operand(choose.shape()), {"approximate": choose.among("none", "tanh")}))
reduction("nn.logsumexp", "f", empty=False)


@recipe("nn.softmax nn.log_softmax", "f")
def _(choose):
    shape = choose.shape(1)
    return Operand(shape), {"axis": choose.axis(shape)}


@recipe("nn.layer_norm", "f")
def _(choose):
    shape = (*choose.shape(0, 2), 5)
    return Operand(shape), *[Operand((5,))] * choose.among(2, 1, 0), {}


@recipe("nn.cross_entropy", "f")
def _(choose):
    *rows, classes = shape = choose.shape(1, empty=False)
    labels = np.asarray(choose.integers(tuple(rows), 0, classes - 1))
    return Operand(shape), labels, {"reduction": choose.among("mean", "sum", "none")}


@recipe("nn.cross_entropy[ignore_index]", "f")
def _(choose):
    labels = np.array([1, 2, 0, -100 if choose.flag() else 2])
    keywords = {"reduction": choose.among("mean", "sum", "none"), "ignore_index": int(labels[-1])}
    return Call("nn.cross_entropy", (Operand((4, 3)), labels), keywords)


@recipe("nn.conv", "f")
def _(choose):
    rank, groups = choose.among(2, 1, 3), choose.among(2, 1)
    size, stride, dilation = ([choose.among(*options) for _ in range(rank)] for options in ((2, 3, 1), (1, 2), (1, 2)))
    keywords = {"stride": stride, "dilation": dilation, "groups": groups}
    keywords["padding"] = choose.among([choose.among(1, 0, 2) for _ in size], "valid")
    channels, filters = choose.among(2, 1), groups * choose.among(3, 1)
    x = Operand((*choose.among((2,), (), (1,)), groups * channels, *(5, 6, 5)[:rank]), UNIT)
    return x, Operand((filters, channels, *size), UNIT), *choose.among([Operand((filters,))], []), keywords


def pooling(name, **options):
    @recipe(name, "f")
    def _(choose):
        size = tuple(choose.among(3, 2) for _ in range(choose.among(2, 1, 3)))
        keywords = {"stride": choose.among(2, None, 1), "padding": choose.among(1, 0), "ceil_mode": not choose.flag()}
        keywords |= {option: choose.among(*values) for option, values in options.items()}
        return Operand((2, 2, *(6, 5, 5)[: len(size)])), size, keywords


pooling("nn.max_pool", dilation=(1, 2))
pooling("nn.avg_pool", count_include_pad=(True, False))


@recipe("pad")
def _(choose):
    shape = choose.shape(1, empty=False)
    widths = [(choose.among(2, 0, 7), choose.among(1, 0)) for _ in shape]
    return Operand(shape), widths, choose.among("reflect", "constant", "edge", "symmetric", "wrap"), {}


recipe("pad[value]", "ifc")(
    lambda choose: Call("pad", (Operand(choose.shape(1)), [(2, 1)]), {"constant_values": Operand(())})
)

unary("special.erf special.erfc special.ndtr special.log_ndtr special.expit special.log_expit", "f")
unary("special.erfinv", "f", UNIT)
unary("special.logit special.ndtri", "f", (0.05, 0.95))
unary("special.entr special.gammaln special.digamma special.psi", "f", POSITIVE)
binary("special.xlogy special.xlog1py", "f", second=POSITIVE)
recipe("special.polygamma", "f")(lambda choose: (choose.among(2, 1, 0), Operand(choose.shape(), POSITIVE), {}))


def key(choose):
    return choose.integers((2,), 0, 2**32 - 1).astype(np.uint32)


recipe("nn.dropout", "f")(lambda choose: (key(choose), Operand(choose.shape()), choose.among(0.4, 0, 1), {}))
recipe("random.split", "f")(
    lambda choose: Call(lambda xp, x, key: (xp.random.split(key, 3), x + 0), (Operand(choose.shape()), key(choose)))
)
recipe("random.bernoulli", "f")(lambda choose: (key(choose), Operand(choose.shape(), (0, 1)), {}))
recipe("random.integers", "i")(lambda choose: (key(choose), 0, Operand(choose.shape(), POSITIVE), {}))
recipe("random.permutation")(lambda choose: (key(choose), Operand(choose.shape(1)), {"axis": choose.among(0, -1)}))


@recipe("random.uniform", "f")
def _(choose):
    def scaled(xp, key, low, high):
        return xp.astype(xp.random.uniform(key, low=low, high=high), low.dtype)

    shape = choose.shape()
    return Call(scaled, (key(choose), Operand(shape, (-1, 0)), Operand(choose.broadcastable_to(shape), POSITIVE)))


@recipe("random.normal", "f")
def _(choose):
    def scaled(xp, key, scale):
        return xp.astype(xp.random.normal(key, scale.shape) * scale, scale.dtype)

    return Call(scaled, (key(choose), Operand(choose.shape())))
