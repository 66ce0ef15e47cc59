"""Joins this process to one other, on loopback, in both torch.distributed and jax.distributed."""

import os
import socket
import subprocess
import sys
import tempfile

from tests.isolation import ROOT


def launch(module):
    """Runs `python -m module` twice, and returns each one's output."""
    with socket.socket() as probe, tempfile.TemporaryDirectory() as folder:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        workers = [
            subprocess.Popen(
                [sys.executable, "-m", module, str(rank), str(port), f"{folder}/store"],
                cwd=ROOT,
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "JAX_PLATFORMS": "cpu"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for rank in range(2)
        ]
        try:
            outputs = [worker.communicate(timeout=180)[0] for worker in workers]
        finally:
            for worker in workers:
                worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], "\n".join(outputs)
    return outputs


def join():
    """Called by each of the two. Returns its rank."""
    import jax
    import torch.distributed as dist

    rank, address = int(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}"
    jax.config.update("jax_cpu_collectives_implementation", None)  # JAX's gloo cannot be kept to loopback
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    dist.init_process_group("gloo", store=dist.FileStore(sys.argv[3], 2), rank=rank, world_size=2)
    return rank
