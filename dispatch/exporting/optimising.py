"""onnxscript's optimiser, without the steps that would change an answer or a weight's dtype."""

import functools
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import rewriter
from onnxscript.optimizer import _constant_folding
from onnxscript.rewriter.rules.common import _no_op

from dispatch.graph.builder import REPAIR_CAST

_ROUNDS = 2
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def optimise(model: ir.Model) -> None:
    """Fold constants, rewrite and merge, in place."""
    fold = _constant_folding.FoldConstantsPass(
        shape_inference=True,
        input_size_limit=_constant_folding.DEFAULT_CONSTANT_FOLD_INPUT_SIZE_LIMIT,
        output_size_limit=_constant_folding.DEFAULT_CONSTANT_FOLD_OUTPUT_SIZE_LIMIT,
        should_fold=_should_fold,
    )
    for _ in range(_ROUNDS):
        _drop_neutral_operands(model)
        fold(model)
        rewriter.RewritePass(_rules())(model)
    for step in (
        common.RemoveUnusedNodesPass(),
        common.RemoveUnusedOpsetsPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.LiftSubgraphInitializersToMainGraphPass(),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
    ):
        step(model)


@functools.cache
def _rules() -> list[Any]:
    # onnxscript takes 1e-9 for 0 and 1.000001 for 1, and would drop the epsilon in `x + 1e-9`.
    kept = (_no_op.dropout_zero_rule, _no_op.dropout_inference_rule)
    inexact = [rule for rule in _no_op.rules if rule not in kept]
    return [rule for rule in rewriter._DEFAULT_REWRITE_RULES if rule not in inexact]


def _should_fold(node: ir.Node) -> bool | None:
    """A repair's cast of a weight stays a node, or the file would hold the wide copy."""
    source = node.inputs[0] if REPAIR_CAST in node.meta else None
    is_weight = source is not None and source.is_initializer() and source.shape != ()
    return False if is_weight else None


def _drop_neutral_operands(model: ir.Model) -> None:
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.domain or node.op_type not in _NEUTRAL or node.outputs[0].is_graph_output():
            continue
        for position in (1, 0) if node.op_type in ("Add", "Mul") else (1,):
            operand, other = node.inputs[position], node.inputs[1 - position]
            if operand is None or other is None or operand.shape != ():
                continue
            tensor = ir.convenience.get_const_tensor(operand)
            if tensor is not None and tensor.numpy() == _NEUTRAL[node.op_type]:
                node.outputs[0].replace_all_uses_with(other)
                break
