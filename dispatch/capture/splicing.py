"""The quick way to a functional program: each distinct call is decomposed once, and spliced in.

torch's `run_decompositions` traces the whole program again, which takes longer than capturing it
did. Most programs need much less. For any other, `splice` raises NotImplementedError.
"""

import copy
import dataclasses
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node, map_arg

from dispatch._torch import assertions, decomposition, internals
from dispatch._torch.internals import OpOverload, pytree, schema_of_operator
from dispatch.matching import operators, traits
from dispatch.matching.arguments import example_of, examples_of
from dispatch.matching.locations import WRITTEN_OPERATOR

_HIGHER_ORDER = torch.ops.higher_order
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_LOCATION_KEYS = ("stack_trace", "nn_module_stack", "torch_fn", "custom")


def splice(program: ExportedProgram, table: Mapping[Any, Callable[..., Any]]) -> ExportedProgram:
    """Return a functional copy of a program, with the operators in `table` decomposed."""
    signature = program.graph_signature
    kinds = {spec.kind for spec in signature.input_specs}
    state = [*program.state_dict.values(), *program.constants.values()]
    if kinds & {InputKind.TOKEN, InputKind.CUSTOM_OBJ} or any(
        type(tensor) not in _PLAIN_TENSORS for tensor in state
    ):
        raise NotImplementedError("the program holds more than plain tensors")
    splicer = _Splicer(table)
    graph = splicer.graph
    inputs = []
    for node in program.graph.find_nodes(op="placeholder"):
        inputs.append(graph.node_copy(node))
        inputs[-1].name = node.name  # A copy avoids the names of Python's built-in functions.
    outputs = splicer.inline(program.graph_module, inputs, None)
    # torch's assembly names each output, which must not rename an input or another output.
    taken = set(inputs)
    for position, output in enumerate(outputs):
        if type(output) is Node and output in taken and torch.is_tensor(example_of(output)):
            outputs[position] = graph.call_function(
                torch.ops.aten.clone.default, (output,), name="clone"
            )
            outputs[position].meta = dict(output.meta)
        taken.add(output)
    graph.output(tuple(outputs))
    graph.eliminate_dead_code(
        lambda node: node.op != "call_function" or assertions.is_assertion(node)
    )

    specs = [
        dataclasses.replace(spec, arg=dataclasses.replace(spec.arg, name=output.name))
        if type(output) is Node
        else spec
        for spec, output in zip(signature.output_specs, outputs, strict=True)
    ]
    module = GraphModule(torch.nn.Module(), graph)
    module.meta.update(program.graph_module.meta)
    spliced = copy.copy(program)
    internals.set_graph(spliced, module, ExportGraphSignature(signature.input_specs, specs))
    return spliced


