"""The casts that eager PyTorch makes silently before it computes an operator."""

from collections.abc import Iterable
from typing import NamedTuple

import torch

from dispatch import dtypes
from dispatch.matching import traits
from dispatch.matching.arguments import DTYPE, LIST, NUMBER, SYMBOL, TENSOR, Argument, leaves
from dispatch.matching.operators import Operator
from dispatch.matching.traits import Promotes


class Promotion(NamedTuple):
    """The outcome for one call.

    Attributes:
        operands: The dtype that each operand takes, by position; a tuple for an index list.
        reads_values: Whether a rank or a number's value played a part, beyond mere types.
        weak: The position of a Python number that eager does not round to the half-float dtype.
    """

    operands: dict[int, torch.dtype | tuple[torch.dtype | None, ...]]
    reads_values: bool = False
    weak: int | None = None


NOTHING = Promotion({})
# As an index, a uint8 tensor is a mask, like a bool one.
_INDEX_DTYPES = dict.fromkeys(dtypes.INTEGERS, torch.int64)
_INDEX_DTYPES |= dict.fromkeys([torch.bool, torch.uint8], torch.bool)


def common_dtype(operands: Iterable[Argument]) -> torch.dtype:
    """Promote as PyTorch does: a 0-d tensor or a number counts only if its category is higher."""
    groups: list[torch.dtype | None] = [None, None, None]
    has_tensor = False
    for kind, dtype, is_zero_dimensional in operands:
        assert dtype is not None
        has_tensor |= kind is TENSOR
        group = int(is_zero_dimensional) if kind is TENSOR else 2
        groups[group] = _join(groups[group] or dtype, dtype)
    if has_tensor and groups[2] is not None and dtypes.category(groups[2]) >= dtypes.FLOATING:
        default = torch.get_default_dtype()
        groups[2] = default.to_complex() if groups[2].is_complex else default
    *stronger, result = [dtype for dtype in groups if dtype is not None]
    for dtype in reversed(stronger):
        if dtypes.category(dtype) >= dtypes.category(result):
            result = dtype
        elif dtype.is_floating_point:
            result = dtypes.COMPLEX_OF.get(dtype, torch.complex64)
    return result


def _join(first: torch.dtype, second: torch.dtype) -> torch.dtype:
    return first if first is second else torch.promote_types(first, second)


def promote(operator: Operator, arguments: tuple[Argument, ...]) -> Promotion:
    """Find the dtypes that the operands take. Raises a RuntimeError where PyTorch has none."""
    known = traits.of(operator)
    way, positions, option_position = known.promotes, known.operands, known.deciding_option
    if way is None:
        return NOTHING
    if way is Promotes.AS_INDICES:
        return _index_dtypes(arguments, positions[0])
    operands = []
    tensor_dtypes = set()
    present = []
    for position in positions:
        for leaf in leaves(arguments[position]) if position < len(arguments) else ():
            if leaf.dtype is not None:
                operands.append(leaf)
                present.append(position)
                if leaf.kind is TENSOR:
                    tensor_dtypes.add(leaf.dtype)
    if not operands:
        return NOTHING

    option = None if option_position is None else arguments[option_position]
    reads_values = len(tensor_dtypes) > 1
    if way is Promotes.TO_FIRST or (
        len(tensor_dtypes) == 1 and all(item.kind is TENSOR for item in operands)
    ):
        dtype = operands[0].dtype
    else:
        dtype = common_dtype(operands)
        # The default dtype is a global that can change between calls.
        reads_values |= dtype not in tensor_dtypes and bool(tensor_dtypes)
    assert dtype is not None
    if option is not None and option.kind is DTYPE:
        dtype = option.value
    elif dtype in dtypes.EXACT:
        if way is Promotes.TO_FLOAT or (
            way is Promotes.AS_DIVISION and (option is None or option.value is None)
        ):
            dtype = torch.get_default_dtype() if tensor_dtypes else torch.float64
            reads_values = bool(tensor_dtypes)
        elif way is Promotes.AS_SUM:
            dtype = torch.int64

    weak = None
    if dtype in dtypes.HALVES and known.keeps_scalar_unrounded:
        scalar = operands[-1]
        if scalar.kind is NUMBER:
            weak, reads_values = present[-1], True
            limits = torch.finfo(dtype)
            if scalar.value and not limits.tiny <= abs(scalar.value) <= limits.max:
                dtype = torch.float32
        elif scalar.kind is SYMBOL or (scalar.value and scalar.dtype is not dtype):
            dtype = torch.float32
    return Promotion(dict.fromkeys(present, dtype), reads_values, weak)


def _index_dtypes(arguments: tuple[Argument, ...], position: int) -> Promotion:
    if arguments[position].kind is not LIST:
        return NOTHING
    items = tuple(_INDEX_DTYPES.get(item.dtype) for item in arguments[position].value)
    return Promotion({position: items})
