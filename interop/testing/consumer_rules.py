"""What DLPack and the array API require of `from_dlpack`."""

import contextlib
import gc
import time
from typing import Any

from interop.testing import abi
from interop.testing.assertions import address_of, assert_same_bits, is_read_only_buffer
from interop.testing.descriptors import RawConsumer, export, read_capsule
from interop.testing.raw_producer import RawProducer
from interop.testing.recipe import SHAPE_LAYOUTS, Recipe
from interop.testing.rules import (
    RARE_DEVICE,
    SUBBYTE_DTYPES,
    WHOLE_BYTE_DTYPES,
    NotSupported,
    RuleBook,
    Subject,
    WrongException,
    describe_error,
    optional,
    prerequisite,
    raised_by,
    require,
    require_refusal,
    required,
)

RULES = RuleBook()
_ADDRESS_LAYOUTS = ("contiguous", "0-d", "transposed", "stepped", "offset")
_ILLEGAL_DTYPES = ((17, 8, 1), (15, 8, 1), (99, 32, 1))


class _Scripted(RawProducer):
    """Answers every request with the given capsule or exception."""

    def __init__(self, recipe: Recipe, answer: Any) -> None:
        super().__init__(recipe.descriptor())
        self.answer = answer

    def __dlpack__(self, **request: Any) -> Any:
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


def _acceptable(from_dlpack: Subject, recipe: Recipe) -> RawProducer:
    """A producer whose twin the consumer has accepted, and whose `requests` begin with those made of that twin."""
    twin, producer = RawProducer(recipe.descriptor()), RawProducer(recipe.descriptor())
    prerequisite(from_dlpack, twin)
    producer.requests += twin.requests
    return producer


def _require_values_with(from_dlpack: Subject, recipe: Recipe, **fields: Any) -> None:
    """A consumer that takes the plain descriptor must read it the same with these fields, or raise `BufferError`."""
    plain = _acceptable(from_dlpack, recipe).descriptor
    assert_same_bits(optional(from_dlpack, RawProducer(plain, **fields)), recipe.build())


def _asks_for_version(from_dlpack: Subject, recipe: Recipe) -> Any:
    return _acceptable(from_dlpack, recipe).requests[0].get("max_version")


def _require_versioned(from_dlpack: Subject, recipe: Recipe) -> None:
    if _asks_for_version(from_dlpack, recipe) is None:
        raise NotSupported("it asks only for legacy capsules")


def _require_released_once(from_dlpack: Subject, recipe: Recipe, producer: RawProducer) -> None:
    # Some libraries release on a thread of their own, or at their next call.
    for pause in (0, 0.01, 0.1):
        if all(export.deleter_calls for export in producer.exports):
            break
        gc.collect()
        raised_by(from_dlpack, RawProducer(recipe.descriptor()))
        time.sleep(pause)
    for handed_out in producer.exports:
        require(handed_out.deleter_calls == 1, f"the deleter was called {handed_out.deleter_calls} times")


@RULES.add(layouts=[*SHAPE_LAYOUTS, "transposed", "offset", "unaligned"], any_size=True)
def values(from_dlpack: Subject, recipe: Recipe) -> None:
    """The result has the producer's elements, in order and bit for bit."""
    assert_same_bits(optional(from_dlpack, RawProducer(recipe.descriptor())), recipe.build())


@RULES.add(layouts=["stepped", "sliced", "broadcast", "reversed"], any_size=True)
def strides(from_dlpack: Subject, recipe: Recipe) -> None:
    """Strides that leave gaps, are zero or are negative are followed, or refused with `BufferError`."""
    values(from_dlpack, recipe)


@RULES.add(dtypes=WHOLE_BYTE_DTYPES)
def dtype(from_dlpack: Subject, recipe: Recipe) -> None:
    """Each dtype arrives as itself, or is refused with `BufferError`."""
    values(from_dlpack, recipe)


