import io

import pytest
import torch
from rich.console import Console

import tensor as xp
from interop.demo import gradients


def on_the_tape(console):
    return gradients.show_on_the_tape(console, torch.linspace(-1, 1, 45).reshape(9, 5))


@pytest.mark.parametrize(
    ("show", "namespace", "name", "wrong"),
    [(on_the_tape, xp.nn, "gelu", xp.nn.relu), (gradients.show_through_bridges, xp, "sum", xp.mean)],
)
def test_a_right_gradient_passes_and_a_wrong_one_is_reported(show, namespace, name, wrong, monkeypatch):
    console = Console(file=io.StringIO())
    assert show(console)
    assert "equals torch's" in console.file.getvalue()
    monkeypatch.setattr(namespace, name, wrong)
    assert not show(console)
    assert "DIFFERS" in console.file.getvalue()
