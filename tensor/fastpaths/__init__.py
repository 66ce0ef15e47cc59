"""Quicker ways to run common primitives on the CPU. `table` lists them, and nothing but speed depends on them.

Their results differ from those of the plain definitions only in rounding, and in the order of their axes in memory.
"""
