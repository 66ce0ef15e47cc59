from tensor.ops.statistical import SUM  # MOVED

__all__ = ["SUM"]
