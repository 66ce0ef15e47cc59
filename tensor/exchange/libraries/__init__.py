"""Any library with `from_dlpack` as a target, through one generic framework."""
