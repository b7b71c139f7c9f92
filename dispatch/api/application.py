"""Applies a match to ONNX values, for authors of exporters."""

import collections
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from dispatch import dtypes, pipeline
from dispatch._torch import internals
from dispatch._torch.internals import FakeTensorMode, ShapeEnv
from dispatch.builtin.registry import Registry
from dispatch.diagnostics import report
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.diagnostics.rules import checked
from dispatch.graph.reading import all_nodes
from dispatch.legalising.pattern import Pattern
from dispatch.lowering import findings, results
from dispatch.lowering.bound_calls import BoundCall
from dispatch.lowering.prover import Prover
from dispatch.matching.arguments import SYMBOL, TENSOR, Argument, example_of, examples_of, leaves
from dispatch.matching.calls import Call
from dispatch.matching.locations import LazyLocation
from dispatch.matching.match import Match
from dispatch.options import Options, Repair
from dispatch.targets.selection import TargetLike


@checked
def apply(
    match: Match,
    graph: ir.Graph,
    args: tuple[Any, ...] | list[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    node: torch.fx.Node | None = None,
    target: TargetLike = "onnxruntime",
    repair: Repair = "safe",
    patterns: Sequence[Pattern] = (),
) -> Any:
    """Append a match's casts and its function's nodes to a graph, and return the result.

    The nodes are proven and repaired as in `export`, and the findings are logged.

    Args:
        args: The arguments that were matched, with an `ir.Value` of known type and rank in the
            place of each tensor and symbolic number. So for `kwargs`.
        node: The FX node that was dispatched. It gives the results' shapes, and the findings'
            source line. Without it, the shapes are inferred from `args`, which cannot show how a
            symbolic number relates to a dynamic size.

    Raises:
        DispatchError: If no translation holds on the target. The graph is then unchanged.
    """
    call, kwargs = match.ranking.call, kwargs or {}
    operator = call.operator
    if not callable(operator.overload):
        raise ValueError(f"torch does not define {operator.name}, so its result is unknown")
    registry = Registry()
    registry.snapshot = match.ranking.snapshot
    options = Options(target, registry, repair=repair, patterns=patterns)
    prover = Prover(options.dispatcher, options.legaliser())
    operands, fakes, nodes = operator.arrange(args, kwargs), _Fakes(), list[ir.Node]()
    with pipeline.LOCK:
        with fakes.mode, fakes.environment.ignore_fresh_unbacked_symbols():
            examples = [fakes.of(*pair) for pair in zip(call.arguments, operands, strict=True)]
            if node is None:
                expected = _infer(call, examples)
            else:
                examples = examples_of(operator.arrange(node.args, node.kwargs))
                expected = example_of(node)
        bound = BoundCall(operator, call.keywords, examples, operands, expected)
        translation = prover.prove(match, bound, nodes)
    place = LazyLocation.of(node) if node else LazyLocation()
    found = Report(findings.explain(prover, match, translation, place))
    report.log(found.diagnostics)
    if not found.ok:
        prover.legaliser.discard(nodes)
        raise DispatchError(found.diagnostics)
    graph.extend(nodes)
    for added in all_nodes(nodes):
        graph.opset_imports.setdefault(added.domain, added.version or registry.opset)
    names = {str(size): name for name, size in fakes.sizes.items()}
    for value in results.listed(translation.results) if node is None else ():
        value.shape = ir.Shape([d if type(d) is int else names.get(d.value) for d in value.shape])
    return translation.results


def _infer(call: Call, examples: list[Any]) -> Any:
    """Return the call's fake result."""
    positional, named = call.operator.split(examples, call.keywords)
    try:
        return call.operator.overload(*positional, **named)
    except internals.DataDependentError as error:
        raise ValueError(
            f"the shape of {call.operator.name} does not follow from its dynamic sizes; "
            "pass the FX node as `node=`"
        ) from error


class _Fakes:
    """Makes the fake value that an ONNX value stands for."""

    def __init__(self) -> None:
        self.environment = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.environment)
        self.sizes: dict[str, torch.SymInt] = collections.defaultdict(self._size)

    def _size(self) -> torch.SymInt:
        size: torch.SymInt = self.environment.create_unbacked_symint()
        internals.assume(size >= 0)
        return size

    def of(self, argument: Argument, operand: Any) -> Any:
        if isinstance(operand, list | tuple):
            return [self.of(*pair) for pair in zip(leaves(argument), operand, strict=True)]
        if argument.kind not in (TENSOR, SYMBOL) and not isinstance(operand, ir.Value):
            return operand
        wanted = argument.dtype and dtypes.stored(argument.dtype)
        if (
            not isinstance(operand, ir.Value)
            or operand.dtype is not wanted
            or operand.shape is None
        ):
            raise TypeError(f"the match is for {argument} with a known rank, not {operand!r}")
        if argument.kind is not TENSOR:
            return torch.empty((), dtype=argument.dtype).item()
        dims = [
            dim if isinstance(dim, int) else self.sizes[dim.value] if dim.value else self._size()
            for dim in operand.shape
        ]
        is_complex = argument.dtype in dtypes.REAL_PART
        return torch.empty(dims[:-1] if is_complex else dims, dtype=argument.dtype)
