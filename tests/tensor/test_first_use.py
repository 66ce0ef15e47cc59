"""The ops are imported late, and each way in must bring them."""

import pickle

import pytest

import tensor as xp
from tests.isolation import run_isolated


def test_conversions_leave_the_ops_unimported():
    program = (
        "import sys, numpy, interop; interop.to_numpy([numpy.ones(2)], copy=True); print('tensor.ops' in sys.modules)"
    )
    assert run_isolated(program).split() == ["False"]


@pytest.mark.parametrize(
    "program",
    [
        "import interop; x = interop.to_tensor(numpy.ones(2)); print((numpy.ones(2) + x).sum().item())",
        "import pickle; print(pickle.loads(PICKLED).sum().item())",
        "import tensor; print(tensor.linalg.det(numpy.eye(1) * 4).item())",
        "from tensor import *; print(sum(ones(4)).item())",
        "import tensor; print(tensor.special.expit(numpy.zeros(1)).item() * 8)",
        "import tensor; print(tensor.random.uniform(tensor.random.key(0), low=4, high=4).item())",
        "from tensor.nn import relu; print((relu(numpy.ones(1)) * 4).item())",
        "from tensor.dlpack import describe; print(describe(numpy.ones(4)).shape[0] * 1.0)",
        "import tensor; print(4.0 * ('sin' in dir(tensor) and not hasattr(tensor, 'sine')))",
        "import autodiff; print(autodiff.grad(lambda x: x * x)(2.0).item())",
    ],
)
def test_any_first_use_works(program):
    assert float(run_isolated(f"import numpy; PICKLED = {pickle.dumps(xp.ones(4))!r}; {program}")) == pytest.approx(4)
