"""What a traced function reads from outside its arguments, and whether that has changed.

`bytecode` lists the paths that a function reads. `code_walk` and `object_walk` follow them through the present objects,
while `builder` writes down a check for each step. `checks` runs those at every call.

Since they come from the bytecode, guards cover the branches that the trace did not take too.

- They start at `self`, other static arguments, the closure, defaults, and the globals and imports that the code names.
- They follow attributes and items, with slots, class attributes, the attributes of the user's modules, and an
  `nn.Module`'s parameters, buffers, submodules and mode.
- They enter the user's functions, methods, properties and callable objects, also through `functools.partial` and
  `__wrapped__`. The user's are scripts, checkouts, editable installs, and an installed package that defines the
  function or a static argument, unless `library` lists it.
- They compare numbers and strings by type and value, and containers by their entries. NumPy arrays, torch tensors and
  data frames go by identity and a hash of their contents; JAX arrays, functions and classes by identity. A Tensor is
  hashed only if the function takes its values into Python, as `.item()` does.
- `len(x)`, `if x`, `key in table` and `isinstance` guard only the length, truth, keys or type. Each call runs the
  user's `__len__` or `__bool__`.
- An object that goes to a library or into a list, or that a function returns, has all its attributes and items guarded,
  and those of its methods whose name the code mentions.
- What is only written, or only goes to `print`, a logger or an error's message, is not guarded.

When a guard fails, a bridge also sets aside the traces that `jax.jit` and `lax.scan` keep. While other threads run, a
draw that a library makes from a global generator does not raise, and traces again at every call.
"""

from autodiff.guards.guards import Guards
from autodiff.guards.library import is_library
from autodiff.guards.referents import references

__all__ = ["Guards", "is_library", "references"]
