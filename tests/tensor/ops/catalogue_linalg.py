"""The recipes for products, `linalg` and `fft`."""

import math

import numpy as np

from tests.tensor.ops.calls import UNIT, Call, Operand, Recipe

RECIPES = []


def recipe(name, kinds="fc", **facts):
    return lambda make: RECIPES.append(Recipe(name, kinds, make, **facts))


def well_separated(values):
    """Matrices whose singular values, and eigenvalues, are far from each other and from zero."""
    rows, columns = values.shape[-2:]
    return values * 0.25 + np.eye(rows, columns) * np.arange(1.5, 2 * columns + 1, 2)


def matrices(choose, square=True):
    rows = choose.among(3, 2, 4, 1)
    return Operand((*choose.shape(0, 1), rows, rows if square else choose.among(2, 4, 3, 1)), UNIT, well_separated)


def adjoint(xp, x):
    return xp.conj(x).mT


def hermitian(xp, x):
    return (x + adjoint(xp, x)) / 2


def projectors(xp, left, right):
    """The outer product of each pair of columns, from which an arbitrary phase drops out."""
    return left[..., :, None, :] * xp.conj(right)[..., None, :, :]


@recipe("matmul", "ifc")
def _(choose):
    batch, (rows, inner, columns) = choose.shape(0, 2), choose.shape(3, 3)
    left = choose.among((*choose.broadcastable_to(batch), rows, inner), (inner,))
    right = choose.among((*choose.broadcastable_to(batch), inner, columns), (inner,))
    return Call("matmul", (Operand(left), Operand(right)))


recipe("matrix_transpose", "bifc", is_view=True)(lambda choose: Call("matrix_transpose", (Operand(choose.shape(2)),)))


@recipe("tensordot", "ifc")
def _(choose):
    before, shared, after = (choose.shape(0, 2) for _ in range(3))
    if choose.flag():
        return Call("tensordot", (Operand(before + shared), Operand(shared + after)), {"axes": len(shared)})
    axes = (tuple(range(len(shared))), tuple(range(-1, -1 - len(shared), -1)))
    return Call("tensordot", (Operand(shared + before), Operand(after + shared[::-1])), {"axes": axes})


@recipe("vecdot", "ifc")
def _(choose):
    batch, (length,), after = choose.shape(0, 2), choose.shape(1, 1), choose.shape(0, 1)
    operands = [Operand((*choose.broadcastable_to(batch), length, *after)) for _ in range(2)]
    return Call("vecdot", tuple(operands), {"axis": -1 - len(after)})


@recipe("einsum", "ifc", is_view=True)
def _(choose):
    sizes = dict(zip("ijkl", choose.shape(4, 4), strict=True))
    batch = choose.shape(0, 2)
    terms, operands = [], []
    for _ in range(choose.among(2, 3, 1)):
        letters = "".join(choose.among(*"ijkl"[place:], *"ijkl") for place in range(choose.among(3, 2, 1, 0)))
        leading = choose.broadcastable_to(batch)
        terms.append("..." * bool(leading) + letters)
        operands.append(Operand(leading + tuple(sizes[letter] for letter in letters)))
    used = sorted(set("".join(terms)) - {"."})
    output = "->..." + "".join(used[place] for place in choose.order(len(used))[choose.integer(0, len(used)) :])
    return Call("einsum", (",".join(terms) + choose.among(output, ""), *operands))


@recipe("einsum[across memory]", "ifc")
def _(choose):
    shape = choose.shape(3, 3)
    return Call("einsum", (choose.among("ijk,jk->ik", "ijk,jk->k"), Operand(shape), Operand(shape[1:])))


for _name in ("det", "slogdet", "inv"):
    recipe(f"linalg.{_name}")(lambda choose, name=_name: Call(f"linalg.{name}", (matrices(choose),)))
for _name in ("svdvals", "matrix_rank", "pinv"):
    recipe(f"linalg.{_name}")(lambda choose, name=_name: Call(f"linalg.{name}", (matrices(choose, square=False),)))


@recipe("linalg.pinv[truncated]", torch_lacks="fc")  # torch's derivative takes the dropped values for zero
def _(choose):
    shape = (*choose.shape(0, 1), *choose.among((3, 3), (4, 3), (3, 4)))
    return Call("linalg.pinv", (Operand(shape, UNIT, well_separated),), {"rtol": 0.46})


@recipe("linalg.solve_triangular")
def _(choose):
    size = choose.among(3, 2, 1)
    stack = choose.among((2,), (), (3, 2), (0,))
    right_side = choose.among((*choose.broadcastable_to(stack), size, 2), (size,))
    operands = Operand((*choose.broadcastable_to(stack), size, size), UNIT, well_separated), Operand(right_side)
    return Call("linalg.solve_triangular", operands, {"upper": choose.flag(), "unit_diagonal": choose.flag()})


@recipe("linalg.solve")
def _(choose):
    x = matrices(choose)
    size = x.shape[-1]
    return Call("linalg.solve", (x, Operand(choose.among((2, *x.shape[:-1], 2), (size, 5), (size,)))))


@recipe("linalg.matrix_power")
def _(choose):
    return Call("linalg.matrix_power", (matrices(choose), choose.among(3, -2, 0, 1, -1, 2)))


