import pickle

import tensor as xp
from tests.isolation import run_isolated

# [float32, Device("cpu")], as the first release wrote it.
STORED = (
    b"\x80\x02]q\x00(ctensor.dlpack.dtypes\nas_dtype\nq\x01X\x07\x00\x00\x00float32q\x02\x85q\x03Rq\x04"
    b"ctensor.devices\nas_device\nq\x05X\x03\x00\x00\x00cpuq\x06\x85q\x07Rq\x08e."
)


def test_a_stored_dtype_and_device_open_in_a_fresh_process():
    assert run_isolated(f"import pickle; print(*pickle.loads({STORED!r}))").split() == ["float32", "cpu"]


def test_a_dtype_and_a_device_are_still_stored_that_way():
    assert pickle.dumps([xp.float32, xp.ones(1).device], 2) == STORED
