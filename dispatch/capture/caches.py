"""Key-value caches among a model's inputs and outputs, as named tensors.

torch.export takes only tensors in plain containers, so a cache crosses the model's boundary as a
dict. Its keys become the names in the file: `past_key_values.0.key` in, and `present.0.key` out.
"""

import copy
import inspect
import itertools
import re
from typing import Any

import torch
from onnx_ir.passes import common
from torch import Tensor
from torch.export import Dim
from torch.export.graph_signature import ConstantArgument, InputKind

from dispatch._torch.internals import pytree
from dispatch.capture import adapters, cache_layers, cache_lengths
from dispatch.capture.cache_layers import BATCH, LENGTH, is_cache

_PAST = re.compile(r"(past_key_values(?:_\d+)?)\.\d+\..+")
_PRESENT = re.compile(r"present(?:_\d+)?\.\d+\..+")


def with_tensor_arguments(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], shapes: Any
) -> tuple[torch.nn.Module, tuple[Any, ...], dict[str, Any], Any]:
    """Return a model that takes a dict for each cache, with its arguments and shapes."""
    if not any(map(is_cache, pytree.tree_leaves((args, kwargs), is_cache))):
        return model, args, kwargs, shapes
    templates: dict[str | None, Any] = {}
    failure: Exception | None = None
    try:
        args, kwargs = _with_sizes_known(model, args, kwargs)
    except Exception as error:
        failure = error  # Capture reports it, as it does all that a model raises.

    def flatten(item: Any) -> Any:
        if not is_cache(item):
            return item
        prefix = _past_name(len(templates))
        templates[prefix] = cache_layers.as_growing(item)
        return cache_layers.tensors(templates[prefix], prefix)

    def rebuild(item: Any) -> Any:
        prefix = _prefix_of(item)
        return cache_layers.rebuilt(templates[prefix], prefix, item) if prefix else item

    args, kwargs = pytree.tree_map(flatten, (args, kwargs), is_leaf=is_cache)
    signature = _signature(model, args, kwargs)
    example = signature.bind(*args, **kwargs).arguments
    past = next((name for name, item in example.items() if _prefix_of(item)), None)
    mask = cache_lengths.Mask.among(example, past) if past else None
    if shapes:
        shapes = _shapes(example, shapes)
        values = (
            cache_lengths.with_two_tokens(example, past, shapes) if past else [*example.values()]
        )
        args, kwargs = (
            tuple(values[: len(args)]),
            dict(zip(kwargs, values[len(args) :], strict=True)),
        )

    def forward(*args: Any, **kwargs: Any) -> Any:
        if failure:
            raise failure
        if mask:
            mask.assume_whole(signature.bind(*args, **kwargs).arguments)
        args, kwargs = pytree.tree_map(rebuild, (args, kwargs), is_leaf=_prefix_of)
        result = model.forward(*args, **kwargs)
        if any(map(cache_layers.has_encoder, templates.values())):
            return _without_the_encoders(result, pytree.tree_leaves((args, kwargs)))
        return result

    forward.__signature__ = signature  # type: ignore[attr-defined]
    forward.__wrapped__ = model.forward  # type: ignore[attr-defined]
    # A shallow copy shares the weights, under the same names.
    twin = copy.copy(model)
    twin.forward = forward
    return twin, args, kwargs, shapes


def as_tensor_arguments(arguments: Any) -> Any:
    """Convert further arguments for the model that `with_tensor_arguments` has returned."""
    numbers = itertools.count()

    def flatten(item: Any) -> Any:
        if not is_cache(item):
            return item
        if cache_layers.is_unused(item):
            raise ValueError("only the example's cache may be new: run the model on this one first")
        return cache_layers.tensors(cache_layers.as_growing(item), _past_name(next(numbers)))

    return pytree.tree_map(flatten, adapters.as_dicts(arguments), is_leaf=is_cache)


def for_call(arguments: dict[str, Any], example: dict[str, Any]) -> dict[str, Any]:
    """Convert the caches among a call's arguments. A new one becomes tensors of length zero."""
    converted: dict[str, Any] = adapters.as_dicts(dict(arguments))
    for name, template in example.items():
        cache = arguments.get(name)
        if _prefix_of(template) and (cache is None or cache_layers.is_unused(cache)):
            if name in arguments:
                if any(".encoder." in key for key in template):
                    raise ValueError(f"{name} is new, and the file needs the encoder's keys in it")
                given = pytree.tree_leaves(
                    [item for item in arguments.values() if not is_cache(item)]
                )
                batch = next(len(item) for item in given if torch.is_tensor(item) and item.ndim)
                converted[name] = {
                    key: item.new_zeros(batch, item.shape[1], 0, *item.shape[LENGTH + 1 :])
                    for key, item in template.items()
                }
        elif is_cache(cache) and (prefix := _prefix_of(template)):
            converted[name] = cache_layers.tensors(cache_layers.as_growing(cache), prefix)
    return converted


def _past_name(number: int) -> str:
    return f"past_key_values_{number}" if number else "past_key_values"


