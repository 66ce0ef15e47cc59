import ctypes
import dataclasses
import threading
import time

import jax
import numpy as np
import pytest

from interop.testing import Recipe, Result, Row, check_consumer, check_producer
from tests.isolation import run_isolated, run_python


def refuse(*arguments, **keywords):
    raise BufferError("not today")


def test_a_crash_is_shrunk_and_the_other_rules_still_run():
    def make(array):
        if array.size >= 5:
            ctypes.string_at(1)
        return array

    result = check_producer(make, only=["values", "stream"])
    assert [(row.status, row.detail) for row in result] == [("failed", "crashed with SIGSEGV"), ("passed", "")]
    assert 5 <= result["values"].example.build().size <= 8


def test_a_hang_fails_its_rule_alone():
    def from_dlpack(producer, copy=None):
        time.sleep(1000 if copy else 0)
        return np.from_dlpack(producer)

    result = check_consumer(from_dlpack, only=["copy_true", "stream"], timeout=0.5)
    assert [(row.status, row.detail) for row in result] == [("failed", "hung for 0.5 seconds"), ("passed", "")]


def test_a_slow_import_is_no_hang(tmp_path, monkeypatch):
    (tmp_path / "slow_backend.py").write_text("import time; time.sleep(0.8)")
    monkeypatch.syspath_prepend(tmp_path)

    def from_dlpack(producer, copy=None):
        if copy:
            __import__("slow_backend")
        return np.from_dlpack(producer, copy=copy)

    assert check_consumer(from_dlpack, only="copy_true", timeout=0.5, max_examples=0)["copy_true"].status == "passed"


def test_a_failure_has_the_smallest_input_and_a_line_that_reproduces_it():
    def make(array):
        return array[::-1] if array.shape[:1] == (3,) else array

    row = check_producer(make, only="values", isolate=False, max_examples=200)["values"]
    assert row.example == Recipe(shape=(3,))
    again = eval(row.reproduce, {"check_producer": check_producer, "Recipe": Recipe, "make": make})["values"]
    assert (again.status, again.detail, again.inputs) == ("failed", row.detail, 1)


def test_a_class_defined_in_the_main_module_is_checked():
    program = """
        from interop.testing import check_producer

        class Wrapper:
            def __init__(self, array):
                self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: (2, 0)

        print([row.status for row in check_producer(Wrapper, only=["stream", "device"])])
    """
    assert run_isolated(program) == "['passed', 'failed']"


def test_the_worker_has_the_callers_x64_setting():
    with jax.enable_x64(True):
        result = check_consumer(jax.numpy.from_dlpack, only="dtype", example=Recipe("float64"))
    assert result["dtype"].status == "passed"


def test_a_library_with_one_dtype_and_one_rank_is_checked_on_those():
    def make(array):
        if array.ndim != 1:
            raise ValueError("only vectors")
        return array if array.dtype == np.int16 else np.zeros(array.shape, np.int16)

    result = check_producer(make, only=["values", "copy_true"], isolate=False)
    assert [row.status for row in result] == ["passed", "passed"]
    assert 0 < result["values"].skipped < result["values"].inputs


def test_declining_a_feature_is_no_failure():
    def from_dlpack(producer, copy=None):
        return refuse() if copy else np.from_dlpack(producer)

    result = check_consumer(from_dlpack, only="copy_true", isolate=False)
    assert result.passed
    assert (result["copy_true"].status, result["copy_true"].detail) == ("not supported", "BufferError: not today")


@pytest.mark.parametrize("check", [check_producer, check_consumer])
def test_a_library_that_declines_everything_does_not_pass(check):
    result = check(refuse, isolate=False)
    assert not result
    assert "no array could be exchanged" in result["values"].detail


def test_bad_arguments_are_named():
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be sent.*isolate=False"):
        check_producer(lambda array: lock and array)
    with pytest.raises(TypeError, match="make must be a function, not an instance of ndarray"):
        check_producer(np.ones(2))
    with pytest.raises(ValueError, match="some of the consumer rules: values, strides"):
        check_consumer(np.from_dlpack, only="speed")


def test_a_function_that_the_worker_cannot_load_is_an_error():
    class Unloadable:
        __call__ = refuse

        def __reduce__(self):
            return __import__, ("no_such_library",)

    with pytest.raises(RuntimeError, match="No module named 'no_such_library'"):
        check_producer(Unloadable())


def test_the_text_shows_each_rule_and_keeps_a_librarys_message_inert():
    failure = Row("dtype", "Keep the dtype.", "failed", "bad\x1b[2J", Recipe(), "check(...)", 1)
    result = Result("producer", (Row("values", "Keep the values.", "passed", inputs=9, skipped=2), failure))
    assert str(result).splitlines() == [
        "DLPack producer: 1 failed, 1 passed",
        "",
        "  values  passed  2 of 9 inputs skipped",
        r"  dtype   FAILED  bad\x1b[2J",
        "",
        "dtype failed",
        "  requires:  Keep the dtype.",
        r"  found:     bad\x1b[2J",
        "  reproduce: check(...)",
    ]
    assert dataclasses.asdict(result)["rows"][1]["example"]["dtype"] == "float32"


def test_one_line_gives_a_pytest_test_for_each_rule(tmp_path):
    (tmp_path / "test_library.py").write_text(
        "import numpy as np\n"
        "from interop.testing import consumer_tests\n"
        "def from_dlpack(producer, copy=None): return np.from_dlpack(producer)\n"
        "test_consumer = consumer_tests(from_dlpack, only=['stream', 'copy_true', 'subbyte'], max_examples=0)\n"
    )
    output = run_python("-m", "pytest", "-q", "--import-mode=importlib", str(tmp_path)).stdout
    assert "1 failed, 1 passed, 1 skipped" in output
    assert "test_consumer[copy_true]" in output
    assert "reproduce: check_consumer(from_dlpack, only='copy_true', example=Recipe())" in output
