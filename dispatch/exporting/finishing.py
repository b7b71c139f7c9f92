"""Takes a translated model to its final form: one graph, at its opset, optimised and audited."""

import functools

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import version_converter

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.exporting import audit
from dispatch.exporting.options import Options
from dispatch.graph.inference import InvalidNodeError
from dispatch.graph.schemas import SOURCE_OPSET
from dispatch.graph.values import type_name
from dispatch.optimising import cast_sharing, load_time, optimiser, pruning
from dispatch.overloads.randomness.source import separate_draws
from dispatch.proof.legality import NEWEST_OPSET, Judge
from dispatch.targets.specification import CONVERTED, schema_of


def finish(model: ir.Model, options: Options, optimise: bool) -> list[Diagnostic]:
    """Change the model in place, and return what was found on the way."""
    found = []
    if model.functions:
        common.InlinePass()(model)
    if not model.graph.outputs:
        return [Diagnostic(rules.ASSEMBLY_FAILED, "the model returns no tensor")]
    _raise_opset(model, options.judge.opset)
    separate_draws(model)
    cast_sharing.share(model)
    pruning.prune(model)
    is_legal = functools.partial(_is_legal, options.judge)
    if optimise:
        try:
            optimiser.optimise(model, is_legal)
        except Exception as error:
            notes = (describe_exception(error.__cause__ or error),)
            found.append(Diagnostic(rules.OPTIMISER_FAILED, "the optimiser stopped", notes=notes))
    load_time.step_round(model, is_legal)
    judge = options.judge
    if options.opset < SOURCE_OPSET:
        version_converter.convert_version(model, options.opset, fallback=True)
        judge = Judge(judge.target, options.opset)
    # The converter leaves a model that it cannot convert as it is.
    if model.opset_imports[""] != options.opset:
        headline = f"onnx cannot convert the model to opset {options.opset}"
        changed = ", ".join(_changed_between(model, *sorted([options.opset, SOURCE_OPSET])))
        notes = (f"operators that differ from opset {SOURCE_OPSET}: {changed}",)
        return [*found, Diagnostic(rules.ASSEMBLY_FAILED, headline, notes=notes)]
    try:
        found += audit.audit(model, judge, options.allowed)
    except InvalidNodeError as error:
        headline = "the finished model has an invalid node"
        help = "export with optimize=False"
        found.append(Diagnostic(rules.ASSEMBLY_FAILED, headline, notes=(str(error),), help=help))
    common.OutputFixPass()(model)
    common.NameFixPass()(model)
    return found


def _is_legal(judge: Judge, node: ir.Node) -> bool:
    outputs = [type_name(value) for value in node.outputs]
    identity = node.domain, node.op_type, node.version
    typed = judge.describe(identity, node.inputs, outputs, node.attributes)
    return judge.verdict(typed).legal is not False


def _raise_opset(model: ir.Model, opset: int) -> None:
    """Nodes are emitted for the final opset, except the few whose meaning changed on the way."""
    nodes = list(ir.traversal.RecursiveGraphIterator(model.graph))
    if any(node.op_type in CONVERTED and (node.version or opset) < opset for node in nodes):
        if opset <= NEWEST_OPSET:
            version_converter.convert_version(model, opset, fallback=False)
    else:
        model.opset_imports[""] = opset
    for node in nodes:
        model.opset_imports.setdefault(node.domain, node.version or 1)


def _changed_between(model: ir.Model, older: int, newer: int) -> list[str]:
    names = sorted({node.op_type for node in ir.traversal.RecursiveGraphIterator(model.graph)})
    schemas = {name: schema_of("", name, newer) for name in names}
    return [name for name, schema in schemas.items() if schema and schema.since > older]
