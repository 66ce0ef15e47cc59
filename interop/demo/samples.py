"""The weights that the command sends round when it is given no checkpoint."""

from typing import Any

import numpy as np

_VOCABULARY, _WIDTH, _POSITIONS = 1000, 128, 64


def torch_transformer() -> dict[str, Any]:
    """The state of a two-layer language model, with a tied weight, a bfloat16 layer and a broadcast integer buffer."""
    import torch

    torch.manual_seed(0)
    model = torch.nn.Module()
    model.embedding = torch.nn.Embedding(_VOCABULARY, _WIDTH)
    model.layers = torch.nn.ModuleList(
        torch.nn.TransformerEncoderLayer(_WIDTH, 4, 4 * _WIDTH, dtype=dtype)
        for dtype in (torch.float32, torch.bfloat16)
    )
    model.head = torch.nn.Linear(_WIDTH, _VOCABULARY, bias=False)
    model.head.weight = model.embedding.weight
    model.register_buffer("positions", torch.arange(_POSITIONS).expand(2, -1))
    return model.state_dict()


def numpy_weights() -> dict[str, Any]:
    """A few weights of the same kinds, for when torch is not installed."""
    generator = np.random.default_rng(0)
    embedding = generator.standard_normal((_VOCABULARY, _WIDTH), np.float32)
    return {
        "positions": np.broadcast_to(np.arange(_POSITIONS), (2, _POSITIONS)),
        "embedding.weight": embedding,
        "hidden.weight": generator.standard_normal((_WIDTH, _WIDTH)).astype(np.float16),
        "head.weight": embedding,
    }
