"""A short, seeded run of what `make fuzz` does at length."""

import json

import pytest

import interop
import tensor
from interop.testing import RawProducer, abi
from tests.isolation import run_isolated


def test_random_descriptors_are_read_or_refused_rightly():
    program = """
        import json
        from tests.proof.descriptor_inputs import exercise_seeded

        print(json.dumps(exercise_seeded(seed=0, count=8000)))
    """
    tally = json.loads(run_isolated(program, PYTHONMALLOC="debug"))
    assert min(tally[outcome] for outcome in ("read", "accepted", "refused")) > 500


@pytest.mark.parametrize("rank", [0, 64])
def test_float4_pairs_keep_their_shape_at_the_limits_of_rank(rank):
    producer = RawProducer(shape=(1,) * rank, strides=(1,) * rank, dtype=abi.FLOAT4_PAIR, data=bytes([0x21]))
    assert tensor.from_dlpack(producer, copy=True).shape == (1,) * rank
    assert interop.to_numpy(producer).ravel().tolist() == [0.5, 1]
