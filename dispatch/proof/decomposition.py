"""Traces a function written in PyTorch operators into an FX graph, on fake tensors."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from dispatch import torch_internals
from dispatch.matching.operators import Operator
from dispatch.proof import guards
from dispatch.proof.invocation import fresh_like
from dispatch.torch_internals import FakeTensorMode, enable_python_dispatcher, make_fx, pytree

TRACED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


class Traced(NamedTuple):
    """A graph, whose placeholders are the tensors and symbols among the examples, in order."""

    module: torch.fx.GraphModule
    inputs: list[torch.fx.Node]


def of_torch(operator: Operator) -> Callable[..., Any] | None:
    """Return torch's own decomposition of an operator, if it has one."""
    overload = operator.overload
    if operator.slots is None:
        return None
    found: Callable[..., Any] | None = torch._decomp.decomposition_table.get(overload)
    if found is None and overload._can_decompose():
        found = overload.decompose
    return found


def signature_of(example: Any) -> Any:
    """Return all that a trace can depend on, in hashable form."""
    if isinstance(example, list):
        return tuple(map(signature_of, example))
    if isinstance(example, torch.Tensor):
        return example.dtype, str(example.shape), str(example.stride())
    return repr(example)


def trace(function: Callable[[list[Any]], Any], examples: list[Any]) -> Traced:
    """Trace `function(examples)`. It raises if the trace would hold only for some dynamic sizes."""
    leaves, structure = pytree.tree_flatten(examples)
    inputs: list[Any] = [leaf for leaf in leaves if isinstance(leaf, TRACED)]
    mode = torch_internals.detect_fake_mode(inputs)
    if mode is None:
        mode = FakeTensorMode(shape_env=inputs[0].node.shape_env if inputs else None)

    def flat(*traced: Any) -> Any:
        given = iter(traced)
        filled = [next(given) if isinstance(leaf, TRACED) else leaf for leaf in leaves]
        result = function(pytree.tree_unflatten(filled, structure))
        if result is NotImplemented:
            raise NotImplementedError("it does not cover these arguments")
        return list(result) if isinstance(result, tuple) else result

    def run(flat: Callable[..., Any]) -> torch.fx.GraphModule:
        fresh = [fresh_like(item, item.dtype) if torch.is_tensor(item) else item for item in inputs]
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch_internals.shape_settings(backed_size_oblivious=True))
            if mode.shape_env is not None:
                stack.enter_context(guards.for_all_sizes(mode.shape_env))
                stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
            with mode, enable_python_dispatcher(), torch.no_grad():
                return make_fx(flat)(*fresh)

    module = run(flat)
    if _mutates(module):
        # Functionalising the first trace also reaches writes inside composite operators.
        module = run(torch.func.functionalize(module))
    if _mutates(module):
        raise NotImplementedError("it writes to its arguments")
    module.graph.eliminate_dead_code()
    return Traced(module, list(module.graph.find_nodes(op="placeholder")))


def _mutates(module: torch.fx.GraphModule) -> bool:
    schemas = (getattr(node.target, "_schema", None) for node in module.graph.nodes)
    return any(schema is not None and schema.is_mutable for schema in schemas)
