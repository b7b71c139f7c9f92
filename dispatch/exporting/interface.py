"""The model's inputs and outputs: their names, their sizes, and results that are constants."""

import collections
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from torch.export import Dim
from torch.export.graph_signature import ConstantArgument, OutputKind

from dispatch import torch_internals
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.exporting import comparison
from dispatch.matching.arguments import example_of
from dispatch.torch_internals import pytree


def check_names(inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Raise a ValueError for names that no model can have."""
    names = collections.Counter([*inputs, *outputs])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"the name {repeated[0]!r} is given to two inputs or outputs")


def rename(model: ir.Model, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> None:
    """Give the user's names. A weight or an inner value that had one of them gives way."""
    if inputs:
        torch_internals.rename_inputs(model, inputs)
    if outputs:
        torch_internals.rename_outputs(model, outputs)
    if inputs or outputs:
        common.NameFixPass()(model)


def add_constant_outputs(translated: torch.onnx.ONNXProgram) -> None:
    """Make an output of each plain number that the model returns, which torch leaves out."""
    assert translated.exported_program is not None
    graph, position = translated.model.graph, 0
    for spec in translated.exported_program.graph_signature.output_specs:
        if spec.kind is not OutputKind.USER_OUTPUT:
            continue
        if isinstance(spec.arg, ConstantArgument):
            if not isinstance(spec.arg.value, int | float):
                continue
            tensor = ir.tensor(comparison.as_tensor(spec.arg.value).numpy())
            value = ir.val(f"constant_{position}", tensor.dtype, [])
            graph.append(ir.node("Constant", [], {"value": tensor}, outputs=[value]))
            graph.outputs.insert(position, value)
        position += 1


def settle_sizes(translated: torch.onnx.ONNXProgram, shapes: Any) -> list[Diagnostic]:
    """Declare the sizes that torch specialised as static, and warn if they were to be dynamic."""
    dynamic = 0
    for value in translated.model.graph.inputs:
        example = example_of(value.meta["node"])
        sizes = list(example.shape) if torch.is_tensor(example) else [example]
        for axis, size in enumerate(sizes):
            if isinstance(size, torch.SymInt):
                bounds = size.node.shape_env.bound_sympy(size.node.expr)
                if not bounds.is_singleton():
                    dynamic += 1
                elif value.shape:
                    value.shape = ir.Shape(
                        [*value.shape[:axis], int(bounds.lower), *value.shape[axis + 1 :]]
                    )
    # Dim.AUTO leaves the choice to torch.
    leaves = pytree.tree_leaves(shapes)
    wanted = sum(isinstance(leaf, str | Dim) or leaf == Dim.DYNAMIC for leaf in leaves)
    if dynamic >= wanted:
        return []
    headline = f"only {dynamic} of the {wanted} sizes in dynamic_shapes stay dynamic"
    notes = tuple(
        f"{value.name} has the shape {value.shape}" for value in translated.model.graph.inputs
    )
    return [Diagnostic(rules.SIZE_NOT_DYNAMIC, headline, notes=notes)]
