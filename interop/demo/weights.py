"""The weights that the command sends round."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track
from safetensors import safe_open

from tensor.frameworks.registry import framework_named


def load(file: Path, console: Console) -> dict[str, Any]:
    """The file's tensors in torch, or in NumPy where torch is not installed."""
    file.open("rb").close()  # the system names a missing file or a folder more clearly than safetensors does
    has_torch = importlib.util.find_spec("torch") is not None
    if not has_torch:
        importlib.import_module("ml_dtypes")  # which teaches NumPy bfloat16
    with safe_open(file, "pt" if has_torch else "np") as checkpoint:
        names = track(checkpoint.keys(), "Reading", console=console, transient=True, disable=not console.is_terminal)
        return {name: checkpoint.get_tensor(name) for name in names}


def small_transformer() -> dict[str, Any]:
    """The state of a two-layer language model, with a tied weight, a bfloat16 layer and an integer buffer."""
    framework_named("torch")  # names the extra if it is missing
    import torch

    torch.manual_seed(0)
    vocabulary, width = 1000, 128
    model = torch.nn.Module()
    model.embedding = torch.nn.Embedding(vocabulary, width)
    model.layers = torch.nn.ModuleList(
        torch.nn.TransformerEncoderLayer(width, 4, 4 * width, dtype=dtype) for dtype in (torch.float32, torch.bfloat16)
    )
    model.head = torch.nn.Linear(width, vocabulary, bias=False)
    model.head.weight = model.embedding.weight
    model.register_buffer("positions", torch.arange(64).expand(2, -1))
    return model.state_dict()
