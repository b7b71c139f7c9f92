"""Keeps an axis dynamic although its size in the example is 0 or 1.

torch's own code branches on such sizes, mostly to skip a copy. Capture then fixes the size, or
fails. So the model is captured again with those axes grown. That program is taken only if, at the
example's sizes, it makes the very calls that the example's own program makes: a branch in the
user's code is never swapped for the other one.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node, map_arg

from dispatch.diagnostics.report import DispatchError
from dispatch.matching.arguments import example_of
from dispatch.torch_internals import pytree, statically_known_true

# Captures the model, given (args, kwargs) and `dynamic_shapes`.
Capture = Callable[[Any, Any], ExportedProgram]
# The position of an input among all the leaves of the arguments, and one of its dimensions.
Axis = tuple[int, int]

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_aten = torch.ops.aten
# torch leaves these out where it sees that they keep the shape, for then they change nothing.
_SKIPPABLE = (_aten.contiguous, _aten.alias, _aten.slice, _aten.expand, _aten.view, _aten.reshape)


def capture_for_all_sizes(capture: Capture, arguments: Any, shapes: Any) -> ExportedProgram:
    """Capture a model, with grown inputs if its own would fix a dynamic size."""
    if not shapes:
        return capture(arguments, shapes)
    empty = set(_axes(pytree.tree_leaves(arguments), lambda size: size == 0))
    try:
        program = capture(arguments, shapes)
    except DispatchError:
        if empty:
            # A capture that fails leaves its marks of dynamic sizes on the tensors.
            unmarked = pytree.tree_map_only(torch.Tensor, torch.detach, arguments)
            with contextlib.suppress(DispatchError):
                if grown := _grown(capture, unmarked, shapes, empty, capture(unmarked, None)):
                    return grown
        raise
    examples = _inputs(program)
    if fixed := set(_axes(examples, _is_fixed)):
        # An axis that had to equal a fixed one must grow with it.
        small = set(_axes(examples, lambda size: type(size) is not int and size.node.hint < 2))
        for axes in [small] if small == fixed else [small, fixed]:
            if grown := _grown(capture, arguments, shapes, axes, program):
                return grown
    return program


def _is_fixed(size: Any) -> bool:
    return type(size) is not int and any(statically_known_true(size == small) for small in (0, 1))


def _axes(leaves: list[Any], is_wanted: Callable[[Any], bool]) -> Iterator[Axis]:
    for position, leaf in enumerate(leaves):
        if torch.is_tensor(leaf):
            yield from ((position, dim) for dim, size in enumerate(leaf.shape) if is_wanted(size))


def _inputs(program: ExportedProgram) -> list[Any]:
    """Return the fake value of each leaf of the arguments."""
    placeholders = program.graph.find_nodes(op="placeholder")
    count = len(program.graph_signature.user_inputs)
    return [example_of(node) for node in placeholders[len(placeholders) - count :]]


def _grown(
    capture: Capture, arguments: Any, shapes: Any, axes: set[Axis], original: ExportedProgram
) -> ExportedProgram | None:
    """Return the program for larger inputs, if it stands for the original one too."""
    leaves, structure = pytree.tree_flatten(arguments)
    if len(leaves) != len(_inputs(original)):
        return None
    # A size that no other axis has cannot be tied to one by chance.
    taken = {size for leaf in leaves if torch.is_tensor(leaf) for size in leaf.shape}
    new_size = next(size for size in itertools.count(2) if size not in taken)
    larger = list(leaves)
    for position, dim in axes:
        shape = list(larger[position].shape)
        shape[dim] = new_size
        larger[position] = larger[position].new_zeros(shape)
    try:
        program = capture(pytree.tree_unflatten(larger, structure), shapes)
    except DispatchError:
        return None
    examples = _inputs(program)
    if any(statically_known_true(examples[place].shape[dim] == new_size) for place, dim in axes):
        return None
    if _calls(program, leaves) != _calls(original, leaves):
        return None
    program.example_inputs = arguments
    return program


def _calls(program: ExportedProgram, leaves: list[Any]) -> list[Any]:
    """List what a program does to tensors, with each symbol's value for these inputs."""
    sizes = {
        symbol.node.expr: size
        for example, leaf in zip(_inputs(program), leaves, strict=True)
        if torch.is_tensor(leaf)
        for symbol, size in zip(example.shape, leaf.shape, strict=True)
        if type(symbol) is not int and symbol.node.expr.is_Symbol
    }

    def value_of(number: Any) -> str:
        return str(number.node.expr.subs(sizes) if isinstance(number, _SYMBOLS) else number)

    calls: list[Any] = []
    names: dict[Node, Any] = {}
    for node in program.graph.nodes:
        example = example_of(node)
        if isinstance(example, (*_SYMBOLS, int, float)):
            names[node] = value_of(example)
        elif node.op == "get_attr":
            # The bodies of control flow are alike only if their code is.
            names[node] = getattr(getattr(program.graph_module, node.target), "code", node.target)
        elif node.users or node.op != "call_function" or example is not None:
            shape = list(map(value_of, example.shape)) if torch.is_tensor(example) else None
            if getattr(node.target, "overloadpacket", None) in _SKIPPABLE:
                source = node.all_input_nodes[0]
                if shape == list(map(value_of, example_of(source).shape)):
                    names[node] = names[source]
                    continue
            names[node] = f"%{len(calls)}"
            arguments = map_arg((node.args, node.kwargs), names.get)
            # Without quotes, a symbol's value reads like the plain number.
            calls.append((node.target, str(arguments).replace("'", ""), shape))
    return calls
