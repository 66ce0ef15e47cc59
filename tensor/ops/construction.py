from tensor.ops.creation import asarray  # MOVED

__all__ = ["asarray"]
