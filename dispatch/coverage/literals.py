"""Reads arguments as PyTorch's operator logs spell them, by a whitelist over `ast`."""

import ast
import dataclasses
import itertools
import math
from typing import Any

import torch

MAX_NESTING = 12
MAX_RANK = 64

_ABBREVIATIONS = {
    "b8": torch.bool,
    "u8": torch.uint8,
    "bf16": torch.bfloat16,
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    **{f"c{bits}": getattr(torch, f"complex{bits}") for bits in (32, 64, 128)},
}
_CONSTANTS = {
    name: value
    for name, value in vars(torch).items()
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format)
} | {"inf": math.inf, "nan": math.nan, **_ABBREVIATIONS}


@dataclasses.dataclass(frozen=True, slots=True)
class TensorSpec:
    """A tensor's shape and dtype. Strides bear on no translation, and are not kept."""

    shape: tuple[int, ...]
    dtype: torch.dtype


def parse(text: str) -> Any:
    """Return the value that the text spells, with `TensorSpec`s. Raises a ValueError otherwise."""
    if text.count("(") + text.count("[") + text.count("{") > MAX_NESTING:
        steps = (1 if mark in "([{" else -1 for mark in text if mark in "([{}])")
        if max(itertools.accumulate(steps)) > MAX_NESTING:
            raise ValueError(f"brackets nest deeper than the limit of {MAX_NESTING}")
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError as error:
        raise ValueError(f"the arguments are not well formed: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError("the arguments are nested too deeply") from None


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=bool() | float() | complex() | str() | None):
            return node.value
        case ast.Constant(value=int(number)) if number <= 2**63:
            return number
        case ast.List(elts=items):
            return [_value(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple([_value(item) for item in items])
        case ast.Name(id=name) | ast.Attribute(ast.Name(id="torch"), name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Call(ast.Name(id="T"), [shape, dtype, *strides], keywords) if len(
            strides
        ) <= 1 and all(keyword.arg == "stride" for keyword in keywords):
            for stride in (*strides, *(keyword.value for keyword in keywords)):
                _value(stride)
            return _tensor(_value(shape), _value(dtype))
        case ast.Subscript(dtype, ast.Tuple() | ast.Constant() as shape):
            sizes = _value(shape)
            return _tensor(sizes if isinstance(sizes, tuple) else [sizes], _value(dtype))
        case ast.UnaryOp(ast.USub(), ast.Constant() | ast.Name() as operand):
            if type(number := _value(operand)) in (int, float, complex):
                return -number
        case ast.Dict(keys, values):
            names = [_value(key) for key in keys]
            if all(isinstance(name, str) for name in names):
                return dict(zip(names, map(_value, values), strict=True))
        case ast.Call(ast.Name(id="ST")):
            raise ValueError("sparse tensors have no ONNX translation")
    raise ValueError(f"{ast.unparse(node) if node else '**':.60} is not an argument that logs hold")


def _tensor(shape: Any, dtype: Any) -> TensorSpec:
    is_shape = isinstance(shape, list | tuple) and len(shape) <= MAX_RANK
    if not is_shape or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"{shape!r:.60} is not a shape of at most {MAX_RANK} sizes")
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{dtype!r:.60} is not a dtype")
    return TensorSpec(tuple(shape), dtype)
