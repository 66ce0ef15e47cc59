"""Containers of arrays: the walk over them, their layouts and signatures, and matching two by path."""
