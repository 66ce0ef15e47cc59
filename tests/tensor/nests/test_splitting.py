"""Two calls have one signature exactly when one compiled program can serve both."""

import weakref

import numpy as np
import pytest
import torch

import tensor as xp
from tensor.nests.splitting import Splitter, flatten_call, split
from tensor.nests.walk import flatten


def signature_of(*args, **kwargs):
    return Splitter().signature(*flatten_call(args, kwargs))[2]


def test_calls_are_told_apart_by_all_but_the_values_of_their_arrays():
    def signatures(fill):
        x = np.full(2, fill)
        arrays = [x, x[:1], x.astype("f"), torch.tensor(x), xp.asarray(x), xp.asarray(x[:1]), xp.asarray(x > 0)]
        statics = [1, 1.0, True, 0.0, -0.0, None, "1"]
        nests = [signature_of([x]), signature_of((x,)), signature_of(a=x), signature_of(b=x), signature_of(1, x)]
        return [*map(signature_of, arrays), *[signature_of(x, static) for static in statics], *nests]

    assert signatures(1.0) == signatures(2.0)
    assert len(set(signatures(1.0))) == len(signatures(1.0))


def test_a_signature_does_not_keep_an_instance_alive():
    instance = type("Model", (), {})()
    reference, signature = weakref.ref(instance), signature_of(instance, np.ones(1))
    assert signature == signature_of(instance, np.ones(1))
    del instance
    assert reference() is None


def test_a_layout_takes_exactly_as_many_arrays_as_it_had():
    arrays, layout = split({"a": np.ones(1), "b": ["text", torch.ones(1)]})
    assert (len(arrays), layout.others()) == (2, ["text"])
    assert layout.fill([1, 2]) == {"a": 1, "b": ["text", 2]}
    with pytest.raises(ValueError, match="1 values for 2"):
        layout.fill([1])


def test_nests_with_other_paths_do_not_match():
    with pytest.raises(ValueError, match=r"leaf at \['b'\]"):
        flatten({"a": 0, "b": 0})[1].leaves_of({"a": 0, "c": 0})
