"""Quicker ways to run common primitives on the CPU. Each gives NumPy's values, or declines."""
