import functools
import json
import types

import jax
import numpy as np
import torch

from autodiff.guards import is_library, references

GLOBAL = torch.nn.Linear(1, 1)
SETTINGS = types.ModuleType("settings")
SETTINGS.named, SETTINGS.other = np.random.default_rng(), object()


def identities(values):
    return set(map(id, values))


def test_a_function_refers_to_its_closure_defaults_and_the_globals_that_it_names():
    held, default = object(), object()

    def function(x, option=default):
        return torch.tanh((lambda: GLOBAL(x))()), np.sum(x), held, SETTINGS.named

    assert identities(references(function)) == identities([held, default, GLOBAL, SETTINGS.named])


def test_wrappers_refer_to_their_parts():
    class Model(torch.nn.Module):
        def forward(self, x):
            return x

    model = Model()
    assert references(model) == [Model.forward]
    assert references(model.forward) == [model, Model.forward]
    assert references(functools.partial(identities, GLOBAL, key=model)) == [identities, GLOBAL, model]
    assert references(jax.jit(identities)) == references(torch.no_grad()(identities)) == [identities]
    assert references(GLOBAL) == references(json.dumps) == []


def test_libraries_are_told_from_the_users_code():
    assert all(map(is_library, [json, json.dumps, np.sum, GLOBAL, torch.nn.Linear, jax.jit, dict, len]))
    assert not any(map(is_library, [SETTINGS, identities, functools.wraps(np.sum)(lambda: 0), type("Mine", (), {})()]))
