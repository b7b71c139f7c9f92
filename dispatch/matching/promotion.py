"""The casts that eager PyTorch makes silently before it computes an operator."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import torch

from dispatch import dtypes
from dispatch.matching.arguments import DTYPE, LIST, NUMBER, SYMBOL, TENSOR, Argument, leaves
from dispatch.matching.operators import Operator

# Ways to find the operands' dtype.
COMMON = "common"  # The common dtype.
FLOATING = "floating"  # The same, with integers becoming the default float.
DIVIDING = "dividing"  # Floating without a rounding mode, common with one.
REQUESTED = "requested"  # The dtype argument, if there is one.
ACCUMULATED = "accumulated"  # The dtype argument, or else int64 for integers.
FIRST = "first"  # The first operand's dtype.
INDEXING = "indexing"  # Index lists become int64, or bool where they are masks.

_UNARY = "self"
_BINARY = "self other a b"
_TABLE = [
    (
        COMMON,
        _BINARY,
        """add sub subtract rsub mul multiply floor_divide fmod remainder maximum minimum fmax fmin
        eq ne lt le gt ge less less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor
        bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ gcd lcm hypot nextafter
        logaddexp logaddexp2 logical_and logical_or logical_xor where isclose allclose equal
        _operator::add _operator::sub _operator::mul _operator::floordiv _operator::mod
        _operator::pow _operator::eq _operator::ne _operator::lt _operator::le _operator::gt
        _operator::ge _operator::lshift _operator::rshift
        torch::sym_max torch::sym_min prims::add prims::sub prims::mul prims::div
        prims::pow prims::remainder prims::fmod prims::eq prims::ne prims::lt prims::le prims::gt
        prims::ge prims::where""",
    ),
    (COMMON, "self exponent", "pow"),
    (COMMON, "self min max", "clamp clamp_min clamp_max"),
    (COMMON, "self tensor1 tensor2", "addcmul"),
    (COMMON, "self end weight", "lerp"),
    (COMMON, "self vec1 vec2", "addr"),
    (COMMON, "self target", "mse_loss"),
    (COMMON, "self sorted_sequence boundaries", "searchsorted bucketize"),
    (COMMON, "tensors", "cat concat concatenate stack einsum"),
    (
        FLOATING,
        _UNARY,
        """acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh sinc deg2rad rad2deg exp exp2
        expm1 log log10 log1p log2 logit logsumexp sigmoid sqrt rsqrt reciprocal erf erfc erfinv
        lgamma digamma polygamma i0 angle special_erf special_erfc special_erfcx special_expm1
        special_sinc""",
    ),
    (FLOATING, _BINARY, "atan2 xlogy copysign true_divide _operator::truediv"),
    (FLOATING, "self tensor1 tensor2", "addcdiv"),
    (DIVIDING, _BINARY, "div divide"),
    (REQUESTED, _UNARY, "softmax log_softmax special_softmax special_log_softmax mean"),
    (REQUESTED, _UNARY, "linalg_vector_norm"),
    (ACCUMULATED, _UNARY, "sum prod cumsum cumprod"),
    (FIRST, "self value", "masked_fill fill"),
    (FIRST, "self src", "slice_scatter select_scatter diagonal_scatter"),
    (INDEXING, "indices", "index _unsafe_index index_put _unsafe_index_put"),
]
_RULES = {
    name if "::" in name else f"aten::{name}": (way, frozenset(operands.split()))
    for way, operands, names in _TABLE
    for name in names.split()
}
# These keep a scalar second operand in float32 beside a half tensor, so `half * 1e-8` is not 0.
_UNROUNDED_SCALAR = frozenset(
    f"aten::{name}" for name in "mul multiply div divide true_divide floor_divide".split()
)


class Promotion(NamedTuple):
    """The outcome for one call.

    Attributes:
        operands: The dtype that each operand takes, by position; a tuple for an index list.
        reads_values: Whether a rank or a number's value played a part, beyond mere types.
        weak: The position of a number that may stay unrounded if the call is computed wider.
    """

    operands: dict[int, torch.dtype | tuple[torch.dtype | None, ...]]
    reads_values: bool = False
    weak: int | None = None


NOTHING = Promotion({})


class _Rule(NamedTuple):
    way: str
    positions: tuple[int, ...]
    option: int | None


@functools.lru_cache(maxsize=8192)
def rule_of(operator: Operator) -> _Rule | None:
    """Return how the operator promotes, and where its operands and its deciding option are."""
    if operator.family not in _RULES:
        return None
    way, operands = _RULES[operator.family]
    if operator.slots is None:
        return _Rule(way, (0, 1), None)
    names = [slot.name for slot in operator.slots]
    option = "rounding_mode" if way is DIVIDING else "dtype"
    positions = tuple(position for position, name in enumerate(names) if name in operands)
    return _Rule(way, positions, names.index(option) if option in names else None)


def common_dtype(operands: Iterable[Argument]) -> torch.dtype:
    """Apply PyTorch's rule: 0-d tensors and then numbers count only from a higher category."""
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
    rule = rule_of(operator)
    if rule is None:
        return NOTHING
    way, positions, option_position = rule
    if way is INDEXING:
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
    if way is FIRST or (len(tensor_dtypes) == 1 and all(o.kind is TENSOR for o in operands)):
        dtype = operands[0].dtype
    else:
        dtype = common_dtype(operands)
        # The default dtype is a global that can change between calls.
        reads_values |= dtype not in tensor_dtypes and bool(tensor_dtypes)
    assert dtype is not None
    if option is not None and option.kind is DTYPE:
        dtype = option.value
    elif dtype in dtypes.EXACT:
        if way is FLOATING or (way is DIVIDING and (option is None or option.value is None)):
            dtype = torch.get_default_dtype() if tensor_dtypes else torch.float64
            reads_values = bool(tensor_dtypes)
        elif way is ACCUMULATED:
            dtype = torch.int64

    weak = None
    if dtype in dtypes.HALVES and operator.family in _UNROUNDED_SCALAR:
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
    masks = (torch.bool, torch.uint8)
    items = tuple(
        torch.bool
        if item.dtype in masks
        else torch.int64
        if item.dtype in dtypes.INTEGERS
        else None
        for item in arguments[position].value
    )
    return Promotion({position: items})
