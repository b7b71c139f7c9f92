"""Gives back the digits that the CPU provider's kernels lose, where a model needs them.

Whether it does depends on a node's neighbours or on sizes at run time, so these are passes over the
finished model and not verdicts on single nodes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from dispatch.graph import reading, sensitivity
from dispatch.graph.editing import Editor
from dispatch.graph.reading import attribute, operand

_TYPES = ir.DataType
_NARROW = (_TYPES.FLOAT, _TYPES.FLOAT16)
# A key in a node's `meta`. The node has been seen to, and a second run leaves it alone.
_DONE = "dispatch.accurate"
_RESHAPING = frozenset("Cast Expand Flatten Identity Reshape Squeeze Transpose Unsqueeze".split())
# Halfway between the largest float8_e5m2 and the next power of two.
_E5M2_OVERFLOW = 61440


class Steps:
    """Drafts the nodes that are to stand for one node."""

    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self.editor, self.node = editor, node
        self.drafts: list[ir.Node] = []

    def __call__(self, op_type: str, *inputs: Any, like: Any = None, **attributes: Any) -> ir.Value:
        """Draft a node, whose result is `like` its first operand unless said otherwise."""
        first = next(item for item in inputs if isinstance(item, ir.Value))
        values = [
            self.editor.constant(np.array(item, first.dtype.numpy()))  # type: ignore[union-attr]
            if isinstance(item, int | float)
            else item
            for item in inputs
        ]
        draft = self.editor.draft(self.node, op_type, values, attributes, [like or first])
        return self.add(draft)

    def add(self, draft: ir.Node) -> ir.Value:
        """Take on a node that is already drafted."""
        draft.meta[_DONE] = True
        self.drafts.append(draft)
        return draft.outputs[0]

    def cast(self, value: ir.Value, dtype: Any) -> ir.Value:
        """Draft a Cast, if the value has another dtype."""
        if value.dtype is dtype:
            return value
        return self("Cast", value, like=typed(dtype, value.shape), to=int(dtype))

    def again(self, inputs: Sequence[ir.Value | None], dtype: Any = None) -> ir.Value:
        """Draft the node itself on other inputs."""
        node = self.node
        like = typed(dtype or node.outputs[0].dtype, node.outputs[0].shape)
        return self.add(self.editor.draft(node, node.op_type, inputs, node.attributes, [like]))

    def repeat(
        self, inputs: Sequence[ir.Value | None], like: Sequence[ir.Value] = (), **changes: Any
    ) -> list[ir.Value]:
        """Draft the node itself with all its results, on other inputs or with other attributes."""
        node, attributes = self.node, {**self.node.attributes, **changes}
        twin = self.editor.draft(node, node.op_type, inputs, attributes, like or node.outputs)
        twin.domain = node.domain
        twin.meta.update(node.meta)
        self.drafts.append(twin)
        return list(twin.outputs)

    def commit(self, result: ir.Value) -> None:
        """Put the drafts in the node's place, unless the target lacks one."""
        result = self.cast(result, self.node.outputs[0].dtype)
        if self.editor.insert(self.node, *self.drafts):
            self.editor.replace(self.node, result)


def typed(dtype: Any, shape: ir.Shape | None) -> ir.Value:
    """Return a model for the result of a draft."""
    return ir.Value(type=ir.TensorType(dtype), shape=shape)


def product_with_column(steps: Steps) -> ir.Value:
    """Draft a MatMul whose right operand is a vector as a product with a matrix of one column."""
    node, draft = steps.node, steps.editor.draft_with_list
    matrix, vector = operand(node, 0), operand(node, 1)
    like = typed(vector.dtype, ir.Shape([*(vector.shape or ()), 1]))
    column = steps.add(draft(node, "Unsqueeze", vector, "axes", [-1], [like]))
    (product,) = steps.repeat([matrix, column], [typed(vector.dtype, None)])
    return steps.add(draft(node, "Squeeze", product, "axes", [-1], node.outputs))


def unseen(editor: Editor, op_types: Any) -> list[ir.Node]:
    """Return the nodes of these operators that no pass here has made."""
    nodes = reading.all_nodes(editor.model.graph)
    return [n for n in nodes if n.op_type in op_types and not n.domain and _DONE not in n.meta]


