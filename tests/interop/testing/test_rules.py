"""Each rule passes a library that keeps it, and fails the same library with that one fault."""

from functools import partial

import pytest

from interop.testing import RULES, check_consumer, check_producer
from tests.interop.testing import broken

pytestmark = pytest.mark.base_only

WRONG_EXCEPTIONS = {
    "producer": {"dl_device", "stream", "error_type"},
    "consumer": {"null_pointers", "old_producer", "newer_minor", "producer_errors", "not_a_producer"},
}
CRASHES = {"deleter_without_gil", "null_deleter"}
PRODUCER_FINDINGS = {
    "values": "elements differ",
    "dtype": "is (2, 16, 1), not (4, 16, 1)",
    "subbyte": "elements differ",
    "byte_order": "elements differ",
    "strides": "strides are null",
    "device": "returned (1, 1), but the capsule has (1, 0)",
    "dl_device": "raised NotImplementedError",
    "foreign_device": "returned a capsule on (1, 0)",
    "stream": "raised ValueError",
    "legacy_capsule": "a struct of version (1, 4)",
    "max_version": "version (2, 0)",
    "copy_true": "the array's own address",
    "copy_false": "different addresses",
    "copied_flag": "did not set IS_COPIED",
    "read_only_flag": "READ_ONLY is not set",
    "lifetime": "freed with the array",
    "deleter_frees": "exports of 1 MiB kept",
    "deleter_without_gil": "crashed with SIG",
    "unused_capsule": "exports of 1 MiB kept",
    "used_capsule": "destructor called the deleter",
    "fresh_capsule": "the same capsule",
    "error_type": "raised ValueError",
    "exchange_table": "is null",
}
CONSUMER_FINDINGS = {
    "values": "elements differ",
    "strides": "elements differ",
    "dtype": "float16, not bfloat16",
    "subbyte": "elements differ",
    "illegal_dtype": "accepted (code, bits, lanes) = (17, 8, 1)",
    "byte_offset": "elements differ",
    "null_strides": "elements differ",
    "null_pointers": "raised ValueError",
    "null_deleter": "crashed with SIGSEGV",
    "device": "came back on device (2, 0)",
    "foreign_device": "came back on (1, 0)",
    "stream": "stream=1",
    "max_version": "max_version=[1, 4]",
    "old_producer": "raised TypeError",
    "newer_minor": "raised RuntimeError",
    "newer_major": "accepted a struct of version 2.0",
    "copy_true": "the source's address",
    "copy_false": "it copied",
    "copy_none": "shares with copy=False",
    "read_only_flag": "wrote to the memory",
    "lifetime": "the result is a view",
    "deleter_once": "called 0 times",
    "deleter_on_refusal": "called 0 times",
    "capsule_renamed": "left with the name",
    "used_capsule": "accepted a used capsule",
    "producer_errors": "BufferError became RuntimeError",
    "not_a_producer": "raised TypeError",
}


def fault_of(role, rule):
    return "crash" if rule in CRASHES else "wrong exception" if rule in WRONG_EXCEPTIONS[role] else "wrong result"


def test_the_libraries_without_a_fault_pass():
    producer, consumer = check_producer(broken.make, max_examples=5), check_consumer(broken.from_dlpack, max_examples=5)
    assert [row.rule for row in (*producer, *consumer) if row.status != "passed"] == ["exchange_table"]
    assert producer.passed
    assert consumer.passed


@pytest.mark.parametrize("rule", RULES["producer"])
def test_a_broken_producer_fails(rule):
    isolate = rule in CRASHES or "MiB" in PRODUCER_FINDINGS[rule]  # only a new process has no freed memory to reuse
    result = check_producer(partial(broken.make, fault=rule), only=rule, isolate=isolate)
    assert not result.passed
    assert PRODUCER_FINDINGS[rule] in result[rule].detail
    assert result[rule].fault == fault_of("producer", rule)


def test_a_read_only_buffer_of_its_own_needs_the_flag_too():
    result = check_producer(lambda array: broken.ReadOnlyBuffer(array.tobytes()), only="read_only_flag", isolate=False)
    assert PRODUCER_FINDINGS["read_only_flag"] in result["read_only_flag"].detail


@pytest.mark.parametrize("rule", RULES["consumer"])
def test_a_broken_consumer_fails(rule):
    result = check_consumer(partial(broken.from_dlpack, fault=rule), only=rule, isolate=rule in CRASHES)
    assert not result.passed
    assert CONSUMER_FINDINGS[rule] in result[rule].detail
    assert result[rule].fault == fault_of("consumer", rule)
