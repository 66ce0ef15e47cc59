"""Which primitive has which fast path.

A group stays only while some whole program of `python -m benchmarks fast_paths` is 1.3 times as fast with it.
"""

from functools import partial

import numpy as np

from tensor.engine.dispatch import FastPath, NumpyKernel
from tensor.engine.operators import all_primitives
from tensor.fastpaths import kernels
from tensor.fastpaths.elementwise import Assignment, Conversion, Elementwise, Filling, Power
from tensor.fastpaths.indexing import GatherRows, Pick, Place, ScatterAdd
from tensor.fastpaths.matmul import MatrixProduct
from tensor.fastpaths.reductions import Reduction
from tensor.fastpaths.views import Broadcast, Permute, Reshape, Slice
from tensor.ops import elementwise, fft, nn

_POWER = Power(kernels.POWERS)
_UFUNCS = {  # the standard names its elementwise functions as NumPy does
    name: ufunc
    for name in vars(elementwise)
    if isinstance(ufunc := vars(np).get(name), np.ufunc) and name not in ("pow", "logaddexp")
}
_FUSED = (  # each is several ufuncs, which then run block by block in the cache
    *(elementwise.CLIP_BELOW, elementwise.CLIP_ABOVE, elementwise.TANH_GRADIENT),
    *(nn.SIGMOID, nn.SIGMOID_GRADIENT, nn.GELU, nn.GELU_SLOPE, nn.TANH_GELU, nn.SILU, nn.SILU_SLOPE),
    *(nn.EXP_OF_DIFFERENCE, nn.SCALED_DIFFERENCE),
)
_TRANSFORMS = (fft.FFT, fft.IFFT, fft.RFFT, fft.IRFFT)

GROUPS: dict[str, dict[str, FastPath]] = {  # by the name of the primitive
    "ufuncs": {name: Elementwise(ufunc, ufunc.nin) for name, ufunc in _UFUNCS.items()},
    "fused": {each.name: Elementwise(partial(each.kernel, np), len(each.operand_names)) for each in _FUSED},
    "selections": {
        "where": Elementwise(kernels.where, 3, mask_count=1),
        "relu": Elementwise(lambda x: np.maximum(x, False), 1),  # a zero of any dtype
        "keep_positive": Elementwise(lambda values, gate: kernels.keep_where(~(gate <= 0), values)),
    },
    "powers": {"pow": _POWER, "norm_power": _POWER},
    "logaddexp": {"logaddexp": Elementwise(kernels.logaddexp)},
    "casts": {"astype": Conversion()},
    "filling": {"full": Filling(), "full_like": Filling()},  # below 1.3, but every backward pass starts with it
    "assignment": {"scatter": Assignment()},
    "views": {"reshape": Reshape(), "permute_dims": Permute(), "broadcast_to": Broadcast(), "slice": Slice()},
    "reductions": {
        "sum": Reduction(np.add, 0.0),
        "prod": Reduction(np.multiply, 1.0),
        "max": Reduction(np.maximum, -np.inf),
        "min": Reduction(np.minimum, np.inf),
    },
    "matmul": {"matmul": MatrixProduct(np.matmul)},
    "rows": {"gather": GatherRows(), "scatter_add": ScatterAdd()},
    "labels": {"pick": Pick(), "place": Place()},
    "sorting": {"sort": NumpyKernel(kernels.sort), "argsort": NumpyKernel(kernels.argsort)},
    "fft": {each.name: NumpyKernel(partial(kernels.fourier_transform, each.name)) for each in _TRANSFORMS},
    "cofactors": {"cofactors": NumpyKernel(kernels.cofactors)},
}


def register(*, without: tuple[str, ...] = ()) -> None:
    """Gives the primitives their fast paths, and takes away those of the groups in `without`."""
    for group, fast_paths in GROUPS.items():
        for name, fast_path in fast_paths.items():
            all_primitives()[name].fast_path = None if group in without else fast_path
