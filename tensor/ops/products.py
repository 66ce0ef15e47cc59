from tensor.ops.linear_algebra import MATMUL  # MOVED

__all__ = ["MATMUL"]
