"""The model's inputs and outputs: their names, their sizes, and results that are constants."""

import collections
from collections.abc import Sequence

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from torch.export.graph_signature import ConstantArgument, OutputKind

from dispatch._torch import internals
from dispatch.capture import comparison
from dispatch.passes import state


def check_names(inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Raise a ValueError for names that no model can have."""
    if isinstance(inputs, str) or isinstance(outputs, str):
        raise ValueError("input_names and output_names are lists of names, and not one string")
    names = collections.Counter([*inputs, *outputs])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"the name {repeated[0]!r} is given to two inputs or outputs")


def rename(model: ir.Model, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> None:
    """Give the user's names. A weight or an inner value that had one of them gives way."""
    if inputs:
        internals.rename_inputs(model, inputs)
    if outputs:
        internals.rename_outputs(model, outputs)
    if inputs or outputs:
        state.name_updates(model, len(outputs or ()))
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
