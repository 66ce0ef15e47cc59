"""Turns any bytes into a descriptor, hands it to us, and judges the outcome with Python's unbounded integers.

The fuzzer and the seeded test both run `exercise`.
"""

import ctypes
import dataclasses
import math
from collections import Counter

import numpy as np

import interop
import tensor
from interop.testing import (
    READ_ONLY,
    Descriptor,
    RawProducer,
    abi,
    assert_same_bits,
    assert_separate_memory,
    read_capsule,
)
from interop.testing.descriptors import compact_strides
from interop.testing.raw_producer import Export

LEGAL_DTYPES = [*abi.DTYPE_NAMES, abi.FLOAT4_PAIR]
MAX_RANK = 64
MAX_BACKED = 4096  # smaller tensors get real memory, and their values are read
SURELY_ADDRESSABLE = 2**47  # between this and 2**63, a validator may decide either way
UNMAPPED = 2**56  # touching this address is a segfault
ImportManaged = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.py_object))
drop_reference = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_DecRef", ctypes.pythonapi))


class Choices:
    """Reads numbers off the input. Zeros, which also follow its end, choose what is plain and legal."""

    def __init__(self, data):
        self.stream = iter(data)

    def byte(self):
        return next(self.stream, 0)

    def pick(self, options):
        return options[self.byte() % len(options)]

    def rarely(self):
        return self.byte() >= 240

    def number(self, plain, bits=64):
        """Mostly `plain`; otherwise small, near a power of two, or anything that fits the signed width."""
        kind = self.byte()
        if kind < 200:
            return plain
        if kind < 224:
            value = self.byte() % 16 - 6
        elif kind < 246:
            value = self.pick((1, -1)) * 2 ** (self.byte() % bits) + self.pick((0, 1, -1))
        else:
            value = int.from_bytes(bytes(self.byte() for _ in range(bits // 8)))
        return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def decode(choices):
    """A descriptor whose data pointer is null or a wild address."""
    rank = choices.byte() % (MAX_RANK + 2) if choices.rarely() else choices.byte() % 4
    shape = tuple(choices.number(choices.pick((2, 1, 3)) if axis < 3 else 1) for axis in range(rank))
    strides = tuple(choices.number(stride % 2**63) for stride in compact_strides(shape))
    ndim = choices.number(rank, 32) if choices.rarely() else rank
    if rank < ndim <= MAX_RANK:
        ndim = rank  # no consumer can know that an array is shorter than it is said to be
    code, bits, lanes = choices.pick(LEGAL_DTYPES)
    if choices.rarely():
        code, bits, lanes = choices.byte() % 32, choices.pick((bits, choices.byte())), choices.number(lanes, 16) % 2**16
    return Descriptor(
        shape=None if choices.rarely() else shape[: max(ndim, 0)],
        strides=None if choices.rarely() else strides[: max(ndim, 0)],
        ndim=ndim,
        dtype=(code, bits, lanes),
        byte_offset=choices.number(0) % 2**64,
        device=(choices.number(choices.byte() % 24, 32), choices.number(0, 32)) if choices.rarely() else abi.CPU,
        version=choices.pick([abi.VERSION] * 4 + [None, (1, 0), (1, 99), (choices.number(1, 32) % 2**32, 0)]),
        flags=choices.number(choices.byte() % 8) % 2**64,
        has_deleter=not choices.rarely(),
        data=choices.number(0) % 2**64 if choices.rarely() else UNMAPPED,
    )


def reach(descriptor):
    """How many bytes the elements reach before the first one's address, and after it."""
    shape = descriptor.shape or ()
    strides = compact_strides(shape) if descriptor.strides is None else descriptor.strides
    moves = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    before, after = -sum(move for move in moves if move < 0), sum(move for move in moves if move > 0) + 1
    return -(-before * descriptor.storage_bits // 8), -(-after * descriptor.storage_bits // 8)


def has_readable_geometry(descriptor):
    return (
        (descriptor.version is None or descriptor.version[0] == 1)
        and descriptor.dtype in LEGAL_DTYPES
        and 0 <= descriptor.ndim <= MAX_RANK
        and (descriptor.shape is not None or descriptor.ndim == 0)
        and all(extent >= 0 for extent in descriptor.shape or ())
    )


def verdict(descriptor):
    """One of "accept", "refuse", or "either" where that depends on how much address space one allows for."""
    device_type, device_id = descriptor.device
    if not has_readable_geometry(descriptor) or device_type not in abi.DEVICE_TYPES or device_id < 0:
        return "refuse"
    shape = descriptor.shape or ()
    itemsize = math.ceil(descriptor.storage_bits / 8)
    room = math.prod(max(extent, 1) for extent in shape) * itemsize
    if 0 in shape:
        is_modest = max(room, descriptor.byte_offset) < SURELY_ADDRESSABLE and descriptor.address < 2**63
        return "accept" if is_modest else "either"
    before, after = reach(descriptor)
    if not descriptor.data or max(room, before + after) >= 2**63 or descriptor.address >= 2**64:
        return "refuse"
    if before > descriptor.address or descriptor.address + after > 2**64:
        return "refuse" if descriptor.device == abi.CPU else "either"  # elsewhere `data` may be a handle
    runs_backwards_packed = before and descriptor.storage_bits < 8
    is_vast = max(room, before + after, descriptor.byte_offset) >= SURELY_ADDRESSABLE or descriptor.address > 2**63
    return "either" if runs_backwards_packed or is_vast else "accept"


def with_memory(descriptor):
    """A small CPU tensor moved onto a block that fits it exactly, where a sanitiser sees any access past either end."""
    if not has_readable_geometry(descriptor) or descriptor.device != abi.CPU or descriptor.data != UNMAPPED:
        return descriptor, None
    before, after = reach(descriptor)
    if not 0 < math.prod(descriptor.shape or ()) <= MAX_BACKED >= max(before + after, descriptor.byte_offset):
        return descriptor, None
    _, bits, lanes = descriptor.dtype
    value_bits = 1 if descriptor.dtype == abi.DTYPES["bool"] else bits * lanes
    is_narrow = value_bits < 8 <= descriptor.storage_bits
    block = (np.arange(before + after) * 37 % (2**value_bits if is_narrow else 251)).astype(np.uint8)
    return dataclasses.replace(descriptor, data=block.ctypes.data + before - descriptor.byte_offset), block


def from_capsule(producer):
    return tensor.from_dlpack(producer.__dlpack__(max_version=abi.VERSION))


def from_exchange_table(producer):
    """Our C exchange table takes over the struct itself."""
    if producer.descriptor.version is None:
        return from_capsule(producer)
    producer.exports.append(Export(producer.descriptor, None))
    address = abi.capsule_pointer(tensor.Tensor.__dlpack_c_exchange_api__, abi.EXCHANGE_TABLE_NAME)
    import_managed = ImportManaged(abi.DLPackExchangeAPI.from_address(address).import_managed)
    result = ctypes.py_object()
    import_managed(producer.exports[-1].pointer, ctypes.byref(result))
    imported = result.value
    drop_reference(imported)  # the one that the table gave us
    return imported


ROUTES = (tensor.from_dlpack, interop.to_tensor, from_capsule, from_exchange_table)


def check_accepted(result, descriptor, has_memory):
    capsule = result.__dlpack__(max_version=abi.VERSION)
    exported, shape = read_capsule(capsule), descriptor.shape or ()
    assert (exported.shape, exported.dtype, exported.device[0]) == (shape, descriptor.dtype, descriptor.device[0])
    assert tensor.dlpack.describe(result).shape == shape
    if not descriptor.flags & abi.IS_COPIED:
        assert bool(exported.flags & READ_ONLY) == (descriptor.version is None or bool(descriptor.flags & READ_ONLY))
        assert 0 in shape or (exported.address, reach(exported)) == (descriptor.address, reach(descriptor))
    if has_memory:
        expected = descriptor.values()
        assert_same_bits(result, expected)
        assert_same_bits(interop.to_numpy(result), expected)
        copied = tensor.from_dlpack(result, copy=True)
        assert_same_bits(copied, expected)
        assert_separate_memory(copied, result)


def exercise(data):
    """Raises unless we treat the descriptor rightly. Returns "read", "accepted" or "refused"."""
    choices = Choices(data)
    route, descriptor = choices.pick(ROUTES), decode(choices)
    if descriptor.version is None:
        descriptor = dataclasses.replace(descriptor, flags=0)
    descriptor, block = with_memory(descriptor)
    if block is None:  # a copy that the producer made is ours to rearrange, so it has to be real
        descriptor = dataclasses.replace(descriptor, flags=descriptor.flags & ~abi.IS_COPIED)
    producer, expected = RawProducer(descriptor), verdict(descriptor)
    try:
        try:
            result = route(producer)
        except tensor.DLPackError:
            assert expected != "accept", "a legal descriptor was refused"
            outcome = "refused"
        else:
            assert expected != "refuse", "an illegal descriptor was accepted"
            assert producer.deleter_calls == 0 or descriptor.flags & abi.IS_COPIED
            check_accepted(result, descriptor, block is not None)
            outcome = "accepted" if block is None else "read"
            del result
        # A producer that is not on the host is asked again for each consumer, so that it orders that one's stream.
        assert len(producer.exports) == 1 or descriptor.device[0] != 1
        assert producer.exports[0].deleter_calls == descriptor.has_deleter
        assert all(export.deleter_calls == 1 for export in producer.exports[1:])  # by their capsules' destructors
    except Exception as error:
        error.add_note(f"{route.__name__} of {descriptor}")
        raise
    if not descriptor.has_deleter:
        drop_reference(producer.exports[0])  # which it holds for a deleter that will never come
    return outcome


def exercise_seeded(seed, count):
    """The tally of outcomes over `count` random inputs."""
    generator = np.random.default_rng(seed)
    return Counter(exercise(generator.bytes(256)) for _ in range(count))
