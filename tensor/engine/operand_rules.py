"""What dispatch does with a primitive's operands before the kernel runs. Each primitive names one of these rules."""

from typing import NamedTuple


class OperandRule(NamedTuple):
    promotes: bool = False  # the operands get one dtype, and any but one of them may be a Python scalar
    first_promoted: int = 0  # those before this position keep their dtypes
    needs_floats: bool = False  # integers become float64
    widens: bool = False  # floats under 32 bits compute in float32, and the results are rounded once
    is_view: bool = False  # the result may share the memory of the one operand, whose elements it only rearranges
    values_only: bool = False  # the result is no float, so an operand may be a tensor that torch is differentiating


AS_GIVEN = OperandRule()
VIEWED = OperandRule(is_view=True)
WIDENED = OperandRule(widens=True)
PROMOTED = OperandRule(promotes=True)
ARITHMETIC = OperandRule(promotes=True, widens=True)
FLOATING = OperandRule(promotes=True, widens=True, needs_floats=True)
# Not widened: a scalar must first be rounded to the array's dtype, or `x == 0.1` could never hold in bfloat16.
COMPARED = OperandRule(promotes=True, values_only=True)
