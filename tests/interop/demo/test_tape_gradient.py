import io

import pytest
import torch
from rich.console import Console

from interop.demo import tape_gradient, weights


def shown(state):
    console = Console(file=io.StringIO(), width=200)
    return tape_gradient.show(console, state), console.file.getvalue()


def test_the_gradient_of_the_demo_model_equals_torchs():
    agrees, text = shown(weights.small_transformer())
    assert agrees and "embedding.weight" in text and "torch's own memory" in text and "equals torch's" in text


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_the_first_usable_matrix_of_any_checkpoint(dtype):
    torch.manual_seed(0)
    state = {
        "ids": torch.ones(2, 2).int(),
        "mask": torch.full((2, 2), -torch.inf),
        "[red]w": torch.randn(9, 5).to(dtype),
    }
    agrees, text = shown(state)
    assert agrees and "[red]w[:9, :5]" in text


def test_a_wrong_gradient_is_reported(monkeypatch):
    monkeypatch.setattr(tape_gradient.xp.nn, "gelu", tape_gradient.xp.nn.relu)
    agrees, text = shown(weights.small_transformer())
    assert not agrees and "DIFFERS" in text


def test_a_checkpoint_without_a_matrix():
    assert shown({"bias": torch.ones(3)}) == (True, "There is no float matrix here to take a gradient of.\n")
