"""Sources that have only `__cuda_array_interface__`."""

import pytest

import interop
import tensor as xp

pytestmark = pytest.mark.gpu


def test_an_object_with_only_the_cuda_array_interface(gpu, make):
    class Foreign:
        def __init__(self, tensor):
            self.tensor, self.interface = tensor, gpu.cuda_array_interface(tensor)

        __cuda_array_interface__ = property(lambda self: self.interface)

    source = make("torch")
    gpu.finish()
    with gpu.side_stream():
        gpu.later(lambda: source.mul_(2))
        foreign = Foreign(source.view(2, 3).T)
    result = interop.to_torch({"x": foreign}, copy=False)["x"]
    assert interop.shares_memory(result, source)
    assert gpu.now(result.tolist) == [[0, 6], [2, 8], [4, 10]]
    foreign.interface["data"] = source.data_ptr(), True
    assert xp.from_dlpack(foreign).readonly
    for change, problem in [({"mask": foreign}, "mask"), ({"typestr": ">f4"}, "dtype"), ({"strides": (2, 6)}, "whole")]:
        foreign.interface = gpu.cuda_array_interface(source.view(2, 3)) | change
        with pytest.raises(BufferError, match=problem):
            xp.from_dlpack(foreign)
