"""The nodes at which two right runs may part: discrete choices, and results that are not fixed."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from dispatch._torch import assertions, internals
from dispatch._torch.internals import pytree
from dispatch.capture import dataflow
from dispatch.matching import operators, traits
from dispatch.matching.arguments import example_of


def _families(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


# Floats in and out, with steps.
_STEPS = _families(
    """floor ceil round trunc fix frac sign sgn remainder fmod heaviside threshold hardshrink
    copysign angle atan2 view.dtype _unique2 unique_dim unique_consecutive mode"""
)
# These round a quotient of their own before they choose.
_ROUNDING_FIRST = (
    "quantize",
    "floor_divide",
    "div.Tensor_mode",
    "div.Scalar_mode",
    "hist",
    "grid_sampler",
)
# PyTorch leaves open which of several equal elements these take, unless a sort is stable.
_ANY_AMONG_EQUALS = _families("topk sort argsort kthvalue mode median nanmedian")
# Their vectors are unique only up to sign, or to a rotation where values are equal.
_FACTORISATIONS = {
    **dict.fromkeys(_families("_linalg_eigh linalg_eigh"), (1,)),
    **dict.fromkeys(_families("_linalg_svd linalg_svd svd"), (0, 2)),
}


def chosen(node: Node) -> list[Node]:
    """Return the results that the last bit of a float that is read can change by far more."""
    if not _is_call(node) or assertions.is_assertion(node):
        return []
    if not any(_is_float(example_of(item)) for item in dataflow.values_read(node)):
        return results(node) if may_take_any_equal(node) else []
    called = operators.of_node(node)
    if rounds_first(node) or called.name in _STEPS or called.family in _STEPS:
        return results(node)
    return [item for item in results(node) if not _is_float(example_of(item))]


def rounds_first(node: Node) -> bool:
    """Say whether a choice is made on floats that the node itself computes."""
    is_control_flow = isinstance(node.target, internals.HigherOrderOperator)
    return is_control_flow or any(part in str(node.target) for part in _ROUNDING_FIRST)


def open_results(node: Node) -> list[Node]:
    """Return the results whose values eager does not fix, as those of a random operator."""
    if not _is_call(node):
        return []
    called = operators.of_node(node)
    if positions := _FACTORISATIONS.get(called.family):
        return [item for item in results(node) if position(item) in positions]
    # In eager, the operators of `torch.onnx.ops.symbolic` only give zeros.
    is_open = dataflow.is_random(node) or called.name.startswith("onnx_symbolic::")
    is_open |= hasattr(node.target, "tags") and traits.of(called).is_uninitialised
    for body in _bodies(node):
        is_open |= any(_is_used(item) for inner in body.graph.nodes for item in open_results(inner))
    return results(node) if is_open else []


def results(node: Node) -> list[Node]:
    """Return the nodes that hold those of a call's results that are read."""
    if isinstance(example_of(node), list | tuple):
        return [user for user in node.users if user.users and example_of(user) is not None]
    return [] if example_of(node) is None else [node]


def position(result: Node) -> Any:
    """Return which of its call's results a node holds."""
    return result.args[1] if result.target is operator.getitem else 0


def may_take_any_equal(node: Node) -> bool:
    """Say whether a node may return the index of any of several equal elements."""
    if node.op != "call_function" or operators.of_node(node).family not in _ANY_AMONG_EQUALS:
        return False
    return not dataflow.arguments(node).get("stable")


def picks_equal_elements(
    node: Node, x: Any, ours: Sequence[torch.Tensor], eager: Sequence[torch.Tensor]
) -> bool:
    """Say whether two answers differ only in which of some equal elements their indices name."""
    if not may_take_any_equal(node):
        return False
    axis: Any = dataflow.arguments(node).get("dim") or 0
    for first, second in zip(ours, eager, strict=True):
        if first.shape != second.shape or first.dtype != second.dtype:
            return False
        is_indices = first.dtype is torch.int64 and (
            x.dtype is not torch.int64 or first is ours[-1]
        )
        if is_indices and x.ndim:
            if first.ndim < x.ndim:
                first, second = first.unsqueeze(axis), second.unsqueeze(axis)
            is_repeated = (first.sort(axis).values.diff(dim=axis) == 0).any()
            if is_repeated or ((first < 0) | (first >= x.shape[axis])).any():
                return False
            first, second = x.cpu().gather(axis, first), x.cpu().gather(axis, second)
        if not ((first == second) | (first.isnan() & second.isnan())).all():
            return False
    return True


def _is_call(node: Node) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem


def _bodies(node: Node) -> list[GraphModule]:
    attributes = [item for item in node.all_input_nodes if item.op == "get_attr"]
    found = [getattr(node.graph.owning_module, str(item.target)) for item in attributes]
    return [item for item in found if isinstance(item, GraphModule)]


def _is_used(node: Node) -> bool:
    return node in dataflow.sources([node.graph.output_node()], dataflow.values_read)


def _is_float(example: Any) -> bool:
    """A float of one byte is so coarse that a cast to it is a choice."""
    return any(
        isinstance(leaf, float | torch.SymFloat)
        or (torch.is_tensor(leaf) and leaf.is_complex())
        or (torch.is_tensor(leaf) and leaf.is_floating_point() and leaf.element_size() > 1)
        for leaf in pytree.tree_leaves(example)
    )
