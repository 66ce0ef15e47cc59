"""Fingerprints differ when arrays do."""

import numpy as np
import pytest
import torch

import tensor as xp
from autodiff.guards.fingerprints import device_checksum, fingerprint

MAKERS = {
    "numpy": np.array,
    "masked": np.ma.array,
    "objects": lambda values: values.astype(object),
    "tensor": lambda values: xp.asarray(values, copy=True),
    "torch": torch.tensor,
    "parameter": lambda values: torch.nn.Parameter(torch.tensor(values)),
    "bfloat16": lambda values: torch.tensor(values).bfloat16(),
    "sparse": lambda values: torch.tensor(values).to_sparse(),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_values_positions_and_shapes_are_told_apart(kind):
    make, values = MAKERS[kind], np.arange(1.0, 5.0).reshape(2, 2)
    variants = [values, -values, values.T.copy(), values.reshape(1, 4), values + np.eye(2)]
    assert len({fingerprint(make(variant)) for variant in variants}) == len(variants)
    assert fingerprint(make(values)) == fingerprint(make(values))


def test_a_transposition_in_place_is_seen():
    weight = torch.arange(4.0).reshape(2, 2)
    before = fingerprint(weight)
    assert fingerprint(weight.t_()) != before


def test_the_checksum_for_devices_tells_values_and_positions_apart():
    weight = torch.randn(4, 4, generator=torch.Generator().manual_seed(0))
    variants = [weight, -weight, weight.T, weight.flip(0), weight.nextafter(weight + 1)]
    assert len({device_checksum(variant) for variant in variants}) == len(variants)
    assert device_checksum(weight) == device_checksum(weight.clone())
