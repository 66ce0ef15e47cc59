import ctypes
import dataclasses
import pickle
import threading
import time

import jax
import numpy as np
import pytest

from interop.testing import Recipe, Result, Row, check_consumer, check_producer, worker
from tests.isolation import run_isolated, run_python


def refuse(*arguments, **keywords):
    raise BufferError("not today")


def test_a_crash_is_shrunk_and_the_other_rules_still_run():
    def make(array):
        if array.size >= 5:
            ctypes.string_at(1)
        return array

    result = check_producer(make, only=["values", "stream"])
    assert [(row.fault, row.detail) for row in result] == [("crash", "crashed with SIGSEGV"), (None, "")]
    assert 5 <= result["values"].example.build().size <= 8


def test_a_hang_fails_its_rule_alone():
    def from_dlpack(producer, copy=None):
        time.sleep(1000 if copy else 0)
        return np.from_dlpack(producer)

    result = check_consumer(from_dlpack, only=["copy_true", "stream"], timeout=0.5)
    assert [(row.fault, row.detail) for row in result] == [("hang", "hung for 0.5 seconds"), (None, "")]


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


def numpy_s_own(producer, **options):
    """NumPy's import, which before 2.5 raises RuntimeError where BufferError is due."""
    try:
        return np.from_dlpack(producer, **options)
    except RuntimeError as error:
        raise BufferError(error) from None


@pytest.mark.parametrize(
    ("error", "values", "copy_true"),
    [(BufferError, "passed", "passed"), (ValueError, "failed", "passed"), (NameError, "failed", "failed")],
)
def test_only_a_buffer_error_is_a_refusal_and_one_wrong_type_fails_one_rule(error, values, copy_true):
    def from_dlpack(producer, **options):
        if np.from_dlpack(producer).ndim == 0:
            raise error("no scalars")
        return np.from_dlpack(producer, **options)

    result = check_consumer(from_dlpack, only=["values", "copy_true"], isolate=False, max_examples=0)
    assert [row.status for row in result] == [values, copy_true]
    assert result["values"].fault == (None if result else "wrong exception")
    if copy_true == "passed":
        assert result["copy_true"].skips == ((Recipe(shape=()), f"{error.__name__}: no scalars"),)
        assert f"inputs skipped: {error.__name__}: no scalars" in str(result)
        assert f"skipped:   1 like Recipe(shape=()): {error.__name__}" in result["copy_true"].explain()


def test_a_refusal_by_make_is_no_refusal_of_a_device():
    def make(array):
        raise BufferError("no arrays")

    assert check_producer(make, only="foreign_device", isolate=False)["foreign_device"].status == "not supported"


def test_a_wrong_exception_for_copy_false_is_no_wrong_result_of_the_default():
    def from_dlpack(producer, copy=None):
        if copy is False:
            raise RuntimeError("it always copies")
        return np.from_dlpack(producer).copy()

    result = check_consumer(from_dlpack, only=["copy_false", "copy_none"], isolate=False)
    assert [row.fault or row.status for row in result] == ["wrong exception", "not supported"]


def test_a_bug_in_make_is_no_refusal():
    row = check_producer(lambda array: array if array.ndim else array.missing, only="values", isolate=False)["values"]
    assert (row.fault, row.example) == ("wrong exception", Recipe(shape=()))


@pytest.mark.parametrize(("keyword", "status"), [("copy", "not supported"), ("oder", "failed")])
def test_a_type_error_declines_only_the_keyword_that_was_passed(keyword, status):
    def from_dlpack(producer, copy=None):
        return (lambda x: x)(np.from_dlpack(producer), **({keyword: True} if copy else {}))

    assert check_consumer(from_dlpack, only="copy_true", isolate=False)["copy_true"].status == status


@pytest.mark.parametrize("is_wrong", [lambda a: a.size > 5000, lambda a: a.nbytes > 2**20, lambda a: a.ndim > 16])
def test_a_wrong_result_on_big_arrays_is_found_behind_a_wrong_exception(is_wrong):
    def from_dlpack(producer):
        array = np.from_dlpack(producer)
        return array[::-1] if len(array) and is_wrong(array) else array  # `len` raises at rank 0

    options = {"only": "values", "isolate": False, "max_examples": 0}
    result = check_consumer(from_dlpack, expected_failures={"values": "wrong exception"}, **options)
    assert (result["values"].status, result["values"].fault) == ("failed", "wrong result")
    assert is_wrong(result["values"].example.build())


