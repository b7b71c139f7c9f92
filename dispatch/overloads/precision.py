"""Lets a supplement that works in float64 serve a target which has only float32."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from dispatch.overloads.registering import register
from dispatch.overloads.vocabulary import DOUBLE, FLOAT, Function, Value

_WIDEST = contextvars.ContextVar("widest", default=DOUBLE)
_FEWER_DIGITS = "without float64 on the target, the last digits of a result may differ"


def widest() -> ir.DataType:
    """Return the dtype to work in where float32's digits barely suffice."""
    return _WIDEST.get()


def register_with_float32_fallback(operator: object) -> Callable[[Function], Function]:
    """Register a supplement, and behind it the same with float32 as `widest`."""

    def add(function: Function) -> Function:
        @functools.wraps(function)
        def in_float32(*args: Any, **kwargs: Any) -> Value:
            if any(getattr(item, "dtype", None) is DOUBLE for item in args):
                raise NotImplementedError("a float64 operand needs float64")
            token = _WIDEST.set(FLOAT)
            try:
                return function(*args, **kwargs)
            finally:
                _WIDEST.reset(token)

        register(operator, fallback=True, note=_FEWER_DIGITS)(in_float32)
        return register(operator)(function)

    return add
