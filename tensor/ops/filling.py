from tensor.ops.creation import FULL_LIKE, zeros  # MOVED

__all__ = ["FULL_LIKE", "zeros"]
