"""The switch for the fast paths, and the check of the loops that they borrow."""

import numpy as np
import pytest

import tensor as xp
from benchmarks.bench_fast_paths import PROGRAMS
from tensor.engine.dispatch import Primitive
from tensor.engine.operators import all_primitives
from tensor.fastpaths import chains, table
from tensor.fastpaths.elementwise import Elementwise
from tests.isolation import run_isolated


@pytest.mark.parametrize(("setting", "expected"), [("0", "False 6.0"), ("1", "True 6.0")])
def test_one_variable_turns_them_all_off(setting, expected):
    program = """
        import autodiff
        from tensor.engine.operators import all_primitives
        print(any(each.fast_path for each in all_primitives().values()), autodiff.grad(lambda x: x * x)(3.0).item())
    """
    assert run_isolated(program, TENSORFERRY_FAST_PATHS=setting) == expected


def test_each_group_has_a_benchmark():
    assert PROGRAMS.keys() == table.GROUPS.keys()


def test_numpys_own_loops_pass_the_check():
    """Or the ops would quietly become slow."""
    program = """
        import numpy as np, tensor as xp, tensor.fastpaths.chains as chains
        verdicts, agrees = [], chains.agrees
        import tensor.fastpaths.elementwise as elementwise
        elementwise.agrees = lambda *arrays: verdicts.append(agrees(*arrays)) or verdicts[-1]
        from tensor.engine.operators import all_primitives
        for dtype in "bool int8 uint16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split():
            x = xp.ones((2, 2), dtype=dtype)
            for primitive in all_primitives().values():
                if primitive.fast_path and not primitive.parameter_names:
                    try:
                        primitive(*[x > 0 if name == "condition" else x for name in primitive.operand_names])
                    except (TypeError, ValueError, IndexError):
                        pass
        print(len(verdicts) > 300, all(verdicts))
    """
    assert run_isolated(program) == "True True"


def test_a_loop_that_differs_from_its_ufunc_is_not_used():
    def double(x):
        """The chain gets the loop of `square`, as if NumPy had published a wrong one."""
        return x + x if isinstance(x, np.ndarray) else np.square(x)

    primitive = Primitive("double", lambda xp, x: double(x))
    try:
        primitive.fast_path = Elementwise(double, 1)
        assert chains.compile_chain(double, [np.dtype(float)]) is not None
        assert primitive(xp.asarray([3.0, 5.0])).tolist() == [6, 10]
    finally:
        del all_primitives()["double"]
