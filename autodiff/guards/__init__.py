"""What a traced function reads from outside its arguments, and whether that has changed.

`bytecode` lists the paths that a function reads. `code_walk` and `object_walk` follow them through the present objects,
while `builder` writes down a check for each step. `checks` runs those at every call.
"""

from autodiff.guards.guards import Guards
from autodiff.guards.library import is_library
from autodiff.guards.referents import references

__all__ = ["Guards", "is_library", "references"]
