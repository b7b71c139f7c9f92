"""Binds the arguments of a call, given as the model takes them, to the inputs of its file."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch

from dispatch._torch.internals import pytree
from dispatch.capture import caches, functional_form
from dispatch.lowering.stage import Plan


def inputs_for(
    plan: Plan, graph: ir.Graph, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    """Return a value for each input. Keywords name the model's parameters or the file's inputs.

    Raises:
        TypeError: If an input is missing, or an argument is not one of the model's.
        ValueError: If an argument that export made a constant has another value.
    """
    if not kwargs and len(args) == len(graph.inputs) and all(map(torch.is_tensor, args)):
        return list(args)
    source, nodes = plan.source, functional_form.user_inputs(plan.program)
    example = dict(zip(_positional_names(plan), source.args, strict=False))
    example |= source.keywords_in_order(plan.program)
    # Exposed state follows the model's own arguments.
    state = [str(value.name) for value in graph.inputs if value.meta.get("node") not in nodes]
    names = [*example, *state]
    if len(args) > len(names) or set(names[: len(args)]) & kwargs.keys():
        raise TypeError(f"the program takes {', '.join(names)}, each once")
    given = _by_path(caches.for_call(dict(zip(names, args, strict=False)) | dict(kwargs), example))
    by_node: dict[Any, Any] = {}
    for node, (path, leaf) in zip(nodes, _by_path(example).items(), strict=False):
        if path in given:
            by_node[node] = given.pop(path)
            is_input = any(value.meta.get("node") is node for value in graph.inputs)
            if not is_input and (torch.is_tensor(by_node[node]) or by_node[node] != leaf):
                raise ValueError(f"{path} was exported as the constant {leaf!r}")
    found = []
    for value in graph.inputs:
        if (item := by_node.get(value.meta.get("node"), given.pop(str(value.name), None))) is None:
            raise TypeError(f"the program needs a value for its input {value.name}")
        found.append(item)
    if unknown := [path for path, item in given.items() if item is not None]:
        raise TypeError(f"the program has no input {unknown[0]}")
    return found


def _positional_names(plan: Plan) -> list[str]:
    model, count = plan.source.model, len(plan.source.args)
    if isinstance(model, torch.export.ExportedProgram):
        signature = model.module_call_graph[0].signature
        names = list((signature and signature.forward_arg_names) or ())
    else:
        parameters = inspect.signature(model.forward).parameters.values()
        names = [item.name for item in parameters if item.kind < item.VAR_POSITIONAL]
    return [*names, *(f"args_{position}" for position in range(len(names), count))][:count]


def _by_path(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name + pytree.keystr(path): leaf
        for name, argument in arguments.items()
        for path, leaf in pytree.tree_leaves_with_path(argument)
    }
