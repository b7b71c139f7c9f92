"""The model's inputs and outputs: the names that the user chose for them."""

import collections
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from dispatch._torch import internals
from dispatch.lowering import state


def check_names(inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Raise a ValueError for names that no model can have."""
    if isinstance(inputs, str) or isinstance(outputs, str):
        raise ValueError("input_names and output_names are lists of names, and not one string")
    names = collections.Counter([*inputs, *outputs])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"the name {repeated[0]!r} is given to two inputs or outputs")


def rename(model: ir.Model, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> None:
    """Give the user's names. A weight or an inner value that had one of them is renamed."""
    if inputs:
        internals.rename_inputs(model, inputs)
    if outputs:
        internals.rename_outputs(model, outputs)
    if inputs or outputs:
        state.name_updates(model, len(outputs or ()))
        common.NameFixPass()(model)
