"""The DLPack boundary: the ABI, the dtype table, validation, and capsules in and out."""
