"""Keeps the sign of a zero where a later division turns it into the sign of an infinity.

ONNX Runtime's Where may turn -0 into 0. The exact form takes several nodes, so it is written only
where the sign shows, which depends on the nodes that follow.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from dispatch.graph.editing import Editor
from dispatch.graph.reading import all_nodes, made_by, operand
from dispatch.targets.onnxruntime.accuracy_quirks import Steps
from dispatch.targets.onnxruntime.bad_fusions import number

# The position of the operand that an operator may divide by. signbit and atan2 divide too.
_DIVISORS = {"Div": 1, "Reciprocal": 0, "Pow": 0}
# The sign of a zero among their results does not depend on that of an operand, or is not fixed.
_ERASING = frozenset(
    """Abs Exp Log Cos Cosh Acos Sigmoid Softplus Softmax LogSoftmax MatMul Gemm Conv Einsum
    LayerNormalization RMSNormalization ReduceMean ReduceSum ReduceL1 ReduceL2 ReduceSumSquare
    Shape Size""".split()
)


def nodes_whose_sign_shows(graph: ir.Graph) -> list[ir.Node]:
    """Return the nodes whose result reaches a divisor in another call.

    An overload that divides by a value of its own has seen to the sign itself.
    """
    dividers: dict[ir.Value, set[object]] = {}
    found = []
    for node in reversed(list(all_nodes(graph))):
        if node.domain or node.op_type in _ERASING:
            continue
        call = node.meta.get("node", node)
        later = {item for value in node.outputs for item in dividers.get(value, ())}
        if later - {call}:
            found.append(node)
        if _erases_by_number(node):
            continue
        for position, value in enumerate(node.inputs):
            own = {call} if _DIVISORS.get(node.op_type) == position else set()
            if value is not None and (later or own) and _is_float(value):
                dividers.setdefault(value, set()).update(later, own)
    return found


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def _erases_by_number(node: ir.Node) -> bool:
    if node.op_type == "Pow":
        exponent = number(node.inputs[1])
        return exponent is not None and exponent % 2 != 1
    return node.op_type in ("Add", "Sub") and any(map(number, node.inputs))


def drop_sign(editor: Editor, node: ir.Node) -> None:
    """Turn -0 into 0 by adding 0. The runtime would remove an Add that does so."""
    steps = Steps(editor, node)
    steps.commit(steps("Sum", steps.again(node.inputs), 0))


def select_exactly(editor: Editor, where: ir.Node) -> None:
    """Write a Where as a difference of two that lose no sign.

    The runtime keeps the sign of the last operand if the one before it is a single number, and
    if the condition is no Not, which it would undo by swapping the two.
    """
    condition, first, second = (operand(where, position) for position in range(3))
    (result,) = where.outputs
    if result.dtype is None or not _is_float(result):
        return
    if repr(number(first)) not in ("None", "-0.0") and made_by(condition, "Not") is None:
        return
    drafts = []

    def add(op_type: str, *inputs: Any, like: ir.Value | None = None) -> ir.Value:
        like = like or ir.Value(type=result.type)
        drafts.append(editor.draft(where, op_type, inputs, {}, [like]))
        return drafts[-1].outputs[0]

    true, zero = (
        editor.constant(np.array(True)),
        editor.constant(np.zeros((), result.dtype.numpy())),
    )
    takes_second = add("Xor", condition, true, like=condition)
    takes_first = add("Xor", takes_second, true, like=condition)
    # first - 0 where the condition holds, and -0 - -second elsewhere.
    minuend = add("Neg", add("Where", takes_second, zero, add("Neg", first, like=first)))
    subtrahend = add("Where", takes_first, zero, add("Neg", second, like=second))
    difference = add("Sub", minuend, subtrahend, like=result)
    if editor.insert(where, *drafts):
        editor.replace(where, difference)
