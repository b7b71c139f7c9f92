"""`guard_sizes=True`: puts the conditions into the graph, so that a run outside them fails."""

import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import onnx_ir as ir
import sympy

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.graph.reading import KEEP
from dispatch.graph.typed_nodes import traced_twin
from dispatch.graph.values import op
from dispatch.legalising.legaliser import Legaliser
from dispatch.matching.arguments import example_of
from dispatch.options import Options
from dispatch.sizes import axes
from dispatch.sizes.assumptions import Assumptions
from dispatch.sizes.conditions import Condition, Origin

# The key in a model's `meta` for the conditions that it enforces.
ENFORCED = "dispatch.enforced"

_INT64, _DOUBLE = ir.DataType.INT64, ir.DataType.DOUBLE


def _folded(op_type: str) -> Callable[..., Any]:
    return lambda *values: functools.reduce(getattr(op, op_type), values)


def _floor_division(left: Any, right: Any) -> Any:
    return op.Div(op.Sub(left, op.Mod(left, right)), right)


def _true_division(left: Any, right: Any) -> Any:
    return op.Div(op.Cast(left, to=_DOUBLE), op.Cast(right, to=_DOUBLE))


# The operators for the classes of sympy and of torch's additions to it, by name.
_MEANINGS: dict[str, Callable[..., Any]] = {
    **{name: _folded(name) for name in ("Add", "Mul", "Min", "Max", "And", "Or")},
    **dict.fromkeys(["FloorDiv", "CleanDiv"], _floor_division),
    **dict.fromkeys(["Mod", "PythonMod"], op.Mod),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], op.Pow),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], _true_division),
    "Abs": op.Abs,
    "Not": op.Not,
    "Equality": op.Equal,
    "Unequality": lambda left, right: op.Not(op.Equal(left, right)),
    "StrictLessThan": op.Less,
    "LessThan": op.LessOrEqual,
    "StrictGreaterThan": op.Greater,
    "GreaterThan": op.GreaterOrEqual,
    "ToFloat": lambda value: op.Cast(value, to=_DOUBLE),
    "TruncToInt": lambda value: op.Cast(value, to=_INT64),
    "FloorToInt": lambda value: op.Cast(op.Floor(value), to=_INT64),
    "CeilToInt": lambda value: op.Cast(op.Ceil(value), to=_INT64),
    "RoundToInt": lambda value: op.Cast(op.Round(value), to=_INT64),
    "OpaqueUnaryFn_sqrt": lambda value: op.Sqrt(op.Cast(value, to=_DOUBLE)),
}


def guard(model: ir.Model, assumptions: Assumptions, options: Options) -> list[Diagnostic]:
    """Make every output wait for the conditions. Return an error for any that ONNX cannot state."""
    graph, legaliser, found = model.graph, options.legaliser(), []
    enforced = [*_declared(assumptions), *(harm.condition for harm in assumptions.harms)]
    model.meta[ENFORCED] = enforced
    if not enforced:
        return []
    with legaliser.recording():
        writer, one = _Writer(graph, assumptions, legaliser), legaliser.constant([1], _INT64)
        checks = []
        for condition in enforced:
            text = condition.spelled(assumptions.axes)
            try:
                is_broken = op.Cast(op.Not(writer.value(condition.expression)), to=_INT64)
            except KeyError:
                headline = f"guard_sizes cannot put {text} into the graph"
                help = "export without guard_sizes, and check this before each run"
                rule, location = rules.ASSEMBLY_FAILED, condition.location
                found.append(Diagnostic(rule, headline, location=location, help=help))
                continue
            # No runtime can make two elements of one. Its error then gives the node's name.
            checks.append(op.Reshape(one, op.Reshape(op.Add(is_broken, 1), [1])))
            checks[-1].producer().name = "requires " + re.sub(r"\s+", " ", text)
        passed = functools.reduce(op.Min, checks, one)
        guarded = [_after(passed, value) for value in map(writer.twin, graph.outputs)]
    nodes = legaliser.prune(0, guarded)
    writer.connect()
    for node in nodes:
        node.meta[KEEP] = True
    graph.extend(nodes)
    for position, (old, new) in enumerate(zip(list(graph.outputs), guarded, strict=True)):
        new.type, new.shape = old.type, old.shape
        new.meta.update(old.meta)
        if old.producer() is not None:
            old.name, new.name = f"{old.name}_unguarded", old.name
        graph.outputs[position] = new
    return found


