"""Pickles of a dtype name `tensor.dlpack.dtypes.as_dtype`, so that name stays."""

from tensor.core.dtypes import as_dtype as as_dtype
