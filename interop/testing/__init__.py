"""A test kit for any library that speaks DLPack. It needs the `testing` extra."""

from typing import TYPE_CHECKING

from tensor.core import extras

if not extras.is_installed("testing"):
    extras.require("testing")

from interop.testing.abi import IS_COPIED, IS_SUBBYTE_TYPE_PADDED, READ_ONLY, STANDARD_DTYPES
from interop.testing.assertions import (
    address_of,
    assert_same_bits,
    assert_separate_memory,
    assert_shares_memory,
    values_of,
)
from interop.testing.check import RULES, check_consumer, check_producer, consumer_tests, producer_tests
from interop.testing.descriptors import Descriptor, RawConsumer, read_capsule
from interop.testing.equivalence import assert_close, assert_equivalent
from interop.testing.raw_producer import RawProducer
from interop.testing.recipe import FRAMEWORKS, LAYOUTS, Recipe, dtype_names, layout_names
from interop.testing.result import Result, Row

if TYPE_CHECKING:
    from interop.testing.strategies import (
        FAULTS,
        arrays,
        bit_patterns,
        dtypes,
        illegal_descriptors,
        legal_descriptors,
        nests,
        recipes,
    )
else:

    def __getattr__(name: str) -> object:
        """The strategies, on first use. The process that runs a library under test has no use for hypothesis."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from interop.testing import strategies

        return getattr(strategies, name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "FAULTS",
    "FRAMEWORKS",
    "IS_COPIED",
    "IS_SUBBYTE_TYPE_PADDED",
    "LAYOUTS",
    "READ_ONLY",
    "RULES",
    "STANDARD_DTYPES",
    "Descriptor",
    "RawConsumer",
    "RawProducer",
    "Recipe",
    "Result",
    "Row",
    "address_of",
    "arrays",
    "assert_close",
    "assert_equivalent",
    "assert_same_bits",
    "assert_separate_memory",
    "assert_shares_memory",
    "bit_patterns",
    "check_consumer",
    "check_producer",
    "consumer_tests",
    "dtype_names",
    "dtypes",
    "illegal_descriptors",
    "layout_names",
    "legal_descriptors",
    "nests",
    "producer_tests",
    "read_capsule",
    "recipes",
    "values_of",
]