def test_expected_failures_and_the_strict_mode():
    def verdicts(**options):
        rules = ["stream", "copy_true", "subbyte"]
        result = check_consumer(lambda x, copy=None: numpy_s_own(x), only=rules, isolate=False, **options)
        return result.passed, [row.fault if row.status == "failed" else row.status for row in result]

    assert verdicts() == (False, ["passed", "wrong result", "not supported"])
    known = ["passed", "expected failure", "not supported"]
    assert verdicts(expected_failures=["copy_true", "stream"]) == (True, known)
    assert verdicts(expected_failures={"copy_true": "crash"})[0] is False
    assert verdicts(expected_failures="copy_true", strict=True) == (False, known)
    everything = {"stream": "crash", "copy_true": "wrong result", "subbyte": "not supported"}
    assert verdicts(expected_failures=everything, strict=True) == (False, ["unexpected pass", known[1], known[1]])
    assert verdicts(expected_failures=["copy_true", "subbyte"], strict=True)[0] is True


@pytest.mark.base_only
def test_a_compiled_function_that_cannot_be_pickled_is_checked():
    mx = pytest.importorskip("mlx.core")
    assert check_consumer(mx.from_dlpack, only="stream")["stream"].status == "passed"


@pytest.mark.base_only
def test_a_compiled_static_method_that_cannot_be_pickled_is_sent():
    method = jax.tree_util.PyTreeDef.deserialize_using_proto
    with pytest.raises(TypeError):
        pickle.dumps(method)
    assert pickle.loads(worker._pickled(method)) is method


def test_a_producer_with_only_legacy_capsules_passes_that_rule():
    class Old:
        def __init__(self, array):
            self.__dlpack__ = lambda stream=None: array.__dlpack__()

    result = check_producer(Old, only=["legacy_capsule", "max_version"], isolate=False, max_examples=0)
    assert [row.status for row in result] == ["passed", "not supported"]


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="takes a Recipe, not an instance of ndarray"):
        check_producer(np.asarray, example=np.ones(2))
    with pytest.raises(ValueError, match="has 'speed', which is none of the consumer rules"):
        check_consumer(np.from_dlpack, expected_failures=["speed"])
    with pytest.raises(ValueError, match=r"one of .*'crash'.* not to 'see the tracker'"):
        check_consumer(np.from_dlpack, expected_failures={"dtype": "see the tracker"})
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
    failure = Row("dtype", "Keep the dtype.", "failed", "bad\x1b[2J", Recipe(), "check(...)", 1, fault="crash")
    result = Result("producer", (Row("values", "Keep the values.", "passed", inputs=9, skipped=2), failure))
    assert str(result).splitlines() == [
        "DLPack producer: 1 failed, 1 passed",
        "",
        "  values  passed  2 of 9 inputs skipped",
        r"  dtype   FAILED  crash: bad\x1b[2J",
        "",
        "dtype failed",
        "  requires:  Keep the dtype.",
        r"  found:     crash: bad\x1b[2J",
        "  reproduce: check(...)",
    ]
    assert dataclasses.asdict(result)["rows"][1]["example"]["dtype"] == "float32"


def test_one_line_gives_a_pytest_test_for_each_rule(tmp_path):
    (tmp_path / "test_library.py").write_text(
        "import numpy as np\n"
        "from interop.testing import consumer_tests\n"
        "def from_dlpack(producer, copy=None): return np.from_dlpack(producer)\n"
        "rules = ['stream', 'copy_true']\n"
        "test_consumer = consumer_tests(from_dlpack, only=rules, max_examples=0)\n"
        "test_old = consumer_tests(lambda x: np.from_dlpack(x), only='copy_false', isolate=False)\n"
        "test_known = consumer_tests(from_dlpack, only=rules[1], expected_failures=rules[1], isolate=False)\n"
    )
    output = run_python("-m", "pytest", "-q", "--import-mode=importlib", str(tmp_path)).stdout
    assert "1 failed, 1 passed, 1 skipped, 1 xfailed" in output
    assert "test_consumer[copy_true]" in output
    assert "reproduce: check_consumer(from_dlpack, only='copy_true', example=Recipe())" in output


def test_a_timeout_that_would_call_everything_a_hang_is_refused():
    with pytest.raises(ValueError, match="timeout must be positive"):
        check_consumer(np.from_dlpack, timeout=-1)
