from tensor.ops.manipulation import BROADCAST_TO, CONCAT, PERMUTE_DIMS, RESHAPE  # MOVED

__all__ = ["BROADCAST_TO", "CONCAT", "PERMUTE_DIMS", "RESHAPE"]
