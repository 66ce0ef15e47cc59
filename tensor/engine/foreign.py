"""What happens when a Tensor and a tensor of torch's are operands of one call.

Left alone, `array += tensor` would fall back on `tensor.__radd__`, rebind the name, and leave the array as it was.
And `parameter * tensor` would end torch's graph without a word.
"""

from typing import Any

from tensor.engine.operators import all_primitives
from tensor.engine.producer import Producer
from tensor.engine.recording import is_recorded

_TORCH_OPERATORS = {
    f"TensorBase.{method}": name
    for method, name in {
        "add": "add",
        "sub": "subtract",
        "mul": "multiply",
        "div": "divide",
        "matmul": "matmul",
    }.items()
}


def run_torch_function(function: Any, arguments: Any, keywords: Any) -> Any:
    """torch's in-place ops take the Tensor's values. The others decline, which leaves operators to ours."""
    operator_name = _TORCH_OPERATORS.get(getattr(function, "__qualname__", ""))
    if operator_name is not None and len(arguments) == 2 and not keywords:  # declining costs torch an exception
        return all_primitives()[operator_name](*arguments)
    name = getattr(function, "__name__", "")
    is_in_place = name.startswith("__i") if name.endswith("__") else name.endswith("_")
    if not is_in_place or len(arguments) != 2 or not isinstance(arguments[1], Producer) or keywords:
        return NotImplemented
    key = getattr(arguments[1], "_key", None)
    if key is not None and is_recorded(key):  # not a TypeError, which torch would turn into the fall-back
        raise RuntimeError("a torch tensor cannot carry this Tensor's gradient; write `a = a + x` for `a += x`")
    import torch

    return function(arguments[0], torch.from_dlpack(arguments[1]))
