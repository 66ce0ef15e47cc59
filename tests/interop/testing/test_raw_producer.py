import gc
import weakref

import numpy as np
import pytest
import torch

from interop.testing import IS_COPIED, READ_ONLY, Descriptor, RawConsumer, RawProducer, read_capsule
from tests.isolation import run_isolated


def test_fields_reach_the_struct_unchecked():
    fields = Descriptor((5, -4), (2**62, 0), 2, (99, 3, 0), 2**64 - 4, (99, 7), (1, 99), READ_ONLY, False, data=8)
    assert read_capsule(capsule := RawProducer(fields).__dlpack__(max_version=(1, 0))) == fields
    assert "dltensor_versioned" in repr(capsule)


def test_torch_capsules_are_read_as_torch_describes_them():
    source = torch.arange(6, dtype=torch.int16).reshape(2, 3).T
    taken = RawConsumer(source.__dlpack__(max_version=(1, 0)))
    found = taken.descriptor
    assert (found.shape, found.strides, found.dtype, found.address) == ((3, 2), (1, 3), (0, 16, 1), source.data_ptr())
    assert found.values().tolist() == source.tolist()
    taken.release()


def test_deleter_calls_and_requests_are_recorded():
    producer = RawProducer()
    view = np.from_dlpack(producer, copy=False)
    assert (view.ctypes.data, producer.deleter_calls, producer.requests[0]["copy"]) == (producer.address, 0, False)
    del view
    assert producer.deleter_calls == 1
    producer.__dlpack__()
    assert [export.deleter_calls for export in producer.exports] == [1, 1]


def test_memory_outlives_the_producer_until_the_deleter_runs():
    producer = RawProducer()
    view, memory = np.from_dlpack(producer), weakref.ref(producer.memory)
    del producer
    gc.collect()
    assert memory() is not None
    del view
    assert memory() is None


def test_it_negotiates():
    producer = RawProducer(flags=READ_ONLY)
    copied = read_capsule(capsule := producer.__dlpack__(max_version=(1, 0), copy=True))
    assert (copied.flags, copied.values().tolist()) == (IS_COPIED, [0, 1, 2, 3])
    assert copied.address != producer.address
    assert read_capsule(capsule := RawProducer().__dlpack__()).version is None
    assert '"dltensor"' in repr(capsule)
    with pytest.raises(BufferError, match="legacy"):
        producer.__dlpack__()
    with pytest.raises(BufferError, match="device"):
        producer.__dlpack__(dl_device=(2, 0))
    with pytest.raises(TypeError, match="max_version"):
        RawProducer(keywords=["stream"]).__dlpack__(max_version=(1, 0))


def test_the_deleter_keeps_a_consumers_exception_and_survives_exit():
    program = """
        import numpy as np
        from interop.testing import RawProducer

        alive_at_exit = np.from_dlpack(RawProducer())
        refused = RawProducer(dtype=(99, 32, 1))
        try:
            np.from_dlpack(refused)
        except (BufferError, RuntimeError) as error:
            print("dtype" in str(error), refused.deleter_calls)
    """
    assert run_isolated(program) == "True 1"
