"""Finds the inputs that an operator trusts without a check, so that none may be made up.

On unsorted boundaries, or offsets and pivots out of range, eager's answer is undefined, and its
kernel may write outside its memory.
"""

from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from dispatch._torch.internals import pytree
from dispatch.capture import dataflow, functional_form
from dispatch.matching import operators, traits

# By a part of the operator's name, the arguments that it trusts.
_TRUSTED = {
    "searchsorted": ("sorted_sequence", "sorter"),
    "bucketize": ("boundaries",),
    "histogram": ("bins",),
    "embedding_bag": ("offsets",),
    "segment_reduce": ("lengths", "offsets"),
    "grouped_mm": ("offs",),
    "ctc_loss": ("targets",),
    "unpool": ("indices",),
    "_unsafe_index": ("indices",),
    "linalg_cholesky_ex": ("self",),
    "_solve": ("pivots",),
    "lu_unpack": ("LU_pivots",),
}


def trusted_inputs(program: ExportedProgram) -> dict[Node, str]:
    """Return each such input with its operator. What the model computes is taken to be fit."""
    inputs, found = functional_form.user_inputs(program), dict[Node, str]()
    for node in program.graph.nodes:
        name = str(node.target) if hasattr(node.target, "tags") else ""
        for part in (part for part in _TRUSTED if part in name):
            given = [dataflow.arguments(node).get(argument) for argument in _TRUSTED[part]]
            trusted = [item for item in pytree.tree_leaves(given) if isinstance(item, Node)]
            reached = dataflow.sources(trusted, _passed_on)
            found |= {item: operators.of_node(node).name for item in inputs if item in reached}
    return found


def searched_sequences(program: ExportedProgram) -> list[Node]:
    """Return the tensors that an operator takes to be sorted along their last axis."""
    found: list[Any] = []
    for node in program.graph.nodes:
        if hasattr(node.target, "tags") and "searchsorted" in str(node.target):
            arguments = dataflow.arguments(node)
            if arguments.get("sorter") is None:
                found.append(arguments["sorted_sequence"])
    return found


def _passed_on(node: Node) -> list[Node]:
    """Return the tensor that a view, a copy or a cast hands on."""
    if not hasattr(node.target, "tags"):
        return []
    called = operators.of_node(node)
    is_plain = traits.of(called).may_alias or called.family in ("aten::clone", "aten::_to_copy")
    return node.all_input_nodes[:1] if is_plain else []
