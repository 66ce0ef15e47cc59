"""Refuses a source tree that has not been compiled, which Python finds before an installed copy when started there."""

import importlib.util

_core = importlib.util.find_spec("tensor.core.view")
if _core is not None and str(_core.origin).endswith(".py"):
    raise ImportError(
        f"{_core.origin} has not been compiled for this Python; "
        "start Python in another folder if tensorferry is installed, or run `pip install -e .` in the clone"
    )
