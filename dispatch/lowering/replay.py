"""Translates a decomposition, by dispatching and proving each call in its trace."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from torch.fx import Node

from dispatch._torch import decomposition
from dispatch._torch.internals import pytree
from dispatch.diagnostics.report import DispatchError
from dispatch.graph.builder import Builder
from dispatch.graph.values import array_of
from dispatch.lowering import empty_tensors, operands, results
from dispatch.lowering.bound_calls import BoundCall, is_selection
from dispatch.lowering.translation import Translation
from dispatch.matching.arguments import example_of
from dispatch.matching.calls import Call
from dispatch.matching.candidates import Candidate
from dispatch.matching.dispatcher import Dispatcher
from dispatch.matching.match import Match

_MAX_DEPTH = 16


class Replayer:
    """Translates decompositions, and caches their traces."""

    def __init__(
        self,
        builder: Builder,
        dispatcher: Dispatcher,
        prove: Callable[[Match, BoundCall], Translation],
    ) -> None:
        self._builder, self._dispatcher, self._prove = builder, dispatcher, prove
        self._traces: dict[object, torch.fx.GraphModule] = {}
        self._active: list[tuple[Any, ...]] = []

    def is_active(self, function: Any, bound: BoundCall) -> bool:
        """Say whether this decomposition is already handling this call, and so would recurse."""
        is_running = any(key[0] is function for key in self._active)
        return is_running and _key(function, bound) in self._active

    def decompose(
        self,
        call: Call,
        translator: Candidate | Callable[..., Any],
        bound: BoundCall,
        translation: Translation,
    ) -> Any:
        """Return the results of a candidate that is a decomposition, or of torch's own."""
        if len(self._active) >= _MAX_DEPTH:
            raise results.WrongResultError("its decompositions do not end")
        function = translator.overload.function if isinstance(translator, Candidate) else translator

        def run(values: list[Any]) -> Any:
            if isinstance(translator, Candidate) and translator.layout is not None:
                return translator.layout.invoke(
                    function, translator.overload.parameters, dict(enumerate(values)), call.operator
                )
            args, kwargs = call.operator.split(values, call.keywords)
            slots = {slot.name: slot for slot in call.operator.slots or ()}
            return function(*args, **{k: v for k, v in kwargs.items() if v is not slots[k].default})

        promoted = operands.retyped(self._builder, call, bound, widen=False)
        if isinstance(translator, Candidate):
            promoted = operands.converted(self._builder, translator, promoted)
        key = _key(function, promoted)
        if key not in self._traces:
            self._traces[key] = decomposition.trace(run, promoted.examples)
        pairs = zip(*map(pytree.tree_leaves, (promoted.examples, promoted.operands)), strict=True)
        inputs = [value for example, value in pairs if isinstance(example, decomposition.TRACED)]
        self._active.append(key)
        try:
            return self._replay(self._traces[key], inputs, bound.used, translation)
        finally:
            self._active.pop()

    def _replay(
        self,
        traced: torch.fx.GraphModule,
        inputs: list[ir.Value],
        used: frozenset[int] | None,
        translation: Translation,
    ) -> Any:
        placeholders = traced.graph.find_nodes(op="placeholder")
        values: dict[Node, Any] = dict(zip(placeholders, inputs, strict=True))
        returned = traced.graph.output_node().args[0]
        wanted = [item for i, item in enumerate(results.listed(returned)) if not used or i in used]
        needed = {item for item in wanted if type(item) is Node}
        for node in reversed(traced.graph.nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        for node in traced.graph.nodes:
            if node not in needed or node.op == "placeholder":
                continue
            if node.op == "get_attr":
                values[node] = empty_tensors.emit(self._builder, getattr(traced, node.target))
            elif is_selection(node):
                values[node] = values[node.args[0]][node.args[1]]
            else:
                values[node] = self._inner(node, values, translation)
                if translation.fault:
                    return None
        return torch.fx.map_arg(returned, values.get)

    def _inner(self, node: Node, values: dict[Node, Any], translation: Translation) -> Any:
        try:
            match = self._dispatcher.dispatch(node)
            inner = self._prove(match, BoundCall.of(node, values.__getitem__))
        except DispatchError as error:
            raise results.WrongResultError(error.diagnostics[0].headline) from None
        translation.include(inner)
        if inner.fault:
            cause = inner.failures[0] if inner.failures else None
            reason = cause.fault if cause else "no overload takes it"
            translation.fault = f"it calls {match.operator}: {reason}"
            translation.illegal += cause.illegal if cause else ()
            return None
        pairs = map(results.listed, (inner.results, example_of(node)))
        for value, example in zip(*pairs, strict=True):
            is_shared = array_of(value) is not None or value.graph is not None
            if value.type is not None and value.producer() and not is_shared:
                results.annotate(value, example, names_unknown_sizes=False)
        return inner.results


def _key(function: Any, bound: BoundCall) -> tuple[Any, ...]:
    return function, bound.operator.name, decomposition.signature_of(bound.examples)