def with_tensor_results(result: Any) -> Any:
    """Return a result that holds a cache as one flat dict, and dataclasses as dicts."""
    result = adapters.as_dicts(result)
    leaves = pytree.tree_leaves_with_path(result, is_cache)
    if not any(is_cache(leaf) for _, leaf in leaves):
        return result
    named: dict[str, Any] = {}
    count = 0
    for path, leaf in leaves:
        if is_cache(leaf):
            named |= cache_layers.tensors(leaf, f"present_{count}" if count else "present")
            count += 1
        elif leaf is not None and not isinstance(leaf, str):
            name = ".".join(cache_layers.steps_of(path))
            named[f"output.{name}" if name[:1].isdigit() else name] = leaf
    return named


def _without_the_encoders(result: Any, given: list[Any]) -> Any:
    """A step leaves the encoder's keys, values and states as they are, so it need not copy them."""
    named = with_tensor_results(result)
    if named is result:
        return result
    return {
        name: item
        for name, item in named.items()
        if not (_PRESENT.fullmatch(name) and ".encoder." in name)
        and not (name.startswith("encoder_") and any(item is other for other in given))
    }


def name_tensors(translated: torch.onnx.ONNXProgram) -> None:
    """Name the tensors of the caches, and the other results of a model that returns one."""
    program, graph = translated.exported_program, translated.model.graph
    assert program is not None
    specs = program.graph_signature.input_specs
    given = [spec.arg for spec in specs if spec.kind is InputKind.USER_INPUT]
    keys = zip(_last_keys(program.call_spec.in_spec), given, strict=False)
    inputs = [key for key, argument in keys if not isinstance(argument, ConstantArgument)]
    renamed = [pair for pair in zip(graph.inputs, inputs, strict=False) if _PAST.fullmatch(pair[1])]
    outputs = _last_keys(program.call_spec.out_spec)
    if any(map(_PRESENT.fullmatch, outputs)):
        renamed += zip(graph.outputs, outputs, strict=False)
    for value, name in renamed:
        value.name = name
    if renamed:
        common.NameFixPass()(translated.model)


def _last_keys(structure: Any) -> list[str]:
    """Return the key that each leaf has in its dict, or nothing if it is in none."""
    keys: list[str] = []
    for position, child in enumerate(structure.children() if structure else ()):
        if child.is_leaf():
            keys.append(str(structure.context[position]) if structure.type is dict else "")
        else:
            keys += _last_keys(child)
    return keys


def _prefix_of(item: Any) -> str | None:
    """Return the name of the cache that a dict stands for."""
    found = _PAST.fullmatch(str(next(iter(item), ""))) if type(item) is dict else None
    return found[1] if found else None


def _with_sizes_known(model: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    """A new cache knows no sizes yet. One eager run tells them, for tensors of length zero."""
    given, structure = pytree.tree_flatten((args, kwargs), is_cache)
    if not any(map(cache_layers.is_unused, given)):
        return args, kwargs
    used = [copy.deepcopy(item) if is_cache(item) else item for item in given]
    copies = [item.clone() if isinstance(item, Tensor) else item for item in used]
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.func.functional_call(model, buffers, *pytree.tree_unflatten(copies, structure))
    known = [
        cache_layers.emptied(after, before) if cache_layers.is_unused(before) else before
        for before, after in zip(given, used, strict=True)
    ]
    return pytree.tree_unflatten(known, structure)


def _signature(model: torch.nn.Module, args: Any, kwargs: Any) -> inspect.Signature:
    """Name each given argument, so that `dynamic_shapes` can: also one that `**kwargs` takes."""
    parameters = inspect.signature(model.forward).parameters.values()
    names = [item.name for item in parameters if item.kind < item.VAR_POSITIONAL][: len(args)]
    names += [f"args_{position}" for position in range(len(names), len(args))]
    return signature_of([*names, *kwargs])


def signature_of(names: list[str]) -> inspect.Signature:
    """Return the signature of a function with just these parameters."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind) for name in names])


def _shapes(arguments: dict[str, Any], shapes: Any) -> Any:
    """Give each tensor of a cache the axes that were given for the cache as a whole."""
    if not isinstance(shapes, dict):
        return _spread([*arguments.values()], shapes)
    if "kwargs" in shapes.keys() - arguments.keys():
        shapes = {name: shapes[name] for name in shapes if name != "kwargs"} | shapes["kwargs"]
    growing = {BATCH: Dim.AUTO, LENGTH: "past_length"}
    defaults = {name: growing if _prefix_of(item) else None for name, item in arguments.items()}
    return {name: _spread(arguments.get(name), axes) for name, axes in (defaults | shapes).items()}


def _spread(value: Any, axes: Any) -> Any:
    if not _prefix_of(value):
        are_sequences = isinstance(value, tuple | list) and isinstance(axes, tuple | list)
        if are_sequences and len(value) == len(axes):
            return type(axes)(map(_spread, value, axes))
        return axes
    if axes is None:
        axes = {BATCH: Dim.AUTO, LENGTH: Dim.AUTO}
    if isinstance(axes, dict) and axes.keys() == value.keys():
        return axes
    # torch's way is to repeat the same axes for each layer's keys and values.
    while isinstance(axes, tuple | list) and axes and isinstance(axes[0], tuple | list | dict):
        axes = axes[0]
    if isinstance(axes, tuple | list):
        axes = dict(enumerate(axes))
    # What an encoder gave has a length of its own.
    encoder = {**axes, LENGTH: Dim.AUTO}
    return {name: encoder if ".encoder." in name else axes for name in value}
