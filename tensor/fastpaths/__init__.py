"""Quicker ways to run common primitives on the CPU. `table` lists them, and nothing but speed depends on them."""
