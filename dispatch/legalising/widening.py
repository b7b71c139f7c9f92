"""Widening: the pattern that computes any node in a wider dtype, and casts its results back.

An ONNX operator's meaning is the same in every type, so a consistently typed node can be widened
without knowing which aten call it came from: wrapping, shifts and `finfo` constants were all
settled in the original type by the function that emitted it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch.graph.builder import Builder, Draft
from dispatch.graph.schemas import Formal, formal_at, schema_of
from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import Value, element_type, tensor_type
from dispatch.matching import casting

# These only move, pick or compare values, so any type that holds the values will do.
_SELECTING = frozenset(
    """Where Pad Trilu Max Min Clip Relu Sign ReduceMax ReduceMin ArgMax ArgMin TopK Unique NonZero
    Equal Less LessOrEqual Greater GreaterOrEqual MaxPool DepthToSpace SpaceToDepth Tile Expand
    Gather GatherElements GatherND ScatterND ScatterElements Concat Split Slice Transpose Reshape
    Compress Size Shape Range IsNaN IsInf Floor Ceil Round Identity Squeeze Unsqueeze Flatten
    Resize""".split()
)
# These give the same integer in a wider integer type, once the result has wrapped back.
_WRAPPING = frozenset(
    """Add Sub Mul Div Mod Neg Abs MatMul Gemm Einsum CumSum ReduceSum ReduceProd ReduceL1 PRelu
    ReduceSumSquare Pow Sum BitwiseAnd BitwiseOr BitwiseXor ScatterND ScatterElements""".split()
)
_USABLE = frozenset(dtypes.NUMBERS - dtypes.HALVES - {torch.uint16, torch.uint32, torch.uint64})


class Widening(NamedTuple):
    """A repair of one node: the inputs and outputs to convert, and between which dtypes."""

    source: torch.dtype
    target: torch.dtype
    lossy: bool
    inputs: tuple[bool, ...]
    outputs: tuple[bool, ...]

    def of(self, node: TypedNode) -> TypedNode:
        """Return the node as it would be once widened."""
        wide = tensor_type(dtypes.TO_ONNX[self.target])
        inputs, outputs = (
            tuple(wide if change else kind for kind, change in zip(types, changes, strict=True))
            for types, changes in ((node.inputs, self.inputs), (node.outputs, self.outputs))
        )
        return node._replace(inputs=inputs, outputs=outputs)

    def apply(self, builder: Builder, draft: Draft) -> list[ir.Value | None]:
        """Place the widened node between its casts."""
        wide, narrow = dtypes.TO_ONNX[self.target], dtypes.TO_ONNX[self.source]
        inputs = [
            builder.cast(value, wide, repair=True) if change and value is not None else value
            for value, change in zip(draft.inputs, self.inputs, strict=True)
        ]
        outputs = [
            Value(type=ir.TensorType(wide) if change else value.type, shape=value.shape)
            for value, change in zip(draft.outputs, self.outputs, strict=True)
        ]
        placed = builder.place(draft._replace(inputs=inputs, outputs=outputs))
        return [
            builder.cast(value, narrow, repair=True) if change else value
            for value, change in zip(placed, self.outputs, strict=True)
        ]


def options(node: TypedNode, written_opset: int) -> Iterator[Widening]:
    """Yield the widenings that keep the node's meaning, the best of each type variable first."""
    schema = schema_of(node.domain, node.op_type, written_opset)
    if schema is None or node.op_type in ("Cast", "BitCast"):
        return
    pairs = list(schema.formals(node))
    if any(not kind.startswith("tensor") for _, kind in pairs):
        return
    given = [kind for kind in node.inputs if kind]
    for kind in dict.fromkeys(given):
        source = dtypes.FROM_ONNX.get(element_type(kind))
        if source is None or source.is_complex:
            continue
        # A fixed type, such as that of a shape, has nothing to widen to.
        formals = [formal for formal, other in pairs[: len(given)] if other == kind]
        variables = tuple(dict.fromkeys(item.variable for item in formals if len(item.allowed) > 1))
        # One type variable alone, or all that have this type, as Pow's base and exponent do.
        for chosen in dict.fromkeys([*((variable,) for variable in variables), variables]):
            if chosen and all(other == kind for item, other in pairs if item.variable in chosen):
                inputs = _belong_to(chosen, schema.inputs, node.inputs)
                outputs = _belong_to(chosen, schema.outputs, node.outputs)
                for target, lossy in _choices(node, source):
                    yield Widening(source, target, lossy, inputs, outputs)


def _belong_to(
    variables: Sequence[str], formals: Sequence[Formal], types: Sequence[str | None]
) -> tuple[bool, ...]:
    return tuple(
        kind is not None and formal_at(formals, position).variable in variables
        for position, kind in enumerate(types)
    )


def _choices(node: TypedNode, source: torch.dtype) -> list[tuple[torch.dtype, bool]]:
    choices = casting.choices(source, _USABLE)
    if source.is_floating_point:
        return choices
    attributes = dict(node.attributes)
    selects = node.op_type in _SELECTING and attributes.get("reduction") not in ("add", "mul")
    if selects and (node.op_type != "Resize" or attributes.get("mode", "nearest") == "nearest"):
        return [(torch.uint8, False)] * (source is torch.bool) + choices
    if node.op_type not in _WRAPPING:
        return []
    if source is torch.bool and node.op_type in ("Sub", "Neg", "Div", "Mod"):
        return []
    is_division = node.op_type in ("Div", "Mod")
    ranked = [(dtype, lossy or dtype.is_floating_point) for dtype, lossy in choices]
    return sorted((pair for pair in ranked if not (is_division and pair[1])), key=lambda c: c[1])
