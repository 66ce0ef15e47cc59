"""Compares translations with torch on its own op database: `python -m tests.interop.modules.op_database [names]`.

Each differentiable float32 entry is tried on some of its samples: the values, and the gradients for a random cotangent,
under `jit`. An entry is *right* if all of them agree with torch, *wrong* if any differs, and otherwise *refused*.

An entry is left out only if all its samples are. A result may agree with torch's in float32 or in float64.
"""

import argparse
import collections
import contextlib
import functools
import random
import warnings
from typing import NamedTuple

import jax
import numpy as np
import torch
from torch.utils import _pytree as pytree

import interop

RIGHT, WRONG, REFUSED = "right", "WRONG", "refused"
EXCLUDED = RANDOM, FLOAT64, NEEDS_VALUES = "random", "float64 result", "shape or branch from values"


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


@functools.cache
def entries():
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db
    wanted = [entry for entry in op_db if entry.supports_autograd and torch.float32 in entry.supported_dtypes("cpu")]
    return {entry.full_name: entry for entry in wanted}


def check(name, count):
    """The outcome of an entry, on `count` of its samples."""
    entry = entries()[name]
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        samples = list(entry.sample_inputs("cpu", torch.float32, requires_grad=True))
        chosen = random.Random(name).sample(samples, min(count, len(samples)))
        outcomes = [check_sample(entry, sample) for sample in chosen]
    # An entry is excluded only if no sample of it can be compared.
    order = [WRONG, REFUSED, RIGHT, *EXCLUDED]
    return min(outcomes, key=lambda outcome: order.index(outcome.verdict))


def check_sample(entry, sample):
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs), lambda x: type(x) is torch.Size)
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    if any(leaves[at].layout is not torch.strided for at in places):
        return Outcome(REFUSED, "JAX has no such sparse array")
    # An array of JAX's has no memory around it for `as_strided` to read, so torch gets none either.
    tensors = [leaves[at].detach().clone(memory_format=torch.contiguous_format) for at in places]
    moving = [number for number, at in enumerate(places) if leaves[at].requires_grad]
    narrow = [number for number, x in enumerate(tensors) if x.dtype is torch.int32]
    statics = [None if at in places else leaf for at, leaf in enumerate(leaves)]
    # Most entries with an option for randomness are wrapped to seed torch, which a translation refuses.
    op = unseeded(entry.op)

    def function(*tensors):
        tensors = [x if n in moving else x.detach() for n, x in enumerate(tensors)]
        # Without x64, an int32 arrives as int64.
        tensors = [x.int() if n in narrow else x for n, x in enumerate(tensors)]
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = structure.unflatten([given.get(at, leaf) for at, leaf in enumerate(statics)])
        result = sample.output_process_fn_grad(op(first, *args, **kwargs))
        return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]

    def in_torch(widen=lambda x: x, cotangents=None):
        inputs = [widen(x).clone().requires_grad_(number in moving) for number, x in enumerate(tensors)]
        outputs = function(*inputs)
        seeded = [n for n, x in enumerate(outputs) if x.requires_grad and x.layout is torch.strided]
        generator = torch.Generator().manual_seed(0)
        cotangents = cotangents or [torch.randn(outputs[n].shape, generator=generator) for n in seeded]
        cotangents = [cotangent.to(outputs[n].dtype) for cotangent, n in zip(cotangents, seeded, strict=True)]
        arguments = [outputs[n] for n in seeded], [inputs[n] for n in moving], cotangents
        found = torch.autograd.grad(*arguments, materialize_grads=True) if seeded else []
        return outputs, [gradient.to_dense() for gradient in found], seeded, cotangents

    state = torch.get_rng_state()
    try:
        results, gradients, seeded, cotangents = in_torch()
    except RuntimeError as error:
        return Outcome(REFUSED, f"torch itself raises on a copy of the sample: {error}")
    if not torch.equal(state, torch.get_rng_state()):
        return Outcome(RANDOM)
    if any(x.layout is not torch.strided for x in results):
        return Outcome(REFUSED, "JAX has no such sparse array")
    if any(x.dtype in (torch.float64, torch.complex128) for x in results):
        return Outcome(FLOAT64)

    def values_and_gradients(arrays, cotangents):
        def partial(*moved):
            given = dict(zip(moving, moved, strict=True))
            outputs = translated(*[given.get(number, array) for number, array in enumerate(arrays)])
            return [outputs[n] for n in seeded], outputs

        _, pull_back, outputs = jax.vjp(partial, *[arrays[n] for n in moving], has_aux=True)
        return [*outputs, *[gradient.conj() for gradient in pull_back(cotangents) if seeded]]

    try:
        translated = interop.translate(function)
        with jax.enable_x64(any(x.dtype in (torch.float64, torch.complex128) for x in tensors)):
            actual = jax.jit(values_and_gradients)(*interop.to_jax((tensors, cotangents), copy=True))
    except Exception as error:
        text = f"{type(error).__name__}: {error}".partition("\n")[0]
        if "is random" in text:  # the sample seeds torch and then puts its state back
            return Outcome(RANDOM)
        needs_values = "depends on the values" in text or "depends on its values" in text or "reads a tensor's" in text
        return Outcome(NEEDS_VALUES if needs_values and "derivative" not in text else REFUSED, text)
    for number, (ours, theirs) in enumerate(zip(actual, results + gradients, strict=True)):
        if (difference := difference_of(ours, theirs)) is not None:
            # The rounding error may be torch's, so its result in double precision has the last word.
            with contextlib.suppress(RuntimeError):
                precise = in_torch(lambda x: x.double() if x.dtype is torch.float32 else x, cotangents)
                difference = difference_of(ours, (precise[0] + precise[1])[number]) and difference
        if difference is not None:
            return Outcome(WRONG, f"array {number} of {len(actual)}: {difference}, for {sample.summary()}")
    return Outcome(RIGHT)


