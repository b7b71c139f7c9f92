"""Takes an assembled model to its final form: one graph, at its opset, optimised and audited."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.fusions import fuser
from dispatch.graph import assumptions, pruning
from dispatch.graph.inference import InvalidNodeError
from dispatch.graph.passes import Pass, named
from dispatch.options import Options
from dispatch.overloads.randomness.separation import separate_draws
from dispatch.passes import audit, cast_sharing
from dispatch.passes.rewrites import optimiser

# Before this, every initialiser had to be an input of the graph as well.
_LOWEST_IR_VERSION = 4
# The IR version that brought each dtype, by the highest number that it knows.
_LAST_DTYPES = {4: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26}


def passes(options: Options, optimise: bool) -> list[Pass]:
    """Return the passes for a freshly translated model, in order."""
    return [
        Pass("separation of random draws", separate_draws),
        Pass("cast sharing", cast_sharing.share),
        *_repeatable(options, optimise),
    ]


def _repeatable(options: Options, optimise: bool) -> list[Pass]:
    judge = options.judge

    def rewrite(model: ir.Model) -> None:
        optimiser.optimise(model, judge.is_legal)

    def fuse(model: ir.Model) -> None:
        for step in judge.target.early_passes(judge):
            step(model)
            rewrite(model)
        own = judge.target.fusions() if options.contrib else ()
        if fuser.fuse(model, judge, own, judge.target.fused_dtypes):
            rewrite(model)

    optimising = [
        Pass("constant folding and rewrites", rewrite, is_optional=True),
        Pass("fusion of layers", fuse, is_optional=True),
    ]
    adapting = [*options.passes, *judge.target.passes(judge)]
    return [*(optimising if optimise else ()), *map(named, adapting)]


def finish(model: ir.Model, options: Options, optimise: bool) -> list[Diagnostic]:
    """Run all the passes on a freshly translated model."""
    return run(model, options, passes(options, optimise))


def polish(model: ir.Model, options: Options, optimise: bool) -> list[Diagnostic]:
    """Run the passes that can be repeated on a finished model, as `program.optimize()` does."""
    return run(model, options, _repeatable(options, optimise))


def run(model: ir.Model, options: Options, chosen: Sequence[Pass]) -> list[Diagnostic]:
    """Change the model in place, and return what was found on the way.

    The model is left ready to save whichever passes are chosen, so any prefix of `passes` can be
    run to find the one at fault.
    """
    if model.functions:
        common.InlinePass()(model)
        common.RemoveUnusedFunctionsPass()(model)
    if not model.graph.outputs:
        return [Diagnostic(rules.ASSEMBLY_FAILED, "the model returns no tensor")]
    model.opset_imports[""] = options.opset
    pruning.prune(model)
    found = []
    with assumptions.finite(options.assume_finite):
        try:
            found += _legalise_foreign_nodes(model, options)
            for step in chosen:
                found += _apply(step, model)
            found += audit.audit(model, options)
        except InvalidNodeError as error:
            headline, help = "the finished model has an invalid node", "export with optimize=False"
            notes = (str(error),)
            found.append(Diagnostic(rules.ASSEMBLY_FAILED, headline, notes=notes, help=help))
    common.OutputFixPass()(model)
    _name_inner_values(model.graph)
    common.NameFixPass()(model)
    _declare_versions(model)
    newest = options.judge.target.max_ir_version
    if newest is not None and model.ir_version > newest:
        headline = f"the model needs IR version {model.ir_version}, and the target loads {newest}"
        help = "use a lower opset, or none of the narrow dtypes that came with that version"
        found.append(Diagnostic(rules.ILLEGAL_FOR_TARGET, headline, help=help))
    return list(dict.fromkeys(found))


def _apply(step: Pass, model: ir.Model) -> list[Diagnostic]:
    try:
        step(model)
    except Exception as error:
        if not step.is_optional:
            raise
        notes = (f"{step.name}: {describe_exception(error.__cause__ or error)}",)
        return [Diagnostic(rules.OPTIMISER_FAILED, "the optimiser stopped", notes=notes)]
    return []


def _legalise_foreign_nodes(model: ir.Model, options: Options) -> list[Diagnostic]:
    """torch writes some nodes itself, for its own opset. The optimiser knows only the model's."""
    nodes = [node for node in model.graph.all_nodes() if node.version and not node.domain]
    found = audit.audit(model, options) if nodes else []
    for node in nodes:
        node.version = None
    return found


def _name_inner_values(graph: ir.Graph) -> None:
    """Number the values of subgraphs afresh, so that no earlier export shows in the file."""
    values = [
        value
        for inner in (graph, *graph.subgraphs())
        for value in (
            *inner.inputs,
            *inner.initializers.values(),
            *(output for node in inner for output in node.outputs),
        )
        if (value.name or "").startswith("inner_")
    ]
    # An initialiser's name is a key of its graph, so no two may clash even for a moment.
    for prefix in ("renamed_", "inner_"):
        for number, value in enumerate(values):
            value.name = f"{prefix}{number}"


def _declare_versions(model: ir.Model) -> None:
    """Import each domain in use, and ask for no newer IR version than the model needs."""
    values = [*model.graph.inputs, *model.graph.initializers.values()]
    for node in model.graph.all_nodes():
        model.opset_imports.setdefault(node.domain, node.version or 1)
        values += node.outputs
    newest_dtype = max((value.dtype or 0 for value in values), default=0)
    for_dtypes = min(
        (version for version, last in _LAST_DTYPES.items() if newest_dtype <= last),
        default=onnx.IR_VERSION,
    )
    opset = onnx.helper.make_opsetid("", model.opset_imports[""])
    for_opset = onnx.helper.find_min_ir_version_for([opset], ignore_unknown=True)
    model.ir_version = max(_LOWEST_IR_VERSION, for_dtypes, for_opset)