class _Splicer:
    """Builds one flat graph, in which no operator writes to its arguments."""

    def __init__(self, table: Mapping[Any, Callable[..., Any]]) -> None:
        self.graph = Graph()
        self._table = table
        self._traces: dict[object, GraphModule | None] = {}
        self._active: set[object] = set()
        # For a tensor that was written to, the node that has its value from then on.
        self._written: dict[Node, Node] = {}
        # Nodes that stand for two tensors, because a decomposition handed back its argument.
        self._shared: set[Node] = set()

    def inline(self, module: GraphModule, inputs: list[Any], origin: Node | None) -> Any:
        """Append a graph's calls, and return its results. It stands for the call `origin`."""
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))

        def current(node: Node) -> Any:
            value = values[node]
            while type(value) is Node and value in self._written:
                value = self._written[value]
            return value

        for node in module.graph.nodes:
            if "functorch" in (getattr(node.target, "__module__", None) or ""):
                raise NotImplementedError("it has a function transform, such as vmap")
            if node.op == "get_attr":
                values[node] = getattr(module, node.target)
                if not isinstance(values[node], GraphModule):
                    raise NotImplementedError("a constant would have to become an input")
            elif node.op == "call_function" and not _is_idle(node):
                args, kwargs = map_arg((node.args, node.kwargs), current)
                values[node] = self._call(node, node.target, args, kwargs, origin or node)
            elif node.op == "call_module" and node.users:
                raise NotImplementedError("it calls a module")
        results = map_arg(module.graph.output_node().args[0], current)
        return list(results) if isinstance(results, list | tuple) else results

    def _call(self, node: Node, target: Any, args: Any, kwargs: Any, origin: Node) -> Any:
        if target is operator.getitem and isinstance(args[0], list):
            return args[0][args[1]]
        # Neither of these two regions changes a result, outside an autocast that is on.
        if target is _HIGHER_ORDER.wrap_with_set_grad_enabled:
            return self.inline(args[1], list(args[2:]), None)
        if target is _HIGHER_ORDER.wrap_with_autocast and not args[2]:
            return self.inline(args[4], list(args[5:]), None)
        if isinstance(target, internals.HigherOrderOperator):
            raise NotImplementedError("it has control flow")
        if isinstance(target, OpOverload):
            if assertions.is_assertion(node):
                return self._copy(node, target, args, kwargs, origin)
            if "as_strided" in target.name():
                raise NotImplementedError("it depends on the layout of a whole storage")
            called = operators.identify(target)
            if traits.updates_statistics(called, called.arrange(args, kwargs)):
                raise NotImplementedError("it writes to its running statistics")
            if schema_of_operator(target).is_mutable:
                return self._write(node, target, args, kwargs, origin)
            if (results := self._decompose(node, target, args, kwargs, origin)) is not None:
                return results
        return self._copy(node, target, args, kwargs, origin)

    def _copy(self, node: Node, target: Any, args: Any, kwargs: Any, origin: Node) -> Node:
        name = getattr(target, "overloadpacket", target).__name__
        added = self.graph.call_function(target, args, kwargs, name=name)
        added.meta = dict(node.meta)
        if origin is not node or target is not node.target:
            added.meta |= {key: origin.meta[key] for key in _LOCATION_KEYS if key in origin.meta}
            added.meta[WRITTEN_OPERATOR] = operators.of_node(origin).name
        return added

    def _decompose(self, node: Node, target: Any, args: Any, kwargs: Any, origin: Node) -> Any:
        """Return the results of the call's decomposition, or None if the call is to stay."""
        is_opaque = internals.is_composite(target) and _may_alias(target)
        function = target.decompose if is_opaque else self._table.get(target)
        if function is None:
            return None
        examples = examples_of([args, list(kwargs.values())])
        key = target, tuple(kwargs), decomposition.signature_of(examples)
        if key in self._active:
            return None
        if key not in self._traces:
            self._traces[key] = _trace(function, examples, tuple(kwargs))
        if (module := self._traces[key]) is None:
            return None
        inputs = [item for item in pytree.tree_leaves((args, kwargs)) if type(item) is Node]
        self._active.add(key)
        results = self.inline(module, inputs, origin)
        self._active.remove(key)
        produced = pytree.tree_leaves(results)
        if not is_opaque:
            self._shared.update(item for item in produced if item in inputs)
        if not self._active:
            pairs = zip(produced, pytree.tree_leaves(example_of(node)), strict=True)
            if not all(_is_alike(examples_of(result), example) for result, example in pairs):
                raise NotImplementedError("its decomposition has another result")
        return results

    def _write(self, node: Node, target: Any, args: Any, kwargs: Any, origin: Node) -> Any:
        """Replace a write with a new tensor, where nothing else can see the old one."""
        if target is torch.ops.aten.detach_.default:
            return args[0]
        writing = operators.identify(target)
        functional = operators.functional_form(writing)
        changes_layout = torch.Tag.inplace_view in target.tags
        if functional is writing or changes_layout or not self._is_private(args[0]):
            raise NotImplementedError("it writes to an input or a view")
        args, kwargs = functional.split(writing.arrange(args, kwargs), ())
        with example_of(args[0]).fake_mode:
            named = dict(zip(kwargs, examples_of(list(kwargs.values())), strict=True))
            example = functional.overload(*examples_of(args), **named)
        if not _is_alike(example, example_of(args[0])):
            raise NotImplementedError("it converts what it writes")
        result = self._call(node, functional.overload, args, kwargs, origin)
        if result is not args[0]:
            self._written[args[0]] = result
        return result

    def _is_private(self, tensor: Any) -> bool:
        """Say whether a tensor is neither an input, nor a view, nor viewed."""
        if type(tensor) is not Node or tensor in self._shared:
            return False
        maker: Any = tensor.args[0] if tensor.target is operator.getitem else tensor
        return all(
            isinstance(node.target, OpOverload) and not _may_alias(node.target)
            for node in (maker, *tensor.users)
        )


def _trace(
    function: Callable[..., Any], examples: list[Any], keywords: tuple[str, ...]
) -> GraphModule | None:
    declined = []

    def run(values: list[Any]) -> Any:
        # The tracer would otherwise record a composite operator itself, and not its parts.
        with internals.without_torch_function():
            results = function(*values[0], **dict(zip(keywords, values[1], strict=True)))
        if results is NotImplemented:
            declined.append(True)
            return None
        return results

    try:
        module = decomposition.trace_as_written(run, examples)
    except Exception as error:
        raise NotImplementedError("its decomposition fails") from error
    # Two calls that shared this trace would claim one name for two such sizes.
    if any(_depends_on_data(example_of(node)) for node in module.graph.nodes):
        raise NotImplementedError("a size depends on the data")
    return None if declined else module


def _depends_on_data(example: Any) -> bool:
    sizes = example.shape if torch.is_tensor(example) else [example]
    return any(map(internals.depends_on_data, sizes))


def _is_idle(node: Node) -> bool:
    if assertions.is_assertion(node):
        return False
    if isinstance(node.target, OpOverload):
        schema = schema_of_operator(node.target)
        return not schema.returns and not schema.is_mutable
    return not node.users and not isinstance(node.target, internals.HigherOrderOperator)


def _may_alias(overload: Any) -> bool:
    return traits.of(operators.identify(overload)).may_alias


def _is_alike(first: Any, second: Any) -> bool:
    if not (torch.is_tensor(first) and torch.is_tensor(second)):
        return type(first) is type(second)
    return first.dtype is second.dtype and str(first.shape) == str(second.shape)
