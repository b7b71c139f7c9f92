"""Steps round the rewrites that ONNX Runtime makes when it loads a model, and gets wrong.

Each node here is right when it runs alone, so no verdict on one node can catch these.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from dispatch.optimising import half_rounding, pruning, reading, sizes
from dispatch.optimising.editing import Editor, IsLegal
from dispatch.optimising.reading import constant, made_by, operand, optional, sizes_of

# The runtime may find one of these idle and remove it, so that its neighbours meet.
_VANISHING = tuple(
    """Identity Cast CastLike Dropout Expand Slice Reshape Squeeze Unsqueeze Transpose""".split()
)
_MAX_DISTANCE = 8


def step_round(model: ir.Model, is_legal: IsLegal | None = None, *, on_cpu: bool = True) -> None:
    """Change the model in place. A second call changes nothing.

    Args:
        is_legal: Says whether the target runs a node.
        on_cpu: Whether the model may run on the CPU provider, which computes float16 in float32.
    """
    editor = Editor(model, is_legal)
    for node in reading.all_nodes(model.graph):
        if not node.domain and any(value.type is None for value in node.outputs):
            sizes.infer(editor, node)
    if on_cpu:
        half_rounding.keep(editor)
    for node in list(reading.all_nodes(model.graph)):
        if node.domain or node.graph is None:
            continue
        if node.op_type == "Clip":
            _part_relu_from_clip(editor, node)
        elif node.op_type == "Mul":
            _part_reciprocal_from_product(editor, node)
    pruning.prune(model)


def _sources(value: ir.Value | None) -> Iterator[ir.Value]:
    """Yield the values that may come to stand in the place of this one."""
    for _ in range(_MAX_DISTANCE):
        if value is None:
            return
        yield value
        if (node := made_by(value, *_VANISHING)) is not None:
            value = node.inputs[0]
        elif (node := made_by(value, "Add", "Sub", "Mul", "Div")) is not None:
            others = [item for item in node.inputs if not _is_zero_or_one(item)]
            value = others[0] if len(others) == 1 else None
        else:
            return


def _is_zero_or_one(value: ir.Value | None) -> bool:
    array = constant(value)
    return array is not None and array.size == 1 and array.item() in (0, 1)


def _part_relu_from_clip(editor: Editor, clip: ir.Node) -> None:
    """The runtime merges a Relu into the Clip after it, and then fails to load most dtypes.

    It leaves two Clips alone, so the Relu is written as one.
    """
    *_, source = _sources(clip.inputs[0])
    relu = made_by(source, "Relu")
    if relu is None or (dtype := source.dtype) is None:
        return
    bounds = [constant(optional(clip, position)) for position in (1, 2)]
    if dtype is ir.DataType.FLOAT and all(b is not None and not np.isnan(b) for b in bounds):
        return
    # Without an upper bound, Clip would turn infinity into the greatest finite number.
    top = np.inf if dtype.is_floating_point() else dtype.max
    limits = [editor.constant(np.array(limit, dtype.numpy())) for limit in (0, top)]
    editor.substitute(relu, "Clip", [relu.inputs[0], *limits])


def _part_reciprocal_from_product(editor: Editor, product: ir.Node) -> None:
    """The runtime computes (1 / x) * y as y / x, although an integer 1 / x is mostly 0."""
    for position in (0, 1):
        for source in _sources(product.inputs[position]):
            quotient = made_by(source, "Div")
            if quotient is not None and _may_be_one(operand(quotient, 0)):
                _screen(editor, product, position)
                break


def _may_be_one(value: ir.Value) -> bool:
    if (array := constant(value)) is not None:
        return array.size == 1 and bool(array.item() == 1)
    # The runtime folds constants first, which an unoptimised model still computes.
    is_single = (shape := sizes_of(value)) is not None and set(shape) <= {1}
    return is_single and made_by(value, "ConstantOfShape", *_VANISHING) is not None


def _screen(editor: Editor, node: ir.Node, position: int) -> None:
    """Hide an operand's producer behind the greater of the operand and itself."""
    value = operand(node, position)
    screen = editor.draft(node, "Max", [value, value], {}, [value])
    if editor.insert(node, screen):
        node.replace_input_with(position, screen.outputs[0])