@RULES.add(dtypes=SUBBYTE_DTYPES)
def subbyte(from_dlpack: Subject, recipe: Recipe) -> None:
    """Elements of under 8 bits are read as packed, low bits first, unless `IS_SUBBYTE_TYPE_PADDED` is set."""
    padded, refusals = recipe.descriptor(), []
    for descriptor in (padded.packed(), padded):
        try:
            assert_same_bits(optional(from_dlpack, RawProducer(descriptor)), recipe.build())
        except (NotSupported, WrongException) as refusal:  # the other form may still be misread, which is worse
            refusals.append(refusal)
    wrong = [refusal for refusal in refusals if isinstance(refusal, WrongException)]
    if wrong or len(refusals) == 2:
        raise (wrong or refusals)[0]


@RULES.add()
def illegal_dtype(from_dlpack: Subject, recipe: Recipe) -> None:
    """A float4 or float6 code with another width, or an unknown code, is refused."""
    plain = _acceptable(from_dlpack, recipe).descriptor
    for numbers in _ILLEGAL_DTYPES:
        refusal = raised_by(from_dlpack, RawProducer(plain, dtype=numbers, data=bytes(1024)))
        require_refusal(refusal, f"it accepted (code, bits, lanes) = {numbers}")


@RULES.add(layouts=["contiguous", "0-d", "transposed"])
def byte_offset(from_dlpack: Subject, recipe: Recipe) -> None:
    """The first element is `byte_offset` bytes after the data pointer."""
    plain, offset = recipe.descriptor(), 256
    assert isinstance(plain.data, bytes)
    _require_values_with(from_dlpack, recipe, data=bytes(offset) + plain.data, byte_offset=offset)


@RULES.add(layouts=SHAPE_LAYOUTS)
def null_strides(from_dlpack: Subject, recipe: Recipe) -> None:
    """Before DLPack 1.2, null strides mean C order."""
    _require_values_with(from_dlpack, recipe, strides=None, version=(1, 0))


@RULES.add(layouts=["0-d", "empty"])
def null_pointers(from_dlpack: Subject, recipe: Recipe) -> None:
    """Shape and strides may be null at rank 0, and the data pointer when there are no elements."""
    fields: dict[str, Any] = {"data": 0} if recipe.shape else {"shape": None, "strides": None}
    _require_values_with(from_dlpack, recipe, **fields)


@RULES.add()
def null_deleter(from_dlpack: Subject, recipe: Recipe) -> None:
    """The deleter may be null."""
    _require_values_with(from_dlpack, recipe, has_deleter=False)
    gc.collect(1)


@RULES.add()
def device(from_dlpack: Subject, recipe: Recipe) -> None:
    """Without `device=`, the result is on the producer's device."""
    result = prerequisite(from_dlpack, RawProducer(recipe.descriptor()))
    if not hasattr(result, "__dlpack_device__"):
        raise NotSupported("the result has no __dlpack_device__")
    found = required(result.__dlpack_device__)
    require(getattr(found[0], "value", found[0]) == abi.CPU[0], f"CPU memory came back on device {found}")


@RULES.add()
def foreign_device(from_dlpack: Subject, recipe: Recipe) -> None:
    """Memory on a device that the consumer lacks raises `BufferError`, and is never taken for CPU memory."""
    plain = _acceptable(from_dlpack, recipe).descriptor
    try:
        result = optional(from_dlpack, RawProducer(plain, device=RARE_DEVICE))
    except NotSupported:
        return
    found = result.__dlpack_device__()
    require(tuple(found) == RARE_DEVICE, f"memory on device {RARE_DEVICE} came back on {found}")


@RULES.add()
def stream(from_dlpack: Subject, recipe: Recipe) -> None:
    """A CPU producer is given no stream but None."""
    for request in _acceptable(from_dlpack, recipe).requests:
        require(request.get("stream") is None, f"it passed stream={request.get('stream')!r}")


