"""Judges ONNX nodes, and finds a wider type in which an illegal one gives the same answer.

An ONNX operator's meaning is the same in every type, so a consistently typed node can be widened
without knowing which aten call it came from: wrapping, shifts and `finfo` constants were all
settled in the original type by the function that emitted it.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch.graph.values import element_type, tensor_type, type_name
from dispatch.matching import casting
from dispatch.targets import specification
from dispatch.targets.protocol import Target, TypedNode, Verdict

# The newest opset that onnxscript converts to by itself.
NEWEST_OPSET = 25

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
_SCALAR_ATTRIBUTES = (ir.AttributeType.INT, ir.AttributeType.FLOAT, ir.AttributeType.STRING)


class Widening(NamedTuple):
    """A repair of one node: the inputs and outputs to convert, and between which dtypes."""

    source: torch.dtype
    target: torch.dtype
    lossy: bool
    inputs: tuple[bool, ...]
    outputs: tuple[bool, ...]


class Judge:
    """The specification and a target together, at one opset, with their answers remembered."""

    def __init__(self, target: Target, opset: int) -> None:
        self.target, self.opset = target, opset
        self.verdict = functools.cache(self._verdict)
        self.widening = functools.cache(self._widening)

    def describe(
        self,
        identity: tuple[str, str, int | None],
        inputs: Sequence[ir.Value | None],
        outputs: Sequence[str | None],
        attributes: Mapping[str, ir.Attr],
    ) -> TypedNode:
        """Reduce a node, given as (domain, operator, version), to what a target is asked about."""
        domain, op_type, version = identity
        scalars = sorted(
            (name, item.value if item.type in _SCALAR_ATTRIBUTES else None)
            for name, item in attributes.items()
        )
        opset = (version or 1) if domain else self.opset
        types = tuple(map(type_name, inputs))
        return TypedNode(domain, op_type, opset, types, tuple(outputs), tuple(scalars))

    def _verdict(self, node: TypedNode) -> Verdict:
        allowed = specification.judge(node)
        if allowed.legal is False:
            return allowed
        verdict = self.target.judge(node)
        if verdict.legal is False and not verdict.reason:
            return Verdict(False, f"the target does not run {node}")
        is_specification = isinstance(self.target, specification.SpecificationTarget)
        return allowed if is_specification else verdict

    def first_legal_opset(self, nodes: Sequence[TypedNode]) -> int | None:
        """Return the lowest higher opset at which all these nodes are legal as they are."""
        for opset in range(self.opset + 1, NEWEST_OPSET + 1):
            if nodes and all(self.verdict(node._replace(opset=opset)).legal for node in nodes):
                return opset
        return None

    def _widening(self, node: TypedNode) -> Widening | None:
        schema = specification.schema_of(node.domain, node.op_type, node.opset)
        if schema is None or node.op_type in ("Cast", "BitCast"):
            return None
        pairs = list(schema.formals(node))
        if any(not kind.startswith("tensor") for _, kind in pairs):
            return None
        given = [kind for kind in node.inputs if kind]
        for kind in dict.fromkeys(given):
            source = dtypes.FROM_ONNX.get(element_type(kind))
            if source is None or source.is_complex:
                continue
            variables = [formal.variable for formal, other in pairs[: len(given)] if other == kind]
            variables = list(dict.fromkeys(variables))
            # One type variable alone, or all that have this type, as Pow's base and exponent do.
            for chosen in [*([variable] for variable in variables), variables]:
                if any(formal.variable in chosen and other != kind for formal, other in pairs):
                    continue
                inputs, outputs = (
                    tuple(
                        other == kind and formals[min(i, len(formals) - 1)].variable in chosen
                        for i, other in enumerate(types)
                    )
                    for formals, types in (
                        (schema.inputs, node.inputs),
                        (schema.outputs, node.outputs),
                    )
                )
                for target, lossy in _choices(node, source):
                    found = Widening(source, target, lossy, inputs, outputs)
                    if self.verdict(_widened(node, found)).legal:
                        return found
        return None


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


def _widened(node: TypedNode, found: Widening) -> TypedNode:
    wide = tensor_type(dtypes.TO_ONNX[found.target])
    inputs, outputs = (
        tuple(wide if change else kind for kind, change in zip(types, changes, strict=True))
        for types, changes in ((node.inputs, found.inputs), (node.outputs, found.outputs))
    )
    return node._replace(inputs=inputs, outputs=outputs)
