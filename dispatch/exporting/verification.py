"""Compares a model with eager PyTorch in ONNX Runtime: as a whole, and node by node."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node

from dispatch import dtypes
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.exporting import comparison, finishing, functional_form
from dispatch.exporting.options import Options
from dispatch.exporting.pipeline import Source
from dispatch.matching import messages, operators
from dispatch.matching.arguments import example_of
from dispatch.matching.locations import LazyLocation
from dispatch.patterns.objections import Grade
from dispatch.proof import results
from dispatch.proof.bound_calls import BoundCall, is_selection
from dispatch.targets import runtime
from dispatch.targets.protocol import Target
from dispatch.torch_internals import pytree

_UNINITIALISED = frozenset(
    f"aten::{name}"
    for name in "empty empty_like empty_permuted empty_strided new_empty new_empty_strided".split()
)
_HIGHER_ORDER = torch.ops.higher_order
_IR_VERSION = 10


def verify(
    source: Source, translated: torch.onnx.ONNXProgram, options: Options, every_node: bool
) -> list[Diagnostic]:
    """Return the mismatches. Nodes are compared on request, or to explain or replace the whole."""
    program = translated.exported_program
    assert program is not None
    if not source.args and not source.kwargs and program.graph_signature.user_inputs:
        raise ValueError("verification needs example arguments, and the program has none")
    nodes = [
        node for module in functional_form.graph_modules(program) for node in module.graph.nodes
    ]
    is_random = any(map(_is_random, nodes))
    found = []
    # Verifying must not move the caller's random number generator.
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        fault = _compare_model(
            source, translated, _least_tolerance(nodes, options), is_random, options.judge.target
        )
        if fault:
            headline = "the model differs from eager PyTorch"
            found.append(Diagnostic(rules.MODEL_MISMATCH, headline, notes=(fault,)))
        if fault or every_node or is_random:
            with contextlib.suppress(_StopComparing):
                _NodeByNode(program.graph_module, options, found).run(*_inputs(source, program))
    return found


def _copies(source: Source) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.clone, (source.args, source.kwargs))


def _user_inputs(source: Source, program: ExportedProgram) -> list[Any]:
    args, kwargs = _copies(source)
    order = program.call_spec.in_spec.child(1).context
    return pytree.tree_leaves((args, {name: kwargs[name] for name in order}))


def _inputs(source: Source, program: ExportedProgram) -> list[Any]:
    given, state = iter(_user_inputs(source, program)), program.state_dict | program.constants
    return [
        next(given) if spec.kind is InputKind.USER_INPUT else state.get(spec.target or "")
        for spec in program.graph_signature.input_specs
    ]


def _least_tolerance(nodes: Sequence[Node], options: Options) -> float:
    """A result is only as precise as the narrowest float on the way to it."""
    seen = {getattr(example_of(node), "dtype", None) for node in nodes}
    seen.add(torch.float32 if options.allowed is Grade.LOSSY else torch.float64)
    return max(value for dtype, value in comparison.TOLERANCES.items() if dtype in seen)


def _compare_model(
    source: Source,
    translated: torch.onnx.ONNXProgram,
    tolerance: float,
    is_random: bool,
    target: Target,
) -> str | None:
    program = translated.exported_program
    assert program is not None
    kinds = [
        spec for spec in program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT
    ]
    pairs = zip(kinds, _user_inputs(source, program), strict=True)
    inputs = [value for spec, value in pairs if not hasattr(spec.arg, "value")]
    try:
        actual = _run(translated.model, inputs, target)
    except Exception as error:
        return f"{getattr(target, 'name', 'ONNX Runtime')} raised {describe_exception(error)}"
    if is_random:
        return None
    module = source.model.module() if isinstance(source.model, ExportedProgram) else source.model
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    expected = torch.func.functional_call(module, buffers, *_copies(source))
    return comparison.difference(actual, comparison.flatten(expected), tolerance)


def _run(model: ir.Model, inputs: Sequence[Any], target: Target) -> list[torch.Tensor]:
    names = [value.name or "" for value in model.graph.inputs]
    feeds = dict(zip(names, map(comparison.as_tensor, inputs), strict=True))
    if run := getattr(target, "run", None):
        arrays = {name: runtime.to_array(tensor) for name, tensor in feeds.items()}
        return list(map(runtime.from_array, run(ir.to_proto(model).SerializeToString(), arrays)))
    if not model.graph.initializers:
        return runtime.Session(ir.to_proto(model).SerializeToString())(feeds)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        ir.save(model, path, external_data="model.data")
        return runtime.Session(path)(feeds)


def _is_random(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    operator = operators.of_node(node)
    names, _ = operator.argument_names(0, ())
    given = dict(zip(names, operator.arrange(node.args, node.kwargs), strict=True))
    # Attention, dropout and recurrent layers carry the tag even when their dropout is off.
    switches = ("dropout_p", "dropout", "train", "training")
    return all(given[name] is None or given[name] for name in switches if name in given)


class _StopComparing(Exception):
    pass


class _NodeByNode(torch.fx.Interpreter):
    """Runs a graph eagerly, and each node's translation on the same real values."""

    def __init__(self, module: GraphModule, options: Options, found: list[Diagnostic]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._options, self._found = options, found

    def run_node(self, n: Node) -> Any:
        if n.op != "call_function" or is_selection(n):
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        if n.target is _HIGHER_ORDER.cond:
            return self._body(args[1] if args[0] else args[2])(*args[3])
        if n.target is _HIGHER_ORDER.while_loop:
            condition, body, carried, shared = self._body(args[0]), self._body(args[1]), *args[2:]
            while results.listed(condition(*carried, *shared))[0]:
                carried = body(*carried, *shared)
            return carried
        if n.target is _HIGHER_ORDER.scan:
            self._body(args[0])(*args[1], *(item[0] for item in args[2]), *args[3])
        operator = operators.of_node(n)
        try:
            expected = n.target(*args, **kwargs)  # type: ignore[operator]
        except Exception as error:
            self._skip(n, f"eager PyTorch cannot run {operator.name}", describe_exception(error))
            raise _StopComparing from None
        if _is_random(n) or operator.family in _UNINITIALISED:
            self._skip(n, f"{operator.name} is not compared, as its result is not fixed")
        elif not operator.name.startswith(("higher_order::", "onnx::")):
            self._compare(n, expected)
        return expected

    def _body(self, module: Any) -> Callable[..., Any]:
        return _NodeByNode(module, self._options, self._found).run

    def _skip(self, node: Node, headline: str, *notes: str) -> None:
        self._found.append(
            LazyLocation.of(node).attach(Diagnostic(rules.NOT_COMPARED, headline, notes=notes))
        )

    def _compare(self, node: Node, expected: Any) -> None:
        values = {item: results.stand_in(example_of(item)) for item in node.all_input_nodes}
        bound, nodes = BoundCall.of(node, values.__getitem__), list[ir.Node]()
        prover = self._options.prover()
        match = prover.dispatcher.dispatch(node)
        translation = prover.prove(match, bound, nodes)
        pairs = zip(results.listed(translation.results), results.listed(expected), strict=False)
        compared = [(value, eager) for value, eager in pairs if value.type is not None]
        if not compared or translation.fault:
            return
        graph = ir.Graph(
            [*values.values()],
            [value for value, _ in compared],
            nodes=nodes,
            name=node.name,
            opset_imports={"": 18},
        )
        model = ir.Model(graph, ir_version=_IR_VERSION)
        finishing.finish(model, self._options, optimise=False)
        is_coarser = translation.grade is Grade.LOSSY
        least = comparison.TOLERANCES[torch.float32] if is_coarser else 0.0
        for item in values:
            if getattr(example_of(item), "dtype", None) in dtypes.HALVES:
                least = max(least, comparison.TOLERANCES[example_of(item).dtype])
        try:
            actual = _run(model, [self.env[item] for item in values], self._options.judge.target)
        except Exception as error:
            name = getattr(self._options.judge.target, "name", "ONNX Runtime")
            fault: str | None = f"{name} raised {describe_exception(error)}"
        else:
            eager = comparison.flatten([eager for _, eager in compared])
            fault = comparison.difference(actual, eager, least)
        if fault:
            call, notes = match.ranking.call, [fault, f"translated by {translation.source}"]
            headline = f"{messages.subject(call)} is the first node that differs from eager"
            place = LazyLocation.of(node)
            self._found.append(messages.about(call, place, rules.NODE_MISMATCH, headline, notes))
            raise _StopComparing