def _after(one: Any, value: Any) -> Any:
    """Copy a value in a way that needs the vector [1]. A runtime would merge a Reshape away."""
    copy = op.Expand(value, one)
    return op.Squeeze(copy, [0]) if value.rank == 0 else copy


def _declared(assumptions: Assumptions) -> Iterator[Condition]:
    """Yield what the user or the file declares, and no runtime checks: ranges and shared names."""
    first: dict[str, axes.Axis] = {}
    for axis in assumptions.axes:
        if axis.symbol is None or (axis.size.is_number and axis.index is not None):
            continue
        symbol, declared = axis.symbol, axis.declared
        scale, offset = declared.scale, declared.offset
        claims = []
        if axis.size.free_symbols <= axes.by_symbol(assumptions.axes).keys():
            claims.append(sympy.Eq(symbol, axis.size))
        if declared.lowest:
            claims.append(sympy.Ge(symbol, scale * declared.lowest + offset, evaluate=False))
        if declared.highest < math.inf:
            claims.append(sympy.Le(symbol, scale * int(declared.highest) + offset))
        other = first.setdefault(declared.root, axis)
        theirs = (other.symbol - other.declared.offset) * scale  # type: ignore[operator]
        claims.append(sympy.Eq((symbol - offset) * other.declared.scale, theirs))
        for claim in dict.fromkeys(claims):
            if claim.free_symbols:
                yield Condition(claim, Origin.OWN_MODEL, Location())


class _Writer:
    """Computes expressions in sizes with ONNX nodes."""

    def __init__(self, graph: ir.Graph, assumptions: Assumptions, legaliser: Legaliser) -> None:
        self._legaliser = legaliser
        self._twins: dict[ir.Value, ir.Value] = {}
        inputs = {value.meta["node"].name: value for value in graph.inputs if "node" in value.meta}
        self._places: dict[Any, tuple[ir.Value, int | None]] = {}
        # Sizes and numbers that depend on the data are results of nodes.
        made = [(value, node.meta.get("node")) for node in graph for value in node.outputs]
        for value, origin in made:
            example: Any = example_of(origin) if origin and origin.name == value.name else None
            sizes: Any = (
                enumerate(example.shape) if hasattr(example, "shape") else [(None, example)]
            )
            for index, size in sizes:
                if hasattr(size, "node"):
                    self._places.setdefault(size.node.expr, (value, index))
        for symbol, axis in axes.by_symbol(assumptions.axes).items():
            self._places[symbol] = inputs[axis.name], axis.index

    def twin(self, value: ir.Value) -> ir.Value:
        """Stand in for a value of the model until `connect`. It claims to know no size."""
        if value not in self._twins:
            self._twins[value] = traced_twin(value)
            self._twins[value].shape = (
                None if value.shape is None else ir.Shape([None] * len(value.shape))
            )
        return self._twins[value]

    def connect(self) -> None:
        for value, twin in self._twins.items():
            twin.replace_all_uses_with(value)

    def value(self, expression: Any) -> Any:
        """Raises a KeyError for what it cannot compute."""
        if expression.is_Symbol:
            source, index = self._places[expression]
            twin = self.twin(source)
            return twin if index is None else op.Gather(op.Shape(twin), index)
        if expression.is_Integer:
            return self._legaliser.constant(int(expression), _INT64)
        if expression.is_Number:
            return self._legaliser.constant(float(expression), _DOUBLE)
        operands = [self.value(argument) for argument in expression.args]
        if any(operand.dtype is _DOUBLE for operand in operands):
            operands = [op.Cast(operand, to=_DOUBLE) for operand in operands]
        return _MEANINGS[type(expression).__name__](*operands)
