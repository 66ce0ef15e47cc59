"""The private names of torch and JAX occur only in the modules that are set aside for them, and may vanish."""

import ast
import json
import re

import jax.numpy as jnp
import pytest
import torch

from interop.bridges.torch.private import nonstrict_trace
from tests.hidden_names import NEEDED_BY
from tests.isolation import ROOT, run_python

pytestmark = pytest.mark.base_only

SET_ASIDE = {
    "tensor/exchange/frameworks/jax/private.py",
    "tensor/exchange/frameworks/torch/private.py",
    "autodiff/compilation/jax_internals.py",
    "interop/bridges/core/torch_attributes.py",
    "interop/bridges/jax/private.py",
    "interop/bridges/torch/private.py",
    "interop/modules/translate/private.py",
}
# These only recognise a module or an attribute by its name, in code that must work without importing the framework.
RECOGNISED_BY_NAME = {
    "autodiff/guards/lookup.py": {"_parameters", "_buffers"},
    "autodiff/guards/object_walk.py": {"_forward_pre_hooks", "_forward_hooks", "torch._ops"},
    "interop/bridges/wrappers.py": {"torch._dynamo"},
    "tensor/engine/producer.py": {"jax._src.dlpack"},
    "tensor/nests/containers.py": {"torch.utils._pytree"},
}
# The names in those modules that `hidden_names.py` cannot hide.
NOT_HIDDEN = {
    # Attributes of autograd's nodes, whose classes torch makes in C++. The imports check them like the others.
    *("_backward_cls", "_forward_cls", "_input_metadata", "_raw_saved_", "_raw_saved_result", "_sequence_nr"),
    *("_is_param", "_line_info", "_should_skip_dynamo", "_aval"),  # we define them, for the framework to read
    *("_flat_weights", "_flat_weight_refs", "_forward_hooks", "_forward_pre_hooks", "_backward_pre_hooks"),  # ignored
    *("_share_fd_cpu_", "_share_filename_cpu_", "_swap_data_ptr_"),  # the oldest torch lacks the last
    *("_ZN3c109alloc_cpuEm", "_ZN3c108free_cpuEPv"),  # C++ symbols, which the same check as `_lazy_clone` looks up
    *("_dynamo", "_tensorferry_holders", "_global_", "_hooks"),  # a package, a name of ours, and parts of names
}
PRIVATE_PATH = re.compile(r"(torch|jax|jaxlib|jnp)(\.\w+)*\._(?!_)[\w.]*")
OBJECTS = (torch.ones(1), torch.ones(1).untyped_storage(), torch.nn.Module(), jnp.ones(1), torch.autograd.forward_ad)
PRIVATE_ATTRIBUTES = {name for each in OBJECTS for name in dir(each) if re.fullmatch("_[a-z]\\w+", name)}


def private_names(nodes, own_attributes=frozenset()):
    names = set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.alias):
            names.add(node.name)
        elif isinstance(node, ast.Attribute):
            names |= {ast.unparse(node), node.attr}
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
    return {name for name in names if PRIVATE_PATH.fullmatch(name) or name in PRIVATE_ATTRIBUTES - own_attributes}


def defined_attributes(nodes):
    """What our own classes call their attributes and methods, which may happen to be one of torch's names too."""
    assigned = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    fields = [node.target for node in nodes if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)]
    methods = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return (
        {node.attr for node in assigned if ast.unparse(node.value) == "self"} | {node.id for node in fields} | methods
    )


def test_no_other_module_uses_a_private_name():
    files = [file for package in ("tensor", "autodiff", "interop") for file in (ROOT / package).rglob("*.py")]
    nodes = {file.relative_to(ROOT).as_posix(): list(ast.walk(ast.parse(file.read_text()))) for file in files}
    own = frozenset().union(*map(defined_attributes, nodes.values()))
    found = {name: private_names(each, own) for name, each in nodes.items() if name not in SET_ASIDE}
    assert {name: names for name, names in found.items() if names} == RECOGNISED_BY_NAME


@pytest.mark.parametrize(
    "line",
    [
        "import torch._dynamo",
        "from jax._src import core",
        "from torch import _C",
        "torch._lazy_clone(x)",
        "x._is_zerotensor()",
        "getattr(x, '_cdata')",
        "importlib.import_module('jaxlib._jax')",
    ],
)
def test_each_spelling_is_found(line):
    assert private_names(ast.walk(ast.parse(line)))


def test_each_name_that_is_set_aside_is_hidden_in_turn():
    nodes = [node for file in SET_ASIDE for node in ast.walk(ast.parse((ROOT / file).read_text()))]
    paths = [node.attr for node in nodes if isinstance(node, ast.Attribute)]
    paths += [node.name for node in nodes if isinstance(node, ast.alias)]
    paths += [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    used = {part for path in paths for part in path.split(".") if re.fullmatch(r"_[a-zA-Z]\w*", part)}
    assert used - {part for path in NEEDED_BY for part in path.split(".")} <= NOT_HIDDEN


def test_a_missing_name_stops_only_the_features_that_need_it():
    finished = run_python("-m", "tests.hidden_names")
    assert finished.returncode == 0, finished.stderr
    failures = dict(map(json.loads, finished.stdout.splitlines()))
    assert failures.keys() == NEEDED_BY.keys()
    for path, features in NEEDED_BY.items():
        said = {name: error.partition(" that ")[0] for name, error in failures[path].items()}
        assert said == {name: f"ImportError: {name} needs a private name" for name in features}, (path, failures[path])


def test_torch_compile_says_what_it_lacks(monkeypatch):
    monkeypatch.delattr(torch.compiler, "nonstrict_trace", raising=False)
    monkeypatch.delattr("torch._dynamo.nonstrict_trace", raising=False)
    with pytest.raises(ImportError, match=r"under torch\.compile needs a private name .*nonstrict_trace"):
        nonstrict_trace(print)
