"""Gives the model's varying sizes the names that the user chose, or else plain ones."""

import re
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir
import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind

from dispatch._torch import internals
from dispatch._torch.internals import pytree
from dispatch.capture.cache_layers import BATCH, LENGTH
from dispatch.capture.source import Source
from dispatch.sizes import axes

_CACHE = re.compile(r"(?P<time>past|present)\w*\.\d+\.(?P<encoder>encoder\.)?.+")
_MADE_UP = re.compile(r"[su]\d+")


def name_inputs(translated: torch.onnx.ONNXProgram, source: Source) -> None:
    """Take the names from `dynamic_shapes`. Of two for sizes that must be equal, the first wins.

    torch's own way drops every name if an argument is no tensor, and mistakes reordered keywords.
    """
    program, model = translated.exported_program, translated.model
    if not source.dynamic_shapes or program is None:
        return
    values = {
        value.meta["node"].name: value for value in model.graph.inputs if "node" in value.meta
    }
    specs = [s for s in program.graph_signature.input_specs if s.kind is InputKind.USER_INPUT]
    names: dict[str, str] = {}
    for (leaf, axis), label in _labels(source, program).items():
        value = values.get(specs[leaf].arg.name) if leaf < len(specs) else None
        symbol = getattr(value.shape[axis], "value", None) if value and value.shape else None
        if symbol and isinstance(label, str | Dim):
            names.setdefault(symbol, label if isinstance(label, str) else label.__name__)
    if names:
        internals.rename_axes(model, names)


def _labels(source: Source, program: ExportedProgram) -> dict[tuple[int, int], Any]:
    """Return what `dynamic_shapes` says of each (flat argument, axis), in the inputs' order."""
    if not isinstance(source.model, ExportedProgram):
        return dict(sorted(axes.wishes_of(source, program).items()))
    labels = {}
    for leaf, given in enumerate(pytree.tree_leaves(source.dynamic_shapes, is_leaf=_is_axes)):
        if isinstance(given, dict | tuple | list):
            for axis, label in given.items() if isinstance(given, dict) else enumerate(given):
                labels[leaf, axis] = label
    return labels


def _is_axes(shapes: Any) -> bool:
    if isinstance(shapes, dict):
        return all(isinstance(key, int) for key in shapes)
    is_sequence = isinstance(shapes, tuple | list)
    return is_sequence and not any(isinstance(item, dict | tuple | list) for item in shapes)


def name_outputs(model: ir.Model, dynamic_axes: Mapping[str, Any]) -> None:
    """Name the outputs' sizes that vary, unless an input has named them already."""
    taken = {str(size) for value in model.graph.inputs for size in value.shape or ()}
    for value in model.graph.outputs:
        labels = dynamic_axes.get(value.name or "")
        if value.shape is None or not isinstance(labels, Mapping):
            continue
        sizes = list(value.shape)
        for axis, size in enumerate(sizes):
            label = labels.get(axis, labels.get(axis - len(sizes)))
            # A runtime may take sizes of one name to be equal, which only capture can know.
            is_free = isinstance(label, str) and not {label, str(size)} & taken
            if is_free and not isinstance(size, int):
                sizes[axis] = ir.SymbolicDim(label)
                taken.add(label)
        value.shape = ir.Shape(sizes)
    if any(_CACHE.fullmatch(value.name or "") for value in model.graph.outputs):
        _name_plainly(model)


def _name_plainly(model: ir.Model) -> None:
    """Name the sizes of a model with a cache that would show as `s7` or as a formula."""
    ends = [value for value in (*model.graph.inputs, *model.graph.outputs) if value.shape]
    # A mask is as long as the present, and so may share its name.
    taken = {
        str(size) for value in ends if "mask" not in str(value.name) for size in value.shape or ()
    }
    names: dict[str, str] = {}
    for value in sorted(ends, key=lambda value: not _CACHE.fullmatch(str(value.name))):
        for axis, size in enumerate(value.shape or ()):
            text = None if isinstance(size, int) else size.value
            if text and text not in names and (_MADE_UP.fullmatch(text) or not text.isidentifier()):
                name = _by_role(str(value.name), axis)
                while name in taken:
                    name += "_"
                names[text] = name
                taken.add(name)
    for value in ends:
        value.shape = ir.Shape([names.get(str(size), size) for size in value.shape or ()])


def _by_role(tensor: str, axis: int) -> str:
    cache = _CACHE.fullmatch(tensor)
    if cache is None or axis not in (BATCH, LENGTH):
        return re.sub(r"\W", "_", f"{tensor}_axis_{axis}")
    if axis == BATCH:
        return "batch"
    if cache["encoder"]:
        return "encoder_length"
    return "past_length" if cache["time"] == "past" else "total_length"