@RULES.add()
def max_version(from_dlpack: Subject, recipe: Recipe) -> None:
    """`max_version` is a tuple of two integers, and a legacy capsule in reply is still read as one."""
    _require_versioned(from_dlpack, recipe)
    asked = _asks_for_version(from_dlpack, recipe)
    is_pair = isinstance(asked, tuple) and len(asked) == 2 and all(isinstance(part, int) for part in asked)
    require(is_pair, f"it passed max_version={asked!r}")
    _require_values_with(from_dlpack, recipe, version=None)


@RULES.add()
def old_producer(from_dlpack: Subject, recipe: Recipe) -> None:
    """A producer that raises `TypeError` for the newer keywords is asked again without them."""
    _require_values_with(from_dlpack, recipe, keywords=["stream"])


@RULES.add()
def newer_minor(from_dlpack: Subject, recipe: Recipe) -> None:
    """A newer minor version has the same layout, and can be read."""
    _require_versioned(from_dlpack, recipe)
    _require_values_with(from_dlpack, recipe, version=(1, 99))


@RULES.add()
def newer_major(from_dlpack: Subject, recipe: Recipe) -> None:
    """A struct of another major version is refused, and its deleter is called."""
    _require_versioned(from_dlpack, recipe)
    producer = RawProducer(recipe.descriptor(), version=(2, 0))
    require_refusal(raised_by(from_dlpack, producer), "it accepted a struct of version 2.0")
    _require_released_once(from_dlpack, recipe, producer)


@RULES.add(layouts=_ADDRESS_LAYOUTS, any_size=True)
def copy_true(from_dlpack: Subject, recipe: Recipe) -> None:
    """`copy=True` gives the values in new memory, which a later write to the source does not reach."""
    producer = _acceptable(from_dlpack, recipe)
    result = optional(from_dlpack, producer, copy=True)
    require(address_of(result) != producer.address, "the copy has the source's address")
    assert producer.memory is not None
    producer.memory[:] = ~producer.memory
    assert_same_bits(result, recipe.build())


@RULES.add(layouts=_ADDRESS_LAYOUTS, any_size=True)
def copy_false(from_dlpack: Subject, recipe: Recipe) -> None:
    """`copy=False` shares the memory, or raises `BufferError` or `ValueError`."""
    producer = _acceptable(from_dlpack, recipe)
    try:
        result = optional(from_dlpack, producer, copy=False)
    except WrongException as wrong:
        if isinstance(wrong.__cause__, ValueError):
            raise NotSupported(describe_error(wrong.__cause__)) from wrong
        raise
    require(address_of(result) == producer.address, "it copied")


@RULES.add(layouts=_ADDRESS_LAYOUTS, any_size=True)
def copy_none(from_dlpack: Subject, recipe: Recipe) -> None:
    """By default the memory is shared wherever `copy=False` can share it."""
    producer = RawProducer(recipe.descriptor())
    if address_of(prerequisite(from_dlpack, producer)) != producer.address:
        with contextlib.suppress(NotSupported, WrongException):  # `copy_false` judges the exception
            can_share = address_of(optional(from_dlpack, producer, copy=False)) == producer.address
            require(not can_share, "it copied memory that it shares with copy=False")
        raise NotSupported("it copies")


@RULES.add()
def read_only_flag(from_dlpack: Subject, recipe: Recipe) -> None:
    """Memory flagged `READ_ONLY` is not written to, and stays read-only or is copied. Ignoring the flag is allowed."""
    _require_versioned(from_dlpack, recipe)
    producer = RawProducer(recipe.descriptor(), flags=abi.READ_ONLY)
    result = optional(from_dlpack, producer)
    assert producer.memory is not None
    require(producer.memory.tobytes() == producer.descriptor.data, "it wrote to the memory")
    assert_same_bits(result, recipe.build())
    if address_of(result) != producer.address or is_read_only_buffer(result):
        return
    if not hasattr(result, "__dlpack__") or not read_capsule(optional(export, result)).flags & abi.READ_ONLY:
        raise NotSupported("it ignores the flag")


