"""A user's script, for mypy alone: the types of what needs torch."""

from typing import Any, assert_type

import numpy as np
import torch

import interop
import tensor as xp

weight = assert_type(interop.to_torch(np.ones(3)), torch.Tensor)
assert_type(interop.to_torch([xp.ones(3)], dtype=torch.float32), list[torch.Tensor])
assert_type(interop.to_numpy(weight), np.ndarray[Any, Any])
assert_type(xp.asarray(weight) * weight, xp.Tensor)

module = torch.nn.Linear(3, 1)
module.load_state_dict(interop.to_torch(interop.to_numpy(module.state_dict())))
model = interop.torch_function(module)
model.apply(assert_type(model.parameters(to="tensor"), dict[str, xp.Tensor]), np.ones(3))
model(np.ones(3))
interop.torch_function(torch.sin)(np.ones(3))
