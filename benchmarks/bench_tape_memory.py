"""The peak memory of an MLP step on the tape, beside torch's. Each runs in a process of its own. Needs Linux."""

import subprocess
import sys

from benchmarks import models
from benchmarks.bench_tape import tape_step, torch_step
from benchmarks.timing import note, peak_growth

MAKERS = {"tape": tape_step, "torch": torch_step}


def peak_of_step(maker, *size):
    """Megabytes by which three steps raise the resident peak of this process, plus those of their arguments."""
    arguments = models.arguments_for(models.mlp, *map(int, size))
    MAKERS[maker](models.mlp, *models.arguments_for(models.mlp, 256, 256))(None)  # loads BLAS and starts threads
    step = MAKERS[maker](models.mlp, *arguments)

    def three_steps():
        for _ in range(3):
            step(None)

    return (peak_growth(three_steps) + sum(array.nbytes for group in arguments for array in group)) / 2**20


def memory():
    for size, what in ((("4096", "1024"), "a large batch"), (("128", "3072"), "large weights")):
        ours, theirs = (
            float(subprocess.check_output([sys.executable, "-m", "benchmarks.bench_tape_memory", maker, *size]))
            for maker in MAKERS
        )
        note(f"With {what}, an MLP's step peaks at {ours:.0f} MB, and in torch at {theirs:.0f} MB.")
        if ours > 1.2 * theirs:
            print("The target of 1.2 times torch's peak is MISSED.")


if sys.argv[1:]:
    print(peak_of_step(*sys.argv[1:]))
elif sys.platform == "linux":
    memory()
