"""The GPU that the tests and benchmarks run on: a real one, or with TENSORFERRY_GPU=stand-in a simulated one."""

import contextlib
import functools
import os

import jax
import torch

SPIN_CYCLES = 500_000_000  # keeps a stream busy for a few tenths of a second


class Hardware:
    is_real = True
    torch_device = torch.device("cuda", 0)

    def __init__(self):
        self.name = torch.cuda.get_device_name(0)
        self.jax_device = jax.local_devices(backend="gpu")[0]
        jax.config.update("jax_default_matmul_precision", "highest")  # results are compared with torch's
        torch.backends.cudnn.allow_tf32 = False

    def side_stream(self):
        return torch.cuda.stream(torch.cuda.Stream())

    def later(self, work):
        """Queues torch code on the current stream, behind a long kernel."""
        torch.cuda._sleep(SPIN_CYCLES)
        work()

    def now(self, work):
        """Runs torch code as soon as the current stream allows."""
        return work()

    def finish(self):
        torch.cuda.synchronize()

    @contextlib.contextmanager
    def forbidding_host_waits(self):
        """Run the block once before: loading a kernel, or growing a pool, makes the host wait too."""
        torch.cuda._sleep(4 * SPIN_CYCLES)
        (spun := torch.cuda.Event()).record()
        yield
        assert not spun.query(), "the host has waited for the device"

    @contextlib.contextmanager
    def capture(self):
        """Captures the block in a graph, and replays that."""
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield
        graph.replay()
        self.finish()

    def cuda_array_interface(self, tensor):
        return tensor.__cuda_array_interface__ | {"version": 3, "stream": torch.cuda.current_stream().cuda_stream or 1}


@functools.cache
def find_gpu():
    """None unless torch and JAX can both use one."""
    if os.environ.get("TENSORFERRY_GPU") == "stand-in":
        from tests.gpu.stand_in import StandIn

        return StandIn()
    return Hardware() if torch.cuda.is_available() and jax.default_backend() == "gpu" else None
