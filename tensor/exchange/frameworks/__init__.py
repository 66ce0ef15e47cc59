"""One module for each framework: how to read its arrays, what it can share, and how to build one.

A copy to another device is made by torch, JAX or CuPy, or else by the producer. A cast or a compaction on a GPU is made
on that GPU. Checking a cast brings a few extreme values to the host; for float8 and unsigned types wider than a byte,
all of them.
"""
