from tensor.ops.data_types import ASTYPE, astype  # MOVED

__all__ = ["ASTYPE", "astype"]
