"""Spells `flex_attention` out in plain operators, with its score and mask functions inlined."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

from dispatch._torch import internals
from dispatch._torch.internals import pytree

_VMAP_LEVELS = {"_vmap_decrement_nesting": 1, "_vmap_increment_nesting": -1}
_CHECKS_METADATA = torch.ops.aten._assert_tensor_metadata.default


def spelled_out(program: ExportedProgram) -> ExportedProgram:
    """Return a program without the operator. The given one is left as it is."""
    if not _calls(program.graph_module):
        return program
    program, module = copy.copy(program), copy.deepcopy(program.graph_module)
    internals.set_graph(program, module, program.graph_signature)
    for owner, call in _calls(module):
        _replace(owner, call)
        _drop_block_masks(owner.graph)
        owner.delete_all_unused_submodules()
        owner.recompile()
    return program


def _drop_block_masks(graph: Graph) -> None:
    """Nothing reads their blocks now. They are made under vmap, which counts as a side effect."""
    region: list[Node] = []
    depth = 0
    for node in reversed(graph.nodes):
        depth += _VMAP_LEVELS.get(getattr(node.target, "__name__", ""), 0)
        if depth or region:
            region.append(node)
        elif not node.users and (node.target is _CHECKS_METADATA or not node.is_impure()):
            graph.erase_node(node)
        if region and not depth:
            if _is_self_contained(region):
                for member in region:
                    graph.erase_node(member)
            region = []


def _is_self_contained(region: list[Node]) -> bool:
    """Say whether these nodes give nothing to another, and write to none."""
    members = set(region)
    written = [node.args[0] for node in region if _writes(node)]
    return all(members.issuperset(node.users) for node in region) and members.issuperset(written)


def _writes(node: Node) -> bool:
    is_operator = isinstance(node.target, internals.OpOverload)
    return is_operator and internals.schema_of_operator(node.target).is_mutable


def _calls(module: GraphModule) -> list[tuple[GraphModule, Node]]:
    operator = torch.ops.higher_order.flex_attention
    return [
        (owner, node)
        for owner in module.modules()
        if isinstance(owner, GraphModule)
        for node in owner.graph.find_nodes(op="call_function", target=operator)
    ]


def _replace(owner: GraphModule, call: Node) -> None:
    arguments: Any = call.args
    query, key, value, score, block_mask, scale, _, score_captures, mask_captures = arguments
    # Like eager, this reads only the mask's function. Its blocks just say what may be skipped.
    functions: list[Any] = [owner.get_submodule(item.target) for item in (score, block_mask[-1])]
    operands = (query, key, value, scale, score_captures, mask_captures)
    examples = pytree.tree_map_only(Node, lambda node: node.meta["val"], operands)
    leaves, structure = pytree.tree_flatten(examples)

    def attend(*flat: Any) -> Any:
        return _attention(*functions, *pytree.tree_unflatten(flat, structure))

    with (
        internals.shape_settings(backed_size_oblivious=True),
        internals.detect_fake_mode(leaves),
        internals.enable_python_dispatcher(),
        torch.no_grad(),
    ):
        # The tracer tells tensors apart by identity, and the keys may be the values too.
        leaves = [item.detach() if isinstance(item, Tensor) else item for item in leaves]
        traced = internals.make_fx(attend)(*leaves)
    place = {
        name: call.meta[name] for name in call.meta.keys() & {"stack_trace", "nn_module_stack"}
    }
    for node in traced.graph.nodes:
        node.meta.update(place)
    placeholders = traced.graph.find_nodes(op="placeholder")
    copies = dict(zip(placeholders, pytree.tree_leaves(operands), strict=True))
    with owner.graph.inserting_before(call):
        results: Any = owner.graph.graph_copy(traced.graph, copies)
    for selection in list(call.users):
        result = results[selection.args[1]]
        selection.replace_all_uses_with(result)
        owner.graph.erase_node(selection)
        # The program's signature knows its results by name.
        result.name = selection.name
    owner.graph.erase_node(call)


def _attention(
    score_function: Callable[..., Tensor],
    mask_function: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: Any,
    score_captures: tuple[Any, ...],
    mask_captures: tuple[Any, ...],
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the result, and each row's log-sum-exp and maximum in the base of two."""
    if (sharing := query.shape[1] // key.shape[1]) != 1:
        key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(wide) @ key.to(wide).mT * scale

    def one_score(score: Tensor, *position: Tensor) -> Tensor:
        is_seen = mask_function(*position, *mask_captures)
        return torch.where(is_seen, score_function(score, *position, *score_captures), -math.inf)

    def over_axis(function: Callable[..., Tensor], axis: int) -> Callable[..., Tensor]:
        return torch.vmap(function, (0, *(0 if other == axis else None for other in range(4))))

    positions = [torch.arange(size, device=scores.device) for size in scores.shape]
    scores = functools.reduce(over_axis, (3, 2, 1, 0), one_score)(scores, *positions).to(wide)
    largest = scores.amax(-1)
    weights = torch.where((largest == -math.inf).unsqueeze(-1), 0, scores.softmax(-1))
    result = weights.to(query.dtype) @ value.to(query.dtype)
    return result, scores.logsumexp(-1) / math.log(2), largest / math.log(2)
