"""Derivatives of Tensor programs."""
