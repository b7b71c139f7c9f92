"""Reads the assertions that torch.export leaves in a graph."""

import re
from typing import Any

import torch
from torch.fx import Node

from dispatch._torch import internals

ON_NUMBER = torch.ops.aten._assert_scalar.default
_ON_TENSOR = (torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg)
_ON_METADATA = (
    torch.ops.aten._assert_tensor_metadata.default,
    torch.ops.aten.sym_constrain_range_for_size.default,
)
_GENERATED = re.compile(r"Runtime assertion failed for expression (.*) on node '\w+'", re.DOTALL)
# torch names a number that depends on the data u0 or zuf0, and an input's size s0.
_FROM_DATA = re.compile(r"\b(?:u|zuf)\d+\b")
_BOUND = re.compile(r"(u\d+) (?:>= 0|<= (\d+))")


def is_assertion(node: Node) -> bool:
    """Say whether a node stops eager where its first argument is false."""
    return node.target is ON_NUMBER or node.target in _ON_TENSOR


def checks_metadata(node: Node) -> bool:
    """Say whether a node only restates a dtype, a device or a range that capture has settled."""
    return node.target in _ON_METADATA


def message(node: Node) -> str:
    """Return what an assertion requires, in the user's words if it has them."""
    text = str(node.args[1]) if len(node.args) > 1 else "an assertion on the data"
    generated = _GENERATED.fullmatch(text)
    if generated and (names := dict.fromkeys(_FROM_DATA.findall(text))):
        return f"{generated[1]}, with {' and '.join(names)} taken from the data"
    return text


def is_redundant(node: Node, trust_bounds: bool) -> bool:
    """Say whether torch added an assertion that needs no guard of its own.

    Those on the inputs' sizes are examined with the other conditions. And torch asserts the bounds
    that it knows of a result's size, as that `nonzero` finds no more elements than there are.

    Args:
        trust_bounds: Whether torch still knows which upper bounds the model asked for.
    """
    if not isinstance(claim := node.args[0], Node):
        return bool(claim)
    generated = _GENERATED.fullmatch(str(node.args[-1]))
    if generated is None:
        return False
    if not _FROM_DATA.search(generated[1]):
        return True
    bound, size = _BOUND.fullmatch(generated[1]), next(iter(claim.all_input_nodes), None)
    if bound is None or size is None or size.target is not torch.ops.aten.sym_size.int:
        return False
    return bound[2] is None or (trust_bounds and not _is_asked_of(size, bound[1]))


def _is_asked_of(size: Node, name: str) -> bool:
    tensor: Any = size.all_input_nodes[0].meta["val"]
    if not isinstance(size.meta.get("val"), torch.SymInt):
        return True
    asked = internals.detect_fake_mode([tensor]).shape_env.deferred_runtime_asserts.values()
    symbols = {name, *map(str, internals.expression_of(size.meta["val"]).free_symbols)}
    return any(symbols & set(map(str, item.expr.free_symbols)) for items in asked for item in items)
