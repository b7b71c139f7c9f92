"""Lets torch trace a recurrent layer without fixing its sequence's length.

To learn the shapes of the results, torch runs the layer's decomposition: a Python loop over time.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from dispatch._torch import internals, patching

_KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@contextlib.contextmanager
def from_formulas() -> Iterator[None]:
    """While this is active, a recurrent operator's fake results come from a formula."""
    table = internals.decompositions
    with contextlib.ExitStack() as stack:
        for kind in ("lstm", "gru"):
            # From torch 2.16 the exporter would otherwise trace the layer as a while_loop.
            name = f"register_{kind}_while_loop_decomposition"
            idle = patching.attribute(internals.export_patches, name, contextlib.nullcontext)
            stack.enter_context(idle)
        for kind in _KINDS:
            packet = getattr(torch.ops.aten, kind)
            formulas: dict[Any, Any] = {packet.input: _padded, packet.data: _packed}
            for overload, formula in formulas.items():
                original = table[overload]
                kernel = functools.partial(_kernel, formula, original)
                # torch remembers the kernel that it chose, for the life of the process.
                internals.forget_kernels(overload)
                stack.callback(internals.forget_kernels, overload)
                composite = torch.DispatchKey.CompositeImplicitAutograd
                stack.enter_context(patching.items(overload.py_kernels, {composite: kernel}))
                stack.callback(table.__setitem__, overload, original)
                table[overload] = kernel
        yield


def _kernel(formula: Callable[..., Any], original: Callable[..., Any], *args: Any) -> Any:
    # A tracer that looks inside the operator wants its computation, and not only its shapes.
    if internals.get_proxy_mode():
        return original(*args)
    # Eager's kernel for packed sequences does not check this.
    weights = args[2] if formula is _padded else args[3]
    internals.assume(args[0].shape[-1] == weights[0].shape[1])
    return formula(*args)


def _padded(x: torch.Tensor, hx: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, batch_first = options
    if not batch_first:
        return _results(x, hx, bidirectional)
    sequence, *states = _results(x.transpose(0, 1), hx, bidirectional)
    return sequence.transpose(0, 1), *states


def _packed(data: torch.Tensor, batch_sizes: torch.Tensor, hx: Any, *options: Any) -> Any:
    return _results(data, hx, bidirectional=options[-1])


def _results(x: torch.Tensor, hx: Any, bidirectional: bool) -> tuple[torch.Tensor, ...]:
    states = [hx] if isinstance(hx, torch.Tensor) else hx
    width = states[0].shape[-1] * (2 if bidirectional else 1)
    return x.new_empty(*x.shape[:-1], width), *(state.new_empty(state.shape) for state in states)
