"""Works around the rewrites that ONNX Runtime makes when it loads a model, and gets wrong.

Each node here is right when it runs alone, so no verdict on one node can catch these.
"""

import string

import numpy as np
import onnx_ir as ir

from dispatch.graph import reading
from dispatch.graph.editing import Editor
from dispatch.targets.onnxruntime import normalisations, zero_signs
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, product_with_column
from dispatch.targets.onnxruntime.bad_fusions import BAD_FUSIONS, number

_MAX_DISTANCE = 8
_FIRST_WITH_EINSUM = 12


def work_around(editor: Editor, has_accurate_layer_norm: bool = True) -> None:
    """Change the model in place."""
    model = editor.model
    measure_before_casts(editor)
    show_signs = set(zero_signs.nodes_whose_sign_shows(model.graph))
    for node in list(reading.all_nodes(model.graph)):
        if node.domain or node.graph is None:
            continue
        for must_separate in BAD_FUSIONS.get(node.op_type, ()):
            for position, value in enumerate(node.inputs):
                if reading.made_by(value) is not None and must_separate(node, position):
                    _insert_barrier(editor, node, position)
        if node.op_type == "MatMul":
            _multiply_by_column(editor, node)
        elif node in show_signs and reading.CLEARS in node.meta:
            zero_signs.drop_sign(editor, node)
        elif node.op_type in ("Add", "Sub", "Mul", "Div"):
            _keep_nearly_neutral(editor, node, node in show_signs)
        elif node.op_type == "Sqrt" and normalisations.is_near_miss(node, has_accurate_layer_norm):
            _insert_barrier(editor, node, 0)
        elif node.op_type == "Transpose" and _is_idle(node):
            # In 1.20 a Gemm beside it is transposed all the same.
            editor.replace(node, reading.operand(node, 0))
        elif node.op_type == "Where" and node in show_signs:
            zero_signs.select_exactly(editor, node)


def measure_before_casts(editor: Editor) -> None:
    """Remove each Cast that only Shape reads.

    The runtime does so too, but forgets the new reader, and may then fuse its operand away.
    """
    for node in reversed(list(reading.all_nodes(editor.model.graph))):
        if node.op_type == "Cast" and not node.domain:
            readers = node.outputs[0].consumers()
            if all(reader.op_type == "Shape" for reader in readers):
                for reader in readers:
                    reader.replace_input_with(0, node.inputs[0])


def _is_idle(transpose: ir.Node) -> bool:
    order = list(reading.attribute(transpose, "perm", (1, 0)))
    return order == sorted(order)


def _insert_barrier(editor: Editor, node: ir.Node, position: int) -> None:
    """Put a node before an operand that changes nothing, and that the runtime does not remove."""
    value = reading.operand(node, position)
    if node.op_type in ("Reshape", "BatchNormalization"):
        # Their fusions look through a Reshape.
        barrier = editor.draft(node, "Concat", [value], {"axis": 0}, [value])
    elif (shape := reading.sizes_of(value)) is None:
        barrier = editor.draft(node, "Max", [value, value], {}, [value])
    elif copy := _opaque_copy(editor, node, value, len(shape)):
        barrier = copy
    else:
        # Each 0 keeps a size. A Reshape copies no element, so it takes no time.
        barrier = editor.draft(
            node, "Reshape", [value, editor.integers([0] * len(shape))], {}, [value]
        )
    barrier.meta[reading.KEEP] = True
    if editor.insert(node, barrier):
        node.replace_input_with(position, barrier.outputs[0])


def _opaque_copy(editor: Editor, node: ir.Node, value: ir.Value, rank: int) -> ir.Node | None:
    """The runtime merges a Reshape into the Transpose before it, and cannot see through Einsum.

    That costs a copy, so it is kept for float64, where the fused product may not load at all.
    """
    is_needed = node.op_type == "MatMul" and value.dtype is ir.DataType.DOUBLE
    if not is_needed or editor.opset < _FIRST_WITH_EINSUM or not _follows_transpose(value):
        return None
    axes = string.ascii_lowercase[:rank]
    return editor.draft(node, "Einsum", [value], {"equation": f"{axes}->{axes}"}, [value])


def _multiply_by_column(editor: Editor, product: ir.Node) -> None:
    """Fused with a Transpose, the product of a matrix and a vector ignores the transposition."""
    matrix, vector = reading.operand(product, 0), reading.operand(product, 1)
    shape = reading.sizes_of(vector)
    if shape is None or len(shape) != 1 or not _follows_transpose(matrix):
        return
    steps = Steps(editor, product)
    steps.commit(product_with_column(steps))


def _follows_transpose(value: ir.Value) -> bool:
    """The runtime moves a Transpose past other nodes, so one that is some way off counts too."""
    values: set[ir.Value | None] = {value}
    for _ in range(_MAX_DISTANCE):
        nodes = [node for item in values if item and (node := item.producer())]
        if any(node.op_type == "Transpose" for node in nodes):
            return True
        values = {item for node in nodes for item in node.inputs}
    return False


def _keep_nearly_neutral(editor: Editor, node: ir.Node, shows_sign: bool) -> None:
    """The runtime drops x + c if c is 0 as a float32, and x * c if it is 1 as a float32.

    That is wrong of some float64 numbers, and of -0 + 0.
    """
    dtype = node.outputs[0].dtype
    if dtype is None or not dtype.is_floating_point():
        return
    for position in (1, 0) if node.op_type in ("Add", "Mul") else (1,):
        given, other = reading.operand(node, position), reading.operand(node, 1 - position)
        if (found := number(given)) is None or not abs(found) < 2:
            continue
        if node.op_type in ("Mul", "Div"):
            if np.float32(found) == 1 and found != 1:
                _replace_negating(editor, node, node.op_type, [other, given], negated=(0, 1))
                return
        elif np.float32(found) == 0 and (found or shows_sign):
            negated = (1,) if node.op_type == "Sub" else ()
            _replace_negating(editor, node, "Sum", [other, given], negated)
            return


def _replace_negating(
    editor: Editor, node: ir.Node, op_type: str, inputs: list[ir.Value], negated: tuple[int, ...]
) -> None:
    drafts = []
    for position in negated:
        drafts.append(editor.draft(node, "Neg", [inputs[position]], {}, [inputs[position]]))
        inputs[position] = drafts[-1].outputs[0]
    drafts.append(editor.draft(node, op_type, inputs, {}, node.outputs))
    if editor.insert(node, *drafts):
        editor.replace(node, *drafts[-1].outputs)
