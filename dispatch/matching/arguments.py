"""Hashable descriptions of arguments, the same for FX nodes and for example values."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from dispatch import dtypes

# Kinds of argument. Plain strings compare and hash faster than the members of an enum.
TENSOR = "tensor"
SYMBOL = "symbol"  # A SymInt, SymFloat or SymBool: weakly typed, and known only at run time.
NUMBER = "number"
LIST = "list"
NONE = "None"
DTYPE = "dtype"
STRING = "str"
SETTING = "setting"  # A device, layout or memory format.
GRAPH = "graph"
UNKNOWN = "unknown"
OTHER = "other"

MAX_NESTING = 8
_LISTS = (list, tuple)


class Argument(NamedTuple):
    """Everything about an argument that can decide a match. It holds no tensor and no node.

    Attributes:
        kind: One of the constants above.
        dtype: A tensor's dtype. A number or symbol has bool, int64, float64 or complex128,
            so that `True`, `1` and `1.0` compare as different.
        value: A constant's value, a list's items, or for a tensor whether it has no dimensions.
    """

    kind: str
    dtype: torch.dtype | None = None
    value: Any = None

    def __str__(self) -> str:
        if self.kind is LIST:
            names = [str(item) for item in self.value]
            if len(names) > 3 and len(set(names)) == 1:
                return f"[{names[0]} x {len(names)}]"
            return f"[{', '.join(names[:8])}{', ...' * (len(names) > 8)}]"
        if self.dtype is None:
            return str(self.value) if self.kind in (DTYPE, SETTING, OTHER) else self.kind
        if self.kind is TENSOR:
            return dtypes.name(self.dtype)
        python = ("bool", "int", "float", "complex")[dtypes.category(self.dtype)]
        return f"Sym{python.title()}" if self.kind is SYMBOL else f"Python {python}"


NUMBER_DTYPES: dict[type, torch.dtype] = {
    bool: torch.bool,
    int: torch.int64,
    float: torch.float64,
    complex: torch.complex128,
}
_SYMBOLS: dict[type, Argument] = {
    python: Argument(SYMBOL, dtype)
    for pair, dtype in [
        ((torch.SymBool, bool), torch.bool),
        ((torch.SymInt, int), torch.int64),
        ((torch.SymFloat, float), torch.float64),
    ]
    for python in pair
}
_TENSORS = {
    dtype: (Argument(TENSOR, dtype, False), Argument(TENSOR, dtype, True))
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
_NONE = Argument(NONE)
# A named tuple's own constructor would take longer than all the rest of `describe`.
_new = tuple.__new__


def example_of(node: Node) -> Any:
    """Return the fake value that tracing left on a node, or None."""
    meta = node.meta
    return meta["val"] if "val" in meta else meta.get("example_value")


def examples_of(value: Any) -> Any:
    """Return an FX argument, or a list of them, with fake values in place of nodes."""
    if type(value) is Node:
        # `example_of`, inlined: cached dispatch comes here for each item of a list.
        meta = value.meta
        return meta["val"] if "val" in meta else meta.get("example_value")
    return [*map(examples_of, value)] if isinstance(value, _LISTS) else value


def describe(value: Any, depth: int = 0) -> Argument:
    """Describe an FX argument or an example value."""
    kind = type(value)
    if kind is Node:
        node, value = value, value.meta.get("val")
        if value is None and (value := example_of(node)) is None:
            return Argument(GRAPH if node.op == "get_attr" else UNKNOWN)
        kind = type(value)
    elif kind in NUMBER_DTYPES:
        return _new(Argument, (NUMBER, NUMBER_DTYPES[kind], value))
    if isinstance(value, torch.Tensor):
        return _TENSORS[value.dtype][not value.ndim]
    if value is None:
        return _NONE
    if kind in _SYMBOLS:
        return _SYMBOLS[kind]
    if isinstance(value, _LISTS) and depth < MAX_NESTING:
        return _new(Argument, (LIST, None, tuple([describe(item, depth + 1) for item in value])))
    return _describe_rare(value)


def _describe_rare(value: Any) -> Argument:
    if isinstance(value, torch.dtype):
        return Argument(DTYPE, None, value)
    if isinstance(value, str):
        return Argument(STRING, None, str(value))
    if isinstance(value, torch.device | torch.layout | torch.memory_format):
        return Argument(SETTING, None, type(value).__name__)
    if isinstance(value, torch.fx.GraphModule):
        return Argument(GRAPH)
    if isinstance(value, np.generic) and type(value.item()) in NUMBER_DTYPES:
        return describe(value.item())
    for python in NUMBER_DTYPES:
        if isinstance(value, python):
            return describe(python(value))
    return Argument(OTHER, None, type(value).__name__)


def leaves(argument: Argument) -> tuple[Argument, ...]:
    """Return a list's items, or the argument alone."""
    return argument.value if argument.kind is LIST else (argument,)
