"""Traces a function written in PyTorch operators into an FX graph, on fake tensors."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from dispatch._torch import generality, internals
from dispatch._torch.internals import (
    FakeTensorMode,
    OpOverload,
    enable_python_dispatcher,
    make_fx,
    pytree,
)

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
TRACED = (torch.Tensor, *SYMBOLS)


def signature_of(example: Any) -> Any:
    """Return all that a trace can depend on, in hashable form."""
    if isinstance(example, list):
        return tuple(map(signature_of, example))
    if isinstance(example, torch.Tensor):
        return example.dtype, str(example.shape), str(example.stride())
    return repr(example)


def trace(function: Callable[[list[Any]], Any], examples: list[Any]) -> torch.fx.GraphModule:
    """Trace `function(examples)` into a functional graph.

    Its placeholders are the tensors and symbols among the examples, in order.

    Raises:
        NotImplementedError: If the trace would hold only for some dynamic sizes.
    """
    flat, inputs = _flattened(function, examples)
    module = _run(flat, inputs, as_written=False)
    if _mutates(module):
        # Functionalising the first trace also reaches writes inside composite operators.
        module = _run(torch.func.functionalize(module), inputs, as_written=False)
    if _mutates(module):
        raise NotImplementedError("it writes to its arguments")
    module.graph.eliminate_dead_code()
    return module


def trace_as_written(
    function: Callable[[list[Any]], Any], examples: list[Any]
) -> torch.fx.GraphModule:
    """Trace as `trace` does, but keep composite and in-place operators."""
    return _run(*_flattened(function, examples), as_written=True)


def fresh_like(example: Any, dtype: torch.dtype) -> torch.Tensor:
    """Return a fake tensor that is laid out like another, and shares nothing with it."""
    with example.fake_mode:
        return torch.empty_strided(
            example.shape, example.stride(), dtype=dtype, device=example.device
        )


def _flattened(
    function: Callable[[list[Any]], Any], examples: list[Any]
) -> tuple[Callable[..., Any], list[Any]]:
    leaves, structure = pytree.tree_flatten(examples)

    def flat(*traced: Any) -> Any:
        given = iter(traced)
        filled = [next(given) if isinstance(leaf, TRACED) else leaf for leaf in leaves]
        result = function(pytree.tree_unflatten(filled, structure))
        if result is NotImplemented:
            raise NotImplementedError("it does not cover these arguments")
        return list(result) if isinstance(result, tuple) else result

    return flat, [leaf for leaf in leaves if isinstance(leaf, TRACED)]


def _run(flat: Callable[..., Any], inputs: list[Any], as_written: bool) -> torch.fx.GraphModule:
    mode = internals.detect_fake_mode(inputs)
    if mode is None:
        mode = FakeTensorMode(shape_env=inputs[0].node.shape_env if inputs else None)
    fresh = [fresh_like(item, item.dtype) if torch.is_tensor(item) else item for item in inputs]
    with contextlib.ExitStack() as stack:
        stack.enter_context(internals.shape_settings(backed_size_oblivious=True))
        # Nobody runs the traced graph's Python code, and writing it costs more than tracing.
        stack.enter_context(internals.lazy_graph_modules(True))
        if mode.shape_env is not None:
            stack.enter_context(generality.for_all_sizes(mode.shape_env))
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
        try:
            with mode, enable_python_dispatcher(), torch.no_grad():
                module: torch.fx.GraphModule = make_fx(flat, pre_dispatch=as_written)(*fresh)
        except internals.DataDependentError as error:
            raise NotImplementedError("it branches on a size that depends on the data") from error
    return module


def _mutates(module: torch.fx.GraphModule) -> bool:
    called = [node.target for node in module.graph.nodes if isinstance(node.target, OpOverload)]
    return any(internals.schema_of_operator(target).is_mutable for target in called)
