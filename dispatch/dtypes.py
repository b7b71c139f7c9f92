"""Torch dtypes: their ONNX counterparts, and which of them hold which values."""

import functools
import math

import onnx_ir as ir
import torch

TO_ONNX: dict[torch.dtype, ir.DataType] = {
    torch.bool: ir.DataType.BOOL,
    torch.uint8: ir.DataType.UINT8,
    torch.int8: ir.DataType.INT8,
    torch.int16: ir.DataType.INT16,
    torch.uint16: ir.DataType.UINT16,
    torch.int32: ir.DataType.INT32,
    torch.uint32: ir.DataType.UINT32,
    torch.int64: ir.DataType.INT64,
    torch.uint64: ir.DataType.UINT64,
    torch.float16: ir.DataType.FLOAT16,
    torch.bfloat16: ir.DataType.BFLOAT16,
    torch.float32: ir.DataType.FLOAT,
    torch.float64: ir.DataType.DOUBLE,
    torch.complex64: ir.DataType.COMPLEX64,
    torch.complex128: ir.DataType.COMPLEX128,
    torch.float8_e4m3fn: ir.DataType.FLOAT8E4M3FN,
    torch.float8_e4m3fnuz: ir.DataType.FLOAT8E4M3FNUZ,
    torch.float8_e5m2: ir.DataType.FLOAT8E5M2,
    torch.float8_e5m2fnuz: ir.DataType.FLOAT8E5M2FNUZ,
    torch.float8_e8m0fnu: ir.DataType.FLOAT8E8M0,
    torch.float4_e2m1fn_x2: ir.DataType.FLOAT4E2M1,
}
FROM_ONNX = {onnx: dtype for dtype, onnx in TO_ONNX.items()}

# ONNX operators take no complex tensors, so those travel as real ones with a last axis of two.
REAL_PART = {
    torch.complex32: torch.float16,
    torch.complex64: torch.float32,
    torch.complex128: torch.float64,
}
COMPLEX_OF = {real: dtype for dtype, real in REAL_PART.items()}

ALL = frozenset(TO_ONNX).difference(REAL_PART)
HALVES = frozenset({torch.float16, torch.bfloat16})
FLOATS = HALVES | {torch.float32, torch.float64}
INTEGERS = frozenset(dtype for dtype in ALL if TO_ONNX[dtype].is_integer())
NUMBERS = FLOATS | INTEGERS
EXACT = INTEGERS | {torch.bool}

BOOLEAN, INTEGER, FLOATING, COMPLEX = range(4)


def name(dtype: torch.dtype) -> str:
    """Return the dtype as a user writes it after `torch.`."""
    return str(dtype).removeprefix("torch.")


def named(text: str) -> torch.dtype:
    """Return the dtype called `text`, or raise a ValueError that lists the common ones."""
    dtype = vars(torch).get(text.strip().removeprefix("torch."))
    if not isinstance(dtype, torch.dtype):
        common = ", ".join(name(known) for known in TO_ONNX if known in NUMBERS | EXACT)
        raise ValueError(f"{text!r} is not a torch dtype; choose from {common}")
    return dtype


def stored(dtype: torch.dtype) -> ir.DataType:
    """Return the element type of the ONNX tensor that carries a tensor of `dtype`."""
    return TO_ONNX[REAL_PART.get(dtype, dtype)]


def category(dtype: torch.dtype) -> int:
    """Return the dtype's step on PyTorch's promotion ladder."""
    if dtype.is_complex:
        return COMPLEX
    if dtype.is_floating_point:
        return FLOATING
    return BOOLEAN if dtype is torch.bool else INTEGER


@functools.cache
def contains(wide: torch.dtype, narrow: torch.dtype) -> bool:
    """Say whether every value of `narrow` is exactly a value of `wide`."""
    if wide is narrow or narrow is torch.bool:
        return True
    if category(wide) < category(narrow) or torch.float4_e2m1fn_x2 in (wide, narrow):
        return False
    if wide in INTEGERS:
        outer, inner = torch.iinfo(wide), torch.iinfo(narrow)
        return outer.min <= inner.min and inner.max <= outer.max
    limits = torch.finfo(wide)
    if narrow in INTEGERS:
        return torch.iinfo(narrow).max <= 2 / limits.eps
    given = torch.finfo(narrow)
    return limits.eps <= given.eps and limits.max >= given.max and limits.tiny <= given.tiny


def holds(dtype: torch.dtype, number: complex) -> bool:
    """Say whether a Python number is within the range of `dtype`, rounding aside."""
    if isinstance(number, bool):
        return True
    if isinstance(number, complex):
        return dtype.is_complex
    if dtype in INTEGERS:
        bounds = torch.iinfo(dtype)
        return isinstance(number, int) and bounds.min <= number <= bounds.max
    if category(dtype) < FLOATING or dtype is torch.float4_e2m1fn_x2:
        return False
    return abs(number) <= torch.finfo(dtype).max or abs(number) == math.inf or number != number
