"""Any library with `from_dlpack` as a target, through one generic framework.

The first conversion or `explain` of each dtype and rank imports a sample of six elements at most, and reads it back. So
the library's arrays need `__dlpack__`, `__array__` or a buffer.
"""
