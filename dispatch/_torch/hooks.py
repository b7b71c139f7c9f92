"""Hooks that hear what torch assumes about dynamic sizes while it traces.

A torch that stopped calling one would seem to assume nothing, so each is tested before it is used.
"""

import contextlib
import functools
import logging
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch

from dispatch._torch import internals, patching

# It is given an expression, and the environment that its symbols belong to.
Listener = Callable[[Any, Any], None]


@contextlib.contextmanager
def listening_to_guards(listener: Listener) -> Iterator[None]:
    """Tell the listener of each condition on sizes that torch takes from the example."""
    learn = internals.learn_condition

    def listen(environment: Any, condition: Any) -> Any:
        listener(condition, environment)
        return learn(environment, condition)

    with patching.attribute(internals.ShapeEnv, "_maybe_guard_rel", listen):
        yield


@contextlib.contextmanager
def listening_to_branches(listener: Listener) -> Iterator[None]:
    """Tell the listener of each condition that Python branches on, as it turned out.

    torch takes on no guard for one that follows from an earlier guard, which we may not enforce.
    """
    decide = internals.SymNode.guard_bool

    def listen(node: Any, *args: Any, **kwargs: Any) -> Any:
        condition, answer = node.expr, decide(node, *args, **kwargs)
        if isinstance(condition, sympy.Basic) and condition.free_symbols:
            listener(condition if answer else sympy.Not(condition), node.shape_env)
        return answer

    with patching.attribute(internals.SymNode, "guard_bool", listen):
        yield


@contextlib.contextmanager
def listening_to_comparisons(listener: Listener) -> Iterator[None]:
    """Tell the listener of each dynamic size that torch takes to be positive, without a guard.

    It does so where a size is compared with 0 or 1, also by `min` and `max`.
    """

    def listening(compare: Any) -> Any:
        def listen(left: Any, right: Any) -> Any:
            result = compare(left, right)
            is_decided = isinstance(result._expr, sympy.logic.boolalg.BooleanAtom)
            if is_decided or result._expr in (left._expr, right._expr):
                for size, other in ((left._expr, right._expr), (right._expr, left._expr)):
                    if other in (0, 1) and not size.is_number:
                        listener(size, left.shape_env)
            return result

        return listen

    with contextlib.ExitStack() as stack:
        for name in ("eq", "ne", "gt", "ge", "lt", "le", "sym_max", "sym_min"):
            compare = getattr(internals.SymNode, name)
            stack.enter_context(patching.attribute(internals.SymNode, name, listening(compare)))
        yield


def listening_to_replacements(environment: Any, listener: Callable[[Any], None]) -> Any:
    """Tell the listener of each expression that takes a symbol's place, as when a size is fixed."""
    replace = environment._set_replacement

    def listen(symbol: Any, expression: Any, *args: Any, **kwargs: Any) -> None:
        listener(expression)
        replace(symbol, expression, *args, **kwargs)

    return patching.attribute(environment, "_set_replacement", listen)


def listening_to_questions(environment: Any, answers: dict[Any, Any]) -> Any:
    """Put into `answers` each question about sizes that torch answers."""
    evaluate = environment.evaluate_expr

    def listen(question: Any, *args: Any, **kwargs: Any) -> Any:
        answers[question] = evaluate(question, *args, **kwargs)
        return answers[question]

    return patching.attribute(environment, "evaluate_expr", listen)


@contextlib.contextmanager
def noticing_lost_symbols(
    on_data: Callable[[], None], on_size: Callable[[], None]
) -> Iterator[None]:
    """Notice where Python needs a symbolic number's value.

    Args:
        on_data: Is called where torch raises, because the value depends on the data.
        on_size: Is called where torch gives the example's size, and so fixes it.
    """
    make = internals.ShapeEnv._make_data_dependent_error

    def make_error(*args: Any, **kwargs: Any) -> Any:
        on_data()
        return make(*args, **kwargs)

    def noticing(guard: Any) -> Any:
        def notice(node: Any, *args: Any) -> Any:
            if node.expr.free_symbols:
                on_size()
            return guard(node, *args)

        return notice

    node = internals.SymNode
    with (
        patching.attribute(internals.ShapeEnv, "_make_data_dependent_error", make_error),
        patching.attribute(node, "guard_int", noticing(node.guard_int)),
        patching.attribute(node, "guard_float", noticing(node.guard_float)),
    ):
        yield


def bytes_as_masks() -> Any:
    """As an index, a 0-d uint8 tensor is a mask in eager. torch.export takes it for a position."""
    rewrite = getattr(internals.CallRewriter, "_override", None)
    if rewrite is None:
        raise internals.unsupported("rewrites indexing in another way")

    def as_mask(item: Any) -> Any:
        is_byte = torch.is_tensor(item) and item.dtype is torch.uint8 and not item.ndim
        return item.bool() if is_byte else item

    def override(rewriter: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if function is torch.Tensor.__getitem__:
            tensor, index = args
            args = tensor, (*map(as_mask, index),) if type(index) is tuple else as_mask(index)
        return rewrite(rewriter, function, args, kwargs)

    return patching.attribute(internals.CallRewriter, "_override", override)


def set_frame_filter(tracer: Any, keep: Callable[..., Any]) -> None:
    """Choose which frames of the stack a tracer records on each node."""
    if not hasattr(tracer, "_filter_traceback_frames"):
        raise internals.unsupported("has no filter for the frames that it records")
    tracer._filter_traceback_frames = keep


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Keep torch from logging and warning of what our own diagnostics cover, or trials provoke."""
    with contextlib.ExitStack() as stack:
        for name in ("torch._subclasses.fake_tensor", "torch.onnx._internal.exporter._core"):
            stack.enter_context(patching.attribute(logging.getLogger(name), "disabled", True))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
        yield


@functools.cache
def test_all() -> None:
    """Branch on a dynamic size, and raise AD405 unless every hook hears of it."""
    names = ("guards", "branches", "comparisons", "sizes", "data", "numbers")
    heard: dict[str, Any] = {name: [] for name in names} | {"questions": {}}
    try:
        environment = internals.ShapeEnv()
        symbol = environment.create_symbol(5, internals.ConstantSource("size"))
        size = environment.create_symintnode(symbol, hint=5)
        with (
            listening_to_guards(lambda *told: heard["guards"].append(told)),
            listening_to_branches(lambda *told: heard["branches"].append(told)),
            listening_to_comparisons(lambda *told: heard["comparisons"].append(told)),
            listening_to_replacements(environment, heard["sizes"].append),
            listening_to_questions(environment, heard["questions"]),
            noticing_lost_symbols(
                lambda: heard["data"].append(None), lambda: heard["numbers"].append(None)
            ),
        ):
            with contextlib.suppress(internals.DataDependentError):
                bool(environment.create_unbacked_symint() > 4)
            if size != 0 and torch.sym_max(size, 3) > 4:
                int(size)
    except (AttributeError, TypeError) as error:
        raise internals.unsupported("keeps dynamic sizes in another way", error) from error
    for name, found in heard.items():
        if not found:
            raise internals.unsupported(f"does not call the hook that listens to {name}")
