"""Reads example arguments and dynamic sizes in each of the forms that `torch.onnx.export` takes."""

import copy
import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, TensorArgument

from dispatch._torch.internals import pytree
from dispatch.capture import caches, tracing
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.options import Options

DynamicAxes = Mapping[str, Any]


def read(model: tracing.Model, args: Any, options: Options) -> Source:
    """Return the model with its examples, in the form that capture takes."""
    args, kwargs = _with_trailing_keywords(model, args, options.kwargs)
    source = Source.of(model, args, kwargs, options.dynamic_shapes)
    _spell_out_collected_shapes(source)
    if options.dynamic_axes or options.dynamic_shapes:
        _declare_starred_keywords(source)
    if options.dynamic_axes and options.dynamic_shapes is None:
        names = options.input_names or (), options.output_names or ()
        _use_axes(source, options.dynamic_axes, *names)
    else:
        _gather_starred_shapes(source)
    return source


def _with_trailing_keywords(model: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """torch reads a dict at the end of `args` as keywords. One that cannot be stays an argument."""
    args = args if isinstance(args, tuple | list) else (args,)
    if isinstance(model, ExportedProgram) or kwargs or not args or not isinstance(args[-1], dict):
        return args, kwargs
    can_bind = _bound(tracing.as_module(model), args[:-1], args[-1]) is not None
    return (args[:-1], args[-1]) if can_bind else (args, kwargs)


def with_other_arguments(source: Source, args: Any) -> Source:
    """Take an entry of `verify_inputs`. Keywords that it does not give stay the example's."""
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    kwargs = dict(source.kwargs)
    if len(args) == len(source.args) + 1 and isinstance(args[-1], dict):
        args, kwargs = args[:-1], kwargs | args[-1]
    if len(args) != len(source.args) or len(kwargs) != len(source.kwargs):
        raise ValueError(
            f"each entry of verify_inputs needs the example's {len(source.args)} arguments, "
            "and then may have a dict of some of its keywords"
        )
    args, kwargs = caches.as_tensor_arguments((args, kwargs))
    return dataclasses.replace(source, args=args, kwargs=kwargs)


def _spell_out_collected_shapes(source: Source) -> None:
    """Ask torch's two collections of sizes for the plain `dynamic_shapes` that they stand for."""
    shapes = source.dynamic_shapes
    if isinstance(shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs):
        collection: Any = shapes
        source.dynamic_shapes = collection.dynamic_shapes(source.model, source.args, source.kwargs)


def _declare_starred_keywords(source: Source) -> None:
    """Give a parameter to each keyword that `**kwargs` takes: torch cannot vary sizes otherwise."""
    model = source.model
    if isinstance(model, ExportedProgram) or not source.kwargs:
        return
    bound = _bound(model, source.args, source.kwargs)
    if bound is None:
        return
    *parameters, last = bound.signature.parameters.values()
    if last.kind is not last.VAR_KEYWORD or last.name not in bound.arguments:
        return

    def forward(*args: Any, **kwargs: Any) -> Any:
        return model.forward(*args, **kwargs)

    parameters += [
        inspect.Parameter(name, last.KEYWORD_ONLY) for name in bound.arguments[last.name]
    ]
    forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    forward.__wrapped__ = model.forward  # type: ignore[attr-defined]
    # A shallow copy shares the weights, under the same names.
    source.model = copy.copy(model)
    source.model.forward = forward
    if isinstance(source.dynamic_shapes, dict) and last.name not in source.kwargs:
        shapes = dict(source.dynamic_shapes)
        inner = shapes.pop(last.name, None) or {}
        source.dynamic_shapes = shapes | inner


def _gather_starred_shapes(source: Source) -> None:
    """Take one entry of `dynamic_shapes` for each argument, where torch wants one for `*args`."""
    shapes = source.dynamic_shapes
    if isinstance(source.model, ExportedProgram) or not isinstance(shapes, tuple | list):
        return
    bound = _bound(source.model, source.args, source.kwargs)
    if bound is None or len(shapes) != len(source.args) + len(source.kwargs):
        return
    kinds = [bound.signature.parameters[name].kind for name in bound.arguments]
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        return
    start, end = kinds.index(inspect.Parameter.VAR_POSITIONAL), len(source.args)
    is_gathered = end == start + 1 and not _describes(shapes[start], source.args[start])
    if not is_gathered:
        source.dynamic_shapes = (*shapes[:start], tuple(shapes[start:end]), *shapes[end:])


def _describes(shape: Any, argument: Any) -> bool:
    """Tell the entry of one argument from a tuple that holds this entry."""
    if not isinstance(shape, tuple | list):
        return shape is not None
    if torch.is_tensor(argument):
        is_flat = not any(isinstance(item, dict | tuple | list) for item in shape)
        return is_flat and len(shape) == argument.ndim
    return isinstance(argument, tuple | list) and len(argument) == len(shape) != 1


def _use_axes(
    source: Source, axes: DynamicAxes, input_names: Sequence[str], output_names: Sequence[str]
) -> None:
    """Set `dynamic_shapes` from `dynamic_axes`.

    torch's own conversion goes by the order of the dict, and so can vary the wrong input.
    """
    axes = {name: given for name, given in axes.items() if name not in output_names}
    if isinstance(source.model, ExportedProgram):
        inputs = _inputs_of_program(source.model)
        source.dynamic_shapes = tuple(_shapes(inputs, axes, input_names))
        return
    bound = _bound(source.model, source.args, source.kwargs)
    if bound is None:
        return  # Capture says what is wrong with the arguments.
    # As in torch, `input_names` then follow the order of the parameters.
    ordered = {name: source.kwargs[name] for name in bound.arguments if name in source.kwargs}
    source.kwargs = ordered | source.kwargs
    leaves, structure = pytree.tree_flatten_with_path(dict(bound.arguments))
    inputs = [(_default_name(path), leaf) for path, leaf in leaves]
    shapes = iter(_shapes(inputs, axes, input_names))
    source.dynamic_shapes = _nested(structure, shapes)


def axes_fixed_earlier(source: Source) -> list[Diagnostic]:
    """Warn of each axis of `dynamic_axes` that is static in a program that is captured already."""
    if not isinstance(source.model, ExportedProgram):
        return []
    inputs = zip(_inputs_of_program(source.model), source.dynamic_shapes, strict=True)
    return [
        Diagnostic(
            rules.SIZE_NOT_DYNAMIC,
            f"axis {axis} of {name} is not dynamic: the program was captured with it fixed",
            help="give dynamic_shapes to torch.export.export, or export the module itself",
        )
        for (name, example), axes in inputs
        for axis in axes or ()
        if isinstance(example.shape[axis], int)
    ]


def _nested(structure: Any, shapes: Any) -> Any:
    """torch wants a list for a container that is not one of Python's own."""
    if structure.is_leaf():
        return next(shapes)
    children = [_nested(child, shapes) for child in structure.children()]
    if structure.type is dict:
        return dict(zip(structure.context, children, strict=True))
    if structure.type in pytree.BUILTIN_TYPES:
        return pytree.SUPPORTED_NODES[structure.type].unflatten_fn(children, structure.context)
    return children


def _default_name(path: Sequence[Any]) -> str:
    """Name an input as torch does, and a cache's tensor by its key."""
    if "." in (key := str(getattr(path[-1], "key", ""))):
        return key
    return "_".join(re.findall(r"\w+", pytree.keystr(path))).lower()


def _inputs_of_program(program: ExportedProgram) -> list[tuple[str, Any]]:
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    return [
        (
            spec.arg.name,
            nodes[spec.arg.name].meta["val"] if isinstance(spec.arg, TensorArgument) else None,
        )
        for spec in program.graph_signature.input_specs
        if spec.kind is InputKind.USER_INPUT
    ]


def _shapes(inputs: list[tuple[str, Any]], axes: DynamicAxes, names: Sequence[str]) -> list[Any]:
    """Return an entry of `dynamic_shapes` for each (default name, example)."""
    tensors = [position for position, (_, leaf) in enumerate(inputs) if torch.is_tensor(leaf)]
    positions = {inputs[position][0]: position for position in tensors[len(names) :]}
    positions |= dict(zip(names, tensors, strict=False))
    if not names and len(axes) == len(tensors) and not any(name in positions for name in axes):
        positions = dict(zip(axes, tensors, strict=True))
    shapes: list[Any] = [None] * len(inputs)
    for name, given in axes.items():
        position = positions.get(name, positions.get(name.lower()))
        if position is None:
            raise ValueError(
                f"dynamic_axes has {name!r}, which no input or output is named; "
                f"the inputs are {', '.join(positions) or 'none'}"
            )
        shapes[position] = _axes_of(name, given, inputs[position][1].ndim) or None
    return shapes


def _axes_of(name: str, given: Any, rank: int) -> dict[int, Any]:
    named = given if isinstance(given, Mapping) else dict.fromkeys(given or (), Dim.DYNAMIC)
    for axis in named:
        if not isinstance(axis, int) or not -rank <= axis < rank:
            raise ValueError(f"dynamic_axes has the axis {axis!r} of {name}, whose rank is {rank}")
    return {axis % rank: label for axis, label in named.items()}


def _bound(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> inspect.BoundArguments | None:
    try:
        return inspect.signature(module.forward).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return None
