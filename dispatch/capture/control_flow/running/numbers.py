"""Stand-ins for Python's and NumPy's functions of numbers, which would fix a dynamic size."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.utils.checkpoint

from dispatch._torch import internals, shape_facts
from dispatch.capture.control_flow.record.symbols import SYMBOLIC
from dispatch.capture.substitutes.size_types import is_instance

_SQRT: Any = internals.sym_sqrt
_LOG2: Any = internals.sym_log2
_UNKNOWN = (torch.Tensor, *SYMBOLIC)
_ON_FLOATS = "log log10 log1p exp sin cos tan tanh atan isnan isinf isfinite".split()


def _number(value: Any) -> Any:
    return value.item() if torch.is_tensor(value) else value


def on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a stand-in for calls that have a symbolic number or a tensor."""

    def stand_in(runtime: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs or not any(isinstance(item, _UNKNOWN) for item in args):
            return NotImplemented
        return function(*map(_number, args))

    return stand_in


def _int(value: Any) -> Any:
    if isinstance(value, torch.SymBool):
        return torch.sym_ite(value, 1, 0)
    return torch.sym_int(value)


def _in_float64(name: str) -> Callable[..., Any]:
    def compute(value: Any, base: Any = None) -> Any:
        result = getattr(torch, name)(torch.scalar_tensor(value, dtype=torch.float64)).item()
        return (
            result
            if base is None
            else result / (compute(base) if isinstance(base, SYMBOLIC) else math.log(base))
        )

    return compute


def _only_symbolic(function: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(runtime: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = len(args) == 1 and not kwargs and isinstance(args[0], SYMBOLIC)
        return function(args[0]) if is_ours else NotImplemented

    return stand_in


def _product(runtime: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
    is_ours = isinstance(values, list | tuple) and any(isinstance(v, SYMBOLIC) for v in values)
    return math.prod(values) if is_ours and not args and not kwargs else NotImplemented


def _type(runtime: Any, *args: Any, **kwargs: Any) -> Any:
    is_symbolic = len(args) == 1 and isinstance(args[0], SYMBOLIC)
    return shape_facts.kind_of(args[0]) if is_symbolic else type(*args, **kwargs)


STAND_INS: dict[Any, Callable[..., Any]] = {
    int: on_numbers(_int),
    float: on_numbers(
        lambda value: torch.sym_float(_int(value) if isinstance(value, torch.SymBool) else value)
    ),
    round: on_numbers(round),
    divmod: on_numbers(lambda a, b: (a // b, a % b)),
    **dict.fromkeys([isinstance, is_instance], lambda runtime, *args: is_instance(*args)),
    type: _type,
    math.floor: on_numbers(math.floor),
    math.ceil: on_numbers(math.ceil),
    math.trunc: on_numbers(_int),
    math.sqrt: on_numbers(lambda value: _SQRT(torch.sym_float(value))),
    math.log2: on_numbers(lambda value: _LOG2(torch.sym_float(value))),
    math.fabs: on_numbers(lambda value: abs(torch.sym_float(value))),
    **{getattr(math, name): on_numbers(_in_float64(name)) for name in _ON_FLOATS},
    **{getattr(np, name): _only_symbolic(_in_float64(name)) for name in ("log", "log2", "exp")},
    np.ceil: _only_symbolic(lambda value: torch.sym_float(math.ceil(value))),
    np.floor: _only_symbolic(lambda value: torch.sym_float(math.floor(value))),
    np.round: _only_symbolic(lambda value: torch.sym_float(round(value))),
    np.sqrt: _only_symbolic(lambda value: _SQRT(torch.sym_float(value))),
    np.prod: _product,
}
