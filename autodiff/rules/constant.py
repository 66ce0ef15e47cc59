"""The ops of several chapters that have no derivative: their results ignore the operands' values, or are no floats."""

from autodiff.rules.table import not_differentiable
from tensor.ops import creation, indexing, philox, searching, sets, sorting, utility

not_differentiable(creation.FULL, creation.EMPTY, creation.EYE, creation.ARANGE, creation.LINSPACE)
not_differentiable(creation.FULL_LIKE, creation.EMPTY_LIKE, creation.EYE_LIKE, creation.RANGE_LIKE)
not_differentiable(searching.ARGMAX, searching.ARGMIN, searching.NONZERO, searching.SEARCHSORTED, sorting.ARGSORT)
not_differentiable(searching.COUNT_NONZERO, utility.ALL, utility.ANY, sets.ISIN, sets.GROUP_STARTS)
not_differentiable(indexing.IS_LAST_WRITE, indexing.POSITIONS, philox.RANDOM_BITS)