def unseeded(op):
    def call(*args, **kwargs):
        from torch.testing._internal import common_methods_invocations as database

        seeding, database.wrapper_set_seed = database.wrapper_set_seed, lambda op, *a, **k: op(*a, **k)
        try:
            return op(*args, **kwargs)
        finally:
            database.wrapper_set_seed = seeding

    return call


def difference_of(ours, theirs):
    """The absolute tolerance follows the typical element, since a small one may be a difference of large ones."""
    ours, theirs = np.asarray(ours), interop.to_numpy(theirs.detach())
    if ours.shape != theirs.shape or ours.dtype.kind != theirs.dtype.kind:
        return f"{ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}"
    tolerance = 1e-2 if theirs.dtype.itemsize == 2 else 1e-3
    ours, theirs = ours.astype(complex), theirs.astype(complex)
    sizes = np.abs(theirs[np.isfinite(theirs)])
    typical = np.median(sizes) if sizes.size else 0
    close = np.isclose(ours, theirs, tolerance, 1e-5 + tolerance / 10 * typical, equal_nan=True)
    return None if close.all() else f"{ours[~close][:3]} for {theirs[~close][:3]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="entries to check; by default all")
    parser.add_argument("--samples", type=int, default=6, help="how many samples of each entry")
    options = parser.parse_args()
    counts = collections.Counter()
    for name in options.names or entries():
        outcome = check(name, options.samples)
        counts[outcome.verdict] += 1
        if outcome.verdict != RIGHT:
            print(f"{outcome.verdict}: {name} {outcome.detail}"[:400], flush=True)
        jax.clear_caches()
    compared = counts[RIGHT] + counts[WRONG] + counts[REFUSED]
    print(dict(counts), f"{counts[RIGHT]} of {compared} right: {counts[RIGHT] / max(compared, 1):.1%}")
    return counts[WRONG] > 0 or counts[RIGHT] < 0.98 * compared


if __name__ == "__main__":
    raise SystemExit(main())
