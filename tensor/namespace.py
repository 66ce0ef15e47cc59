"""Every name here with no leading underscore is public. `tensor` takes them all at the first use of one."""

# ruff: noqa: F401, F403

import math as _math

import tensor.dlpack as dlpack  # `from tensor import ...` would ask for this module again
import tensor.fft as fft
import tensor.linalg as linalg
import tensor.nn as nn
import tensor.random as random
import tensor.special as special
import tensor.wiring as _wiring
from tensor.core.dtypes import DTYPES as _DTYPES
from tensor.core.errors import CopyRequiredError as CopyRequiredError
from tensor.core.errors import DLPackError as DLPackError
from tensor.engine.array import Tensor as Tensor
from tensor.engine.importing import from_dlpack as from_dlpack
from tensor.ops.creation import *
from tensor.ops.data_types import *
from tensor.ops.elementwise import *
from tensor.ops.indexing import *
from tensor.ops.inspection import __array_namespace_info__
from tensor.ops.linear_algebra import *
from tensor.ops.manipulation import *
from tensor.ops.padding import *
from tensor.ops.searching import *
from tensor.ops.sets import *
from tensor.ops.sorting import *
from tensor.ops.statistical import *
from tensor.ops.utility import *

__array_api_version__ = "2025.12"
newaxis = None
e, inf, nan, pi = _math.e, _math.inf, _math.nan, _math.pi

# Any other dtype goes by its name, as in `astype(x, "float8_e4m3fn")`.
bool = _DTYPES["bool"]
int8 = _DTYPES["int8"]
int16 = _DTYPES["int16"]
int32 = _DTYPES["int32"]
int64 = _DTYPES["int64"]
uint8 = _DTYPES["uint8"]
uint16 = _DTYPES["uint16"]
uint32 = _DTYPES["uint32"]
uint64 = _DTYPES["uint64"]
bfloat16 = _DTYPES["bfloat16"]
float16 = _DTYPES["float16"]
float32 = _DTYPES["float32"]
float64 = _DTYPES["float64"]
complex64 = _DTYPES["complex64"]
complex128 = _DTYPES["complex128"]
