"""Rewrites of branches and sequences whose course is known before the model runs."""

import onnx_ir as ir

from dispatch.graph.editing import Editor
from dispatch.graph.reading import (
    attribute,
    constant,
    integers,
    made_by,
    operand,
    optional,
    sizes_of,
)
from dispatch.passes.rewrites.rewrite import rewrite


@rewrite("If")
def take_branch(editor: Editor, node: ir.Node) -> bool:
    """With a constant condition, the other branch never runs."""
    condition = constant(node.inputs[0])
    if condition is None or node.graph is None:
        return False
    branch: ir.Graph = attribute(node, "then_branch" if condition.item() else "else_branch")
    results, moved = list(branch.outputs), list(branch)
    if branch.initializers:
        return False
    branch.outputs.clear()
    branch.remove(moved)
    for inner in moved:
        # A name was unique only within the branch.
        inner.name = editor.name("node_branch")
        for value in inner.outputs:
            value.name = value.name and editor.name("branch")
    node.graph.insert_before(node, moved)
    editor.fresh += moved
    return editor.replace(node, *results, must=True)


@rewrite("SplitToSequence")
def split_at_once(editor: Editor, node: ir.Node) -> bool:
    """If the pieces can be counted and are only picked out one by one, Split gives the same."""
    source, (sequence,) = operand(node, 0), node.outputs
    axis, lengths = attribute(node, "axis", 0), _lengths(node)
    picks = [(user, integers(user, "position", 1)) for user in sequence.consumers()]
    if not lengths or sequence.is_graph_output() or source.type is None:
        return False
    for user, position in picks:
        if user.op_type != "SequenceAt" or user.graph is not node.graph or position is None:
            return False
        if not -len(lengths) <= position[0] < len(lengths):
            return False
    like = [ir.Value(type=source.type)]
    drafts = [
        editor.draft_with_list(
            node, "Split", source, "split", lengths, like * len(lengths), axis=axis
        )
    ]
    pieces = list(drafts[0].outputs)
    if optional(node, 1) is None and not attribute(node, "keepdims", 1):
        drafts += [
            editor.draft_with_list(node, "Squeeze", piece, "axes", [axis], like) for piece in pieces
        ]
        pieces = [squeeze.outputs[0] for squeeze in drafts[1:]]
    if not editor.insert(node, *drafts):
        return False
    for user, position in picks:
        assert position is not None
        editor.replace(user, pieces[position[0]])
    return node.graph is None


def _lengths(node: ir.Node) -> list[int] | None:
    shape, step = sizes_of(node.inputs[0]), 1
    if (given := optional(node, 1)) is not None:
        array = constant(given)
        if array is None or array.ndim:
            return None if array is None else array.tolist()
        step = array.item()
    size = shape[attribute(node, "axis", 0)] if shape else None
    if not isinstance(size, int) or step < 1:
        return None
    return [min(step, size - start) for start in range(0, size, step)]


@rewrite("SequenceAt")
def pick_element(editor: Editor, node: ir.Node) -> bool:
    """A sequence holds the very tensors that it was made of."""
    sequence, position = made_by(node.inputs[0], "SequenceConstruct"), constant(node.inputs[1])
    if sequence is None or position is None:
        return False
    count = len(sequence.inputs)
    is_within = -count <= position.item() < count
    return is_within and editor.replace(node, operand(sequence, position.item()))
