"""PyTorch."""

from tensor.exchange.frameworks.torch.framework import FRAMEWORK as FRAMEWORK