@RULES.add(layouts=_ADDRESS_LAYOUTS, any_size=True)
def lifetime(from_dlpack: Subject, recipe: Recipe) -> None:
    """The deleter is not called while the result still uses the memory."""
    producer = RawProducer(recipe.descriptor())
    result = prerequisite(from_dlpack, producer)
    gc.collect(1)
    is_held = not all(export.deleter_calls for export in producer.exports)
    require(is_held or address_of(result) != producer.address, "the deleter was called, and the result is a view")


@RULES.add(layouts=[*SHAPE_LAYOUTS, "transposed"])
def deleter_once(from_dlpack: Subject, recipe: Recipe) -> None:
    """The deleter is called exactly once, by the time that the result is gone."""
    _acceptable(from_dlpack, recipe)
    for version in (abi.VERSION, None):
        producer = RawProducer(recipe.descriptor(), version=version)
        raised_by(from_dlpack, producer)
        _require_released_once(from_dlpack, recipe, producer)


@RULES.add()
def deleter_on_refusal(from_dlpack: Subject, recipe: Recipe) -> None:
    """A tensor that is refused is still released exactly once."""
    producer = RawProducer(_acceptable(from_dlpack, recipe).descriptor, dtype=_ILLEGAL_DTYPES[-1], data=bytes(1024))
    if raised_by(from_dlpack, producer) is None:
        raise NotSupported("it refuses no dtype")
    _require_released_once(from_dlpack, recipe, producer)


def _capsule_for(from_dlpack: Subject, recipe: Recipe) -> Any:
    return RawProducer(recipe.descriptor()).__dlpack__(max_version=_asks_for_version(from_dlpack, recipe))


@RULES.add()
def capsule_renamed(from_dlpack: Subject, recipe: Recipe) -> None:
    """The consumer takes ownership by putting `used_` before the capsule's name."""
    capsule = _capsule_for(from_dlpack, recipe)
    expected = b"used_" + abi.capsule_name(capsule)
    prerequisite(from_dlpack, _Scripted(recipe, capsule))
    require(abi.capsule_name(capsule) == expected, f"the capsule is left with the name {abi.capsule_name(capsule)!r}")


@RULES.add()
def used_capsule(from_dlpack: Subject, recipe: Recipe) -> None:
    """A capsule is consumed once: one that is already marked as used is refused."""
    capsule = _capsule_for(from_dlpack, recipe)
    taken = RawConsumer(capsule)
    require_refusal(raised_by(from_dlpack, _Scripted(recipe, capsule)), "it accepted a used capsule")
    taken.release()


@RULES.add()
def producer_errors(from_dlpack: Subject, recipe: Recipe) -> None:
    """An exception from `__dlpack__` reaches the caller: `BufferError` and `MemoryError` as such, others at least as
    the cause of what is raised."""
    for error in (BufferError("cannot be exported"), MemoryError("out of memory"), OSError("unreadable")):
        raised = raised_by(from_dlpack, _Scripted(recipe, error))
        if raised is None:
            raise AssertionError(f"the producer's {type(error).__name__} became a result")
        if not isinstance(raised, type(error)) and not (isinstance(error, OSError) and raised.__cause__ is error):
            raise WrongException(f"the producer's {type(error).__name__} became {describe_error(raised)}")


@RULES.add()
def not_a_producer(from_dlpack: Subject, recipe: Recipe) -> None:
    """An object without `__dlpack__` raises `AttributeError`."""
    raised = raised_by(from_dlpack, object())
    if raised is None:
        raise AssertionError("it returned")
    if not isinstance(raised, AttributeError):
        raise WrongException(f"raised {describe_error(raised)}")
