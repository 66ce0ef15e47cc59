"""The public functions, a module for each chapter of the array API. Each is a primitive, or is made of some.

A size that 64 bits cannot count raises ValueError or MemoryError. A zero on the diagonal in `solve_triangular` raises
LinAlgError. The functions `real` and `imag` give new arrays.
"""