@recipe("linalg.cholesky")
def _(choose):
    return Call(
        lambda xp, x, upper: xp.linalg.cholesky(hermitian(xp, x), upper=upper), (matrices(choose), choose.flag())
    )


recipe("linalg.eigvalsh")(lambda choose: Call(lambda xp, x: xp.linalg.eigvalsh(hermitian(xp, x)), (matrices(choose),)))


@recipe("linalg.eigh")
def _(choose):
    def eigh(xp, x):
        values, vectors = xp.linalg.eigh(hermitian(xp, x))
        return values, projectors(xp, vectors, vectors)

    return Call(eigh, (matrices(choose),))


def in_order(xp, values, results):
    order = xp.argsort(xp.real(values))
    return xp.take_along_axis(results, order if results is values else order[..., None, None, :], axis=-1)


@recipe("linalg.eig")
def _(choose):
    def eig(xp, x):
        values, vectors = xp.linalg.eig(x)
        return in_order(xp, values, values) + 0j, in_order(xp, values, projectors(xp, vectors, vectors)) + 0j

    return Call(eig, (matrices(choose),))


@recipe("linalg.eigvals")
def _(choose):
    def eigvals(xp, x):
        values = xp.linalg.eigvals(x)
        return in_order(xp, values, values) + 0j

    return Call(eigvals, (matrices(choose),))


recipe("linalg.qr")(lambda choose: Call("linalg.qr", (matrices(choose, square=False),)))


@recipe("linalg.qr[complete]", torch_lacks="fc")
def _(choose):
    def qr(xp, x):
        basis, triangle = xp.linalg.qr(x, mode="complete")
        completion = basis[..., min(x.shape[-2:]) :]
        return +basis[..., : min(x.shape[-2:])], completion @ adjoint(xp, completion), triangle

    return Call(qr, (matrices(choose, square=False),))


def svd(xp, x, full_matrices):
    left, values, right = xp.linalg.svd(x, full_matrices=full_matrices)
    right, count = adjoint(xp, right), values.shape[-1]
    completions = [side[..., count:] @ adjoint(xp, side[..., count:]) for side in (left, right) if full_matrices]
    return values, projectors(xp, left[..., :count], right[..., :count]), *completions


recipe("linalg.svd")(lambda choose: Call(svd, (matrices(choose, square=False), False)))
recipe("linalg.svd[full]", torch_lacks="fc")(lambda choose: Call(svd, (matrices(choose, square=False), True)))


@recipe("linalg.matrix_norm")
def _(choose):
    order = choose.among("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    return Call("linalg.matrix_norm", (matrices(choose, square=False),), {"ord": order, "keepdims": choose.flag()})


@recipe("linalg.vector_norm")
def _(choose):
    shape = choose.shape(1, empty=False)
    order = choose.among(2, 3, 1, 0.5, -1, 0, math.inf, -math.inf)
    keywords = {"axis": choose.reduced_axes(shape), "ord": order, "keepdims": choose.flag()}
    return Call("linalg.vector_norm", (Operand(shape),), keywords)


@recipe("linalg.diagonal", "bifc", is_view=True)
def _(choose):
    return Call("linalg.diagonal", (Operand(choose.shape(2)),), {"offset": choose.integer(-4, 4)})


recipe("linalg.trace", "ifc")(
    lambda choose: Call("linalg.trace", (Operand(choose.shape(2)),), {"offset": choose.integer(-2, 2)})
)
recipe("linalg.outer", "ifc")(lambda choose: Call("linalg.outer", (Operand((3,)), Operand(choose.shape(1, 1)))))


@recipe("linalg.cross", "ifc")
def _(choose):
    before, after = choose.shape(0, 1), choose.shape(0, 1)
    other = (*[choose.among(extent, 1) for extent in before], 3, *after)
    return Call("linalg.cross", (Operand((*before, 3, *after)), Operand(other)), {"axis": -1 - len(after)})


def signal_shape(choose):
    return tuple(extent + 1 for extent in choose.shape(1, empty=False))


def transform(name, kinds):
    @recipe(f"fft.{name}", kinds)
    def _(choose):
        shape = signal_shape(choose)
        keywords = {"norm": choose.among("backward", "ortho", "forward")}
        if name.endswith("n"):
            axes = choose.axes(shape)
            keywords |= {"axes": axes, "s": choose.among(None, tuple(choose.integer(2, 6) for _ in axes))}
        else:
            keywords |= {"axis": choose.axis(shape), "n": choose.among(None, 7, 6, 3, 2, 1)}
        return Call(f"fft.{name}", (Operand(shape),), keywords)


for _name in ("fft", "ifft", "fftn", "ifftn", "irfft", "irfftn", "hfft"):
    transform(_name, "fc")
for _name in ("rfft", "rfftn", "ihfft"):
    transform(_name, "f")


def shift(name):
    @recipe(f"fft.{name}")
    def _(choose):
        shape = signal_shape(choose)
        return Call(f"fft.{name}", (Operand(shape),), {"axes": choose.reduced_axes(shape)})


shift("fftshift")
shift("ifftshift")
