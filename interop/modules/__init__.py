"""Whole models: torch code as native JAX, and a JAX model as an `nn.Module`."""