def keep_tails(editor: Editor) -> None:
    """Mend the activations that are accurate only to about 1e-7, however small their result."""
    nodes = [node for node in unseen(editor, _EXACT_FORMS) if operand(node, 0).dtype in _NARROW]
    if not nodes:
        return
    sensitive = sensitivity.sensitive_values(editor.model.graph, in_layers=False)
    unmixed = _reach_an_output_unmixed(editor.model.graph)
    for node in nodes:
        result = node.outputs[0]
        if node.op_type == "Sigmoid":
            is_needed = not _only_gates(result)
        else:
            is_needed = _is_returned(result) if node.op_type == "Tanh" else result in unmixed
        if is_needed or result in sensitive:
            steps = Steps(editor, node)
            x = steps.cast(operand(node, 0), _TYPES.FLOAT)
            steps.commit(_EXACT_FORMS[node.op_type](steps, x))


def _reach_an_output_unmixed(graph: ir.Graph) -> set[ir.Value | None]:
    """In a product or a normalisation, a tiny element's error is lost among the other elements."""
    found: set[ir.Value | None] = set()
    for node in reversed(list(reading.all_nodes(graph))):
        found.update(value for value in node.outputs if value.is_graph_output())
        if node.op_type not in sensitivity.MIXING and not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


def _only_gates(value: ir.Value) -> bool:
    """A gate's error is small beside the activation that it multiplies."""
    return not value.is_graph_output() and all(
        _only_gates(reader.outputs[0])
        if reader.op_type in _RESHAPING
        else reader.op_type == "Shape"
        or (reader.op_type == "Mul" and all(reading.stored(x) is None for x in reader.inputs))
        for reader in value.consumers()
    )


def _is_returned(value: ir.Value) -> bool:
    readers = [reader for reader in value.consumers() if reader.op_type in _RESHAPING]
    return value.is_graph_output() or any(_is_returned(reader.outputs[0]) for reader in readers)


def exact_sigmoid(steps: Steps, x: ir.Value) -> ir.Value:
    """Sigmoid has no right digit from -17 down."""
    return steps("Reciprocal", steps("Add", steps("Exp", steps("Neg", x)), 1))


def _tanh(steps: Steps, x: ir.Value) -> ir.Value:
    """Tanh can exceed 1."""
    return steps("Clip", steps("Tanh", x), -1, 1)


def _exponential_unit(steps: Steps, x: ir.Value) -> ir.Value:
    """Elu, Selu and Celu subtract 1 from an exponential, which leaves nothing of a small x."""
    node = steps.node
    is_selu = node.op_type == "Selu"
    alpha = attribute(node, "alpha", 1.6732632 if is_selu else 1.0)
    below = steps("Clip", x, None, 0)
    below = steps("Div", below, alpha) if node.op_type == "Celu" else below
    # exp(x) - 1 is tanh(x / 2) * (exp(x) + 1).
    halved = steps("Tanh", steps("Mul", below, 0.5))
    curve = steps("Mul", halved, steps("Add", steps("Exp", below), 1))
    result = steps("Add", steps("Relu", x), steps("Mul", curve, alpha))
    return steps("Mul", result, attribute(node, "gamma", 1.0507010)) if is_selu else result


_EXACT_FORMS: dict[str, Callable[[Steps, ir.Value], ir.Value]] = {
    "Sigmoid": exact_sigmoid,
    "Tanh": _tanh,
    **dict.fromkeys(["Elu", "Selu", "Celu"], _exponential_unit),
}


def overflow_float8(editor: Editor) -> None:
    """A Cast to float8_e5m2 gives NaN for what only just overflows, so that is made larger."""
    for node in unseen(editor, ["Cast"]):
        if attribute(node, "to") == _TYPES.FLOAT8E5M2 and not attribute(node, "saturate", 1):
            steps = Steps(editor, node)
            x = steps.cast(operand(node, 0), _TYPES.FLOAT)
            flags = typed(_TYPES.BOOL, x.shape)
            fits = steps("Less", steps("Abs", x), _E5M2_OVERFLOW, like=flags)
            factor = steps("Sub", 2, steps.cast(fits, _TYPES.FLOAT))
            steps.commit(steps.again([steps("Mul", x, factor)]))
