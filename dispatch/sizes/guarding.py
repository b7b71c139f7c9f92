"""Guards: nodes that stop a run, with the condition as their name, where that is false."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.graph.reading import KEEP
from dispatch.graph.typed_nodes import traced_twin
from dispatch.graph.values import op
from dispatch.legalising.legaliser import Legaliser
from dispatch.options import Options
from dispatch.sizes import axes
from dispatch.sizes.assumptions import Assumptions

# What a dynamic size counts as, where the smallest tensor is chosen.
_TYPICAL_SIZE = 64
_INTEGER_DIVISIONS = ("FloorDiv", "CleanDiv", "Mod", "PythonMod")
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
    "Unequality": lambda left, right: op.Greater(op.Abs(op.Sub(left, right)), 0),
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


def check(holds: Any, text: str, legaliser: Legaliser) -> Any:
    """Emit a guard on a true or false value. It gives the vector [1] where the run may go on."""
    # A GPU has no kernels for int64, so these nodes stay on the CPU, where the sizes are.
    one, two = (legaliser.constant([number], _INT64) for number in (1, 2))
    # Reshaping one element into two fails in every runtime, whose error names the node.
    shape = op.Where(holds, one, two)
    passed = op.Reshape(one, shape if shape.rank == 1 else op.Reshape(shape, [1]))
    passed.producer().name = "requires " + re.sub(r"\s+", " ", text)
    return passed


def guard_sizes(model: ir.Model, assumptions: Assumptions, options: Options) -> list[Diagnostic]:
    """Guard the conditions on the inputs' sizes. Return an error for any that ONNX cannot state."""
    graph, legaliser, found, checks = model.graph, options.legaliser(), [], []
    conditions = assumptions.to_enforce()
    if not conditions:
        return []
    with legaliser.recording():
        writer = _Writer(graph, assumptions, legaliser)
        for condition in conditions:
            text = condition.spelled(assumptions.axes)
            try:
                checks.append(check(writer.value(condition.expression), text, legaliser))
            except KeyError:
                headline = f"no guard can check in ONNX that {text}"
                help = "export with guard_sizes=False, and check this before each run"
                rule, location = rules.ASSEMBLY_FAILED, condition.location
                found.append(Diagnostic(rule, headline, location=location, help=help))
    # Behind an input, the guards run before the nodes that would fail with a less clear error.
    read = [value for value in graph.inputs if value.uses() and not value.is_initializer()]
    if checks:
        delay(graph, read or list(graph.outputs), [*writer.checks, *checks], legaliser)
    writer.connect()
    common.NameFixPass()(model)
    return found


def delay(
    graph: ir.Graph, values: Sequence[ir.Value], checks: Sequence[Any], legaliser: Legaliser
) -> None:
    """Make the smallest of some inputs or outputs wait for guards, which then cannot be dropped.

    That costs one copy of it. Nodes that the legaliser has recorded so far join the graph.
    """
    old = min(values, key=_elements)
    twin = without_sizes(old)
    with legaliser.recording():
        # A runtime would merge a Reshape into its neighbour.
        new = op.Expand(twin, functools.reduce(op.Min, checks))
        new = op.Squeeze(new, [0]) if old.shape is not None and not len(old.shape) else new
    nodes = legaliser.prune(0, [new])
    for node in nodes:
        node.meta[KEEP] = True
    new.type, new.shape = old.type, old.shape
    if old.is_graph_output():
        new.meta.update(old.meta)
        if old.producer() is not None:
            old.name, new.name = f"{old.name}_unguarded", old.name
        graph.outputs[graph.outputs.index(old)] = new
        graph.extend(nodes)
    else:
        old.replace_all_uses_with(new)
        graph.insert_before(graph[0], nodes)
    twin.replace_all_uses_with(old)


def _elements(value: ir.Value) -> float:
    if value.shape is None:
        return math.inf
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in value.shape)


def without_sizes(value: ir.Value) -> ir.Value:
    """Stand in for a value while nodes are written, so that none relies on a declared size."""
    twin = traced_twin(value)
    twin.shape = None if value.shape is None else ir.Shape([None] * len(value.shape))
    return twin


class _Writer:
    """Computes expressions in the inputs' sizes with ONNX nodes."""

    def __init__(self, graph: ir.Graph, assumptions: Assumptions, legaliser: Legaliser) -> None:
        self._legaliser, self._axes = legaliser, axes.by_symbol(assumptions.axes)
        inputs = {value.meta["node"].name: value for value in graph.inputs if "node" in value.meta}
        self._twins = {name: (value, without_sizes(value)) for name, value in inputs.items()}
        self.checks: list[Any] = []
        self.value = functools.cache(self._value)

    def connect(self) -> None:
        """Let the new nodes read the model's own inputs."""
        for value, twin in self._twins.values():
            twin.replace_all_uses_with(value)

    def _value(self, expression: Any) -> Any:
        """Raises a KeyError for what it cannot compute."""
        if expression.is_Symbol:
            axis = self._axes[expression]
            _, twin = self._twins[axis.name]
            if axis.index is None:
                return twin
            return op.Shape(twin, start=axis.index, end=axis.index + 1)
        if expression.is_Integer:
            return self._legaliser.constant(int(expression), _INT64)
        if expression.is_Number:
            return self._legaliser.constant(float(expression), _DOUBLE)
        operands = [self.value(argument) for argument in expression.args]
        if any(operand.dtype is _DOUBLE for operand in operands):
            operands = [op.Cast(operand, to=_DOUBLE) for operand in operands]
        name = type(expression).__name__
        if name in _INTEGER_DIVISIONS and expression.args[1].free_symbols:
            # The runtime's own error for a division by 0 would not name the condition.
            is_usable = _MEANINGS["Unequality"](operands[1], 0)
            self.checks.append(check(is_usable, "a size other than 0", self._legaliser))
            operands[1] = op.Where(is_usable, operands[1], 1)
        return _MEANINGS[name](*operands)
