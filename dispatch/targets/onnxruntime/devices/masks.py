"""Writes attention masks in fewer kernels. On a GPU each one is a launch, however small."""

import numpy as np
import onnx_ir as ir

from dispatch.fusions import masks
from dispatch.fusions.neighbours import number, only_reader
from dispatch.graph import reading
from dispatch.graph.editing import Editor
from dispatch.graph.reading import made_by, operand
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, typed
from dispatch.targets.onnxruntime.devices.ranges import MOVING

_BOOL = ir.DataType.BOOL
_MAX_DEPTH = 12


def simplify(editor: Editor) -> None:
    """Change the model in place."""
    for node in list(reading.all_nodes(editor.model.graph)):
        if node.graph is not None and made_by(node.outputs[0], "And"):
            _drop_true_operand(editor, node)
        elif node.graph is not None and made_by(node.outputs[0], "Where"):
            _shorten_bias(editor, node)


def drop_idle_checks(editor: Editor) -> None:
    """Remove attention's care for a row of minus infinity, where the mask is always finite."""
    for node in list(reading.all_nodes(editor.model.graph)):
        test = made_by(node.outputs[0], "Equal") if node.graph is not None else None
        highest = made_by(test.inputs[0], "ReduceMax") if test else None
        if test is None or highest is None or not _is_minus_infinity(test.inputs[1]):
            continue
        mask = operand(highest, 0)
        if not _is_finite(mask, _MAX_DEPTH):
            continue
        for reader in test.outputs[0].consumers():
            if reader.op_type == "Where" and _is_minus_infinity(reader.inputs[2]):
                for raised in reader.outputs[0].consumers():
                    if raised.op_type == "Max" and {*raised.inputs} == {mask, reader.outputs[0]}:
                        editor.replace(raised, mask)
            elif reader.op_type == "Not" and (cast := only_reader(reader.outputs[0], "Cast")):
                _drop_factor(editor, cast.outputs[0])


def _drop_factor(editor: Editor, factor: ir.Value) -> None:
    """The factor is 1, or there is no key and the product that it scales is 0 anyway."""
    for scaling in factor.consumers():
        product = made_by(scaling.inputs[0], "MatMul") if scaling.op_type == "Mul" else None
        if product is not None and made_by(product.inputs[0], "Softmax"):
            if product.meta.get("node") is scaling.meta.get("node") is not None:
                editor.replace(scaling, product.outputs[0])


def _is_minus_infinity(value: ir.Value | None) -> bool:
    array = reading.constant(value)
    return array is not None and not array.ndim and array == -np.inf


def _is_finite(value: ir.Value | None, depth: int) -> bool:
    if (array := reading.constant(value)) is not None:
        return bool(np.isfinite(array).all())
    if (node := made_by(value, "Cast", "Where", "ConstantOfShape", *MOVING)) is None or not depth:
        return False
    if node.op_type == "ConstantOfShape":
        fill = reading.attribute(node, "value")
        return fill is None or bool(np.isfinite(fill.numpy()).all())
    if node.op_type == "Cast" and operand(node, 0).dtype is not ir.DataType.FLOAT16:
        return False
    chosen = node.inputs[1:] if node.op_type == "Where" else node.inputs[:1]
    return all(_is_finite(item, depth - 1) for item in chosen)


def _drop_true_operand(editor: Editor, both: ir.Node) -> None:
    """An operand that is true everywhere gives only its shape, which needs no copy."""
    for side in (0, 1):
        idle, other = operand(both, side), operand(both, 1 - side)
        if masks.allows_all(idle) and (sizes := reading.sizes_of(idle)) is not None:
            steps = Steps(editor, both)
            shape = steps("Shape", idle, like=typed(ir.DataType.INT64, ir.Shape([len(sizes)])))
            steps.commit(steps("Expand", other, shape, like=both.outputs[0]))
            return


def _shorten_bias(editor: Editor, choice: ir.Node) -> None:
    """Rewrite `where(mask | ~sees, 0, -inf)`, where `sees` says that a row has a true element.

    With flags as the numbers 0 and 1, a key is hidden where its flag is below the row's `sees`.
    """
    either = made_by(choice.inputs[0], "Or")
    blind = made_by(either.inputs[1], "Not") if either else None
    test = made_by(blind.inputs[0], "Greater") if blind else None
    total = made_by(test.inputs[0], "ReduceSum") if test else None
    flags = made_by(total.inputs[0], "Cast") if total else None
    if not (either and test and total and flags) or flags.inputs[0] is not either.inputs[0]:
        return
    if number(test.inputs[1]) != 0 or not _is_minus_infinity(choice.inputs[2]):
        return
    dtype, rows = choice.outputs[0].dtype, test.outputs[0]
    steps = Steps(editor, total)
    counted = steps.cast(operand(flags, 0), dtype)
    sees = steps("Min", steps.again([counted, *total.inputs[1:]], dtype), 1)
    if total.graph is not choice.graph or not editor.insert(total, *steps.drafts):
        return
    steps = Steps(editor, choice)
    is_hidden = steps("Less", counted, sees, like=typed(_BOOL, either.outputs[0].shape))
    steps.commit(steps("Where", is_hidden, *choice.inputs[:0:-1], like=choice.outputs[0]))
    for reader in rows.consumers():
        if reader.op_type == "Cast" and reader.outputs[0].dtype is dtype:
            editor.replace(reader, sees)
