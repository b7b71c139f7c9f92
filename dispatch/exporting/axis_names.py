"""Gives the model's varying sizes the names that the user chose for them."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import onnx_ir as ir
import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind

from dispatch import torch_internals
from dispatch.exporting.source import Source
from dispatch.torch_internals import pytree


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
    for spec, axes in zip(specs, _axes_by_leaf(source), strict=False):
        shape = values[spec.arg.name].shape if spec.arg.name in values else None
        if not shape or not isinstance(axes, dict | tuple | list):
            continue
        for axis, label in axes.items() if isinstance(axes, dict) else enumerate(axes):
            symbol = getattr(shape[axis], "value", None)
            if symbol and isinstance(label, str | Dim):
                names.setdefault(symbol, label if isinstance(label, str) else label.__name__)
    if names:
        torch_internals.rename_axes(model, names)


def _axes_by_leaf(source: Source) -> list[Any]:
    """Flatten `dynamic_shapes` in the order of the program's inputs."""
    shapes = source.dynamic_shapes
    if isinstance(source.model, ExportedProgram):
        return list(pytree.tree_leaves(shapes, is_leaf=_is_axes))
    signature = inspect.signature(source.model.forward)
    given = signature.bind(*source.args, **source.kwargs).arguments
    by_name = shapes if isinstance(shapes, dict) else dict(zip(given, shapes, strict=False))
    positional: list[Any] = []
    named = {}
    for name, value in given.items():
        if name in source.kwargs:
            named[name] = [*_paired(value, by_name.get(name))]
        else:
            positional += _paired(value, by_name.get(name))
    return [*positional, *(axes for name in source.kwargs for axes in named[name])]


def _is_axes(shapes: Any) -> bool:
    if isinstance(shapes, dict):
        return all(isinstance(key, int) for key in shapes)
    is_sequence = isinstance(shapes, tuple | list)
    return is_sequence and not any(isinstance(item, dict | tuple | list) for item in shapes)


def _paired(argument: Any, shapes: Any) -> Iterator[Any]:
    """Yield the axes of each leaf of an argument."""
    if pytree.tree_is_leaf(argument):
        yield shapes
        return
    children = _children(argument)
    if shapes is None:
        parts = [None] * len(children)
    elif isinstance(argument, Mapping) and isinstance(shapes, Mapping):
        parts = [shapes.get(key) for key in argument]
    else:
        parts = _children(shapes)
    for child, part in zip(children, parts, strict=False):
        yield from _paired(child, part)


def _children(container: Any) -> list[Any]:
    return list(pytree.tree_leaves(container, is_leaf=lambda item: item is not container))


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
