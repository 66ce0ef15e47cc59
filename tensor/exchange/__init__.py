"""Converts one array: `conversion` has the steps, `plan` decides on a copy, and `frameworks` reads and builds.

A copy is private, compact, 64-byte aligned and finished when the call returns. Each deleter runs once, on every path
and from any thread; what is still exported at interpreter exit is left to the operating system. Memory that the host
cannot address passes through untouched.

Any minor version of DLPack 1 is accepted. A legacy capsule of ours is a copy if the memory is read-only or a stride is
negative. A producer on the host whose `__dlpack__` declines, as for Arrow's booleans, is read through `__array__` if it
has one.
"""
